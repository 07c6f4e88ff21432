//! What frameworks have in common under a launcher such as `torchrun`, which starts them once for
//! each rank.

mod merge;

pub(crate) use self::merge::{difference, merge};

/// The variables that give a process's rank, and how many ranks there are.
pub(crate) const VARIABLES: [&str; 6] = [
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_RANK",
    "PMI_SIZE",
    "RANK",
    "WORLD_SIZE",
];
