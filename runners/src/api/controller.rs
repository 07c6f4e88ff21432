//! A process that speaks for the whole run. It does what must happen once, and hears every result.

use anyhow::Result;
use shardwatch_reports::record::Finished;
use shardwatch_watchdog::Spec;

use super::event::Event;
use super::session::{Session, WorkerSetting};
use crate::model::{Report, UnitId};

/// What a runner offers if its framework has such a process.
pub trait Controller {
    /// Forgets any earlier run for one of these `units`, and says whether the process is to start
    /// now, beside the workers.
    fn begin(&self, units: &[&UnitId]) -> Result<bool>;

    /// The process to start, and what follows it. That session takes no request, and each of its
    /// events counts as progress.
    fn launch(&self, setting: WorkerSetting) -> Result<(Spec, Box<dyn Session + '_>)>;

    /// Takes in a result, once it has been judged.
    fn hear(&self, judged: Judged<'_>) -> Result<()>;

    /// Whether the process has something to do, and so must make progress.
    fn is_busy(&self) -> bool;

    /// The process has gone before its time. Workers are to wait for it no longer.
    fn do_without(&self);

    /// Whether some worker has got through its start-up.
    fn a_worker_has_started(&self) -> bool;

    /// Every worker has gone. `is_green` says whether the lane is green so far.
    fn end(&self, is_green: bool) -> Result<GateRunner>;

    /// After the gates of a lane that is green so far: what nothing has checked.
    fn unchecked(&self) -> Vec<Event>;
}

pub struct Judged<'a> {
    pub finished: &'a Finished,
    pub report: &'a Report,
    /// Another attempt will follow.
    pub retrying: bool,
}

/// The process that runs the suite's gates and gives its summary.
pub enum GateRunner {
    RunningController,
    NewController,
    /// A worker has run them, and these events came of that.
    Worker(Vec<Event>),
}
