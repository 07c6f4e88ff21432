//! The one supervisor. It carries out a policy's effects with real processes, and makes no
//! decision.

mod controller;
mod diagnosis;
mod evidence;
mod lane;
mod services;
mod supervisor;
mod update;
mod worker;

pub(crate) use diagnosis::Crashes;
pub(crate) use lane::{LaneRun, run_lane};
pub(crate) use supervisor::{Surroundings, supervise};
pub(crate) use update::Observer;
pub use update::Update;
