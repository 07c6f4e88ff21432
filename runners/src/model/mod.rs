//! Units, tests and results, as every framework has them.

mod absence;
mod dependencies;
mod ids;
mod report;
mod set_up;
mod suite_limit;
mod traits;

pub use absence::Absence;
pub use dependencies::{Claim, Dependencies, Place, Pools, Resource};
pub use ids::{Subject, TestName, UnitId};
pub use report::{Cause, Problem, Report, Status};
pub use set_up::{SetUpAdvice, SetUpStep};
pub use suite_limit::SuiteLimit;
pub use traits::{TestTraits, Traits};
