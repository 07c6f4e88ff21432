//! What several frameworks are built from.

pub(crate) mod batch;
#[cfg(test)]
pub(crate) mod cuts;
pub(crate) mod executable;
pub(crate) mod listing;
pub(crate) mod ranks;
pub(crate) mod single_process;
pub(crate) mod test_cases;
pub(crate) mod watching;
pub(crate) mod xml;
