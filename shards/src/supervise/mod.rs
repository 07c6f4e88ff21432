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

pub(crate) use self::diagnosis::Crashes;
pub(crate) use self::lane::{LaneRun, run_lane};
pub(crate) use self::supervisor::{RunContext, supervise};
pub(crate) use self::update::Observer;
pub use self::update::Update;
