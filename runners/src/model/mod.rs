//! Units, tests and results, as every framework has them.

mod dependencies;
mod ids;
mod report;
mod traits;

pub use dependencies::{Claim, Dependencies, Place, Pools, Resource};
pub use ids::{Subject, TestName, UnitId};
pub use report::{Cause, Problem, Report, Status};
pub use traits::{TestTraits, Traits};
