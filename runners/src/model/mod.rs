//! Units, tests and results, as every framework has them.

pub(crate) mod dependencies;
pub(crate) mod ids;
pub(crate) mod report;
pub(crate) mod traits;
