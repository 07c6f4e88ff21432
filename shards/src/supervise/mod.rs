//! The one supervisor. It carries out a policy's effects with real processes, and makes no
//! decision.

mod context;
mod controller;
mod diagnosis;
mod lane;
mod lane_run;
mod line;
mod measuring;
mod ready;
mod supervisor;
mod update;
mod width;
mod workers;

pub(crate) use self::diagnosis::run_and_diagnose;
pub(crate) use self::lane::run_lane;
pub(crate) use self::lane_run::LaneRun;
pub(crate) use self::line::{LineOf, follow_line};
pub(crate) use self::ready::{Ready, get_ready};
pub(crate) use self::update::Observer;
pub use self::update::Update;
