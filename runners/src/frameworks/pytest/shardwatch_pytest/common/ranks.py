"""Finds out whether a launcher has started this process as one of several ranks."""

from __future__ import annotations

import os
from dataclasses import dataclass

from .settings import Settings

# Open MPI's, MPICH's and torchrun's names for the rank, for how many there are, and for
# how many of those are on this machine.
VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
    ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
)


@dataclass(frozen=True)
class Rank:
    number: int
    count: int
    count_on_this_machine: int


def find(settings: Settings) -> Rank | None:
    """Variables that shardwatch itself was given come from no launcher of this lane,
    unless its command names one that sets the same.
    """

    def is_inherited(names: tuple[str, str, str]) -> bool:
        inherited = settings.inherited_ranks
        return all(os.environ.get(name) == inherited[name] for name in names[:2])

    for names in sorted(VARIABLES, key=is_inherited):
        number, count, here = (os.environ.get(name, "") for name in names)
        is_set = number.isdecimal() and count.isdecimal()
        if is_set and (settings.has_launcher or not is_inherited(names)):
            rank = Rank(
                int(number), int(count), int(here if here.isdecimal() else count)
            )
            return rank if rank.number < rank.count and rank.count > 1 else None
    return None
