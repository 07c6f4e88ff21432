"""What the benchmarks' suites have in common."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
SHARDWATCH = str(REPOSITORY / "target/release/shardwatch")


@dataclass
class Race:
    ours: list[str]
    peer: list[str]
    folder: Path
    #: What ours is to exit with. The peer must exit with 0.
    status: int = 0
    #: With a folder of its own, the peer runs at the same time as ours. That suits work
    #: for one core: both then meet the same noise.
    peers_folder: Path | None = None


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
