//! What has happened in a run so far, as far as a later process or the controller must know.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use shardwatch_reports::Outcome;

use crate::api::{Event, Judged};
use crate::frameworks::pytest::collection::census::Census;
use crate::frameworks::pytest::protocol::messages::Gate;
use crate::model::{Status, UnitId};

#[derive(Default)]
pub(crate) struct History {
    pub a_worker_has_started: bool,
    /// A worker that had imported libraries ahead could not open its first unit.
    pub has_a_spare_failed: bool,
    pub census: Census,
    /// The checks of the whole run that the suite has asked for.
    pub gates: Vec<Gate>,
    /// Several processes of ranks have run the lane, so none has seen all of it.
    pub has_unchecked_gates: bool,
    /// A plain pytest has run everything, and has applied its gates.
    pub gates_were_applied: bool,
    /// The command starts pytest once for each of several ranks.
    pub has_ranks: bool,
    /// Why the controller's start-up wants no test to run.
    pub refusal: Option<String>,
    /// By unit: pytest's id for it.
    modules: HashMap<UnitId, String>,
    /// By unit: the digests of its planned tests' parameters.
    pub planned_values: HashMap<UnitId, Rc<[u32]>>,
    /// For each unit whose tests depend on each other: those that ran and did not pass.
    unsuccessful: HashMap<UnitId, HashSet<String>>,
    has_lost_a_process: bool,
    /// The files whose import has hung or crashed while the whole lane was being collected.
    pub unimportable: BTreeSet<UnitId>,
    /// Some test or file has not run to a good end.
    pub has_missed_something: bool,
    /// pytest's own reports have told another story than our outcome.
    pub has_disagreed: bool,
    /// What came of the gates, if a plain pytest has run them and nothing has happened since.
    pub gate_events: Option<Vec<Event>>,
}

impl History {
    /// Says whether this is the unit's first listing.
    pub(crate) fn add_listing(
        &mut self,
        unit: &UnitId,
        module: &str,
        has_prerequisites: bool,
    ) -> bool {
        if has_prerequisites {
            self.unsuccessful.entry(unit.clone()).or_default();
        }
        self.modules.insert(unit.clone(), module.into()).is_none()
    }

    pub(crate) fn module_of<'a>(&'a self, unit: &'a str) -> &'a str {
        self.modules.get(unit).map_or(unit, String::as_str)
    }

    pub(crate) fn add_result(&mut self, judged: &Judged<'_>) {
        let finished = judged.finished;
        let outcome = finished.outcome;
        let report = judged.report;
        let is_test = finished.name.is_some();
        let was_lost = finished.ending.is_some();
        // pytest knows nothing of a test that the lane has kept from running.
        let is_plain_skip = outcome == Outcome::Skip
            && report.status == Status::Skipped
            && !report.transcript.is_empty();
        let is_plain_xfail = outcome == Outcome::Xfail && report.status == Status::Xfailed;
        let has_run_well = is_test && (outcome.passed() || is_plain_skip || is_plain_xfail);
        let agrees = !was_lost
            && report.status != Status::NotRun
            && !report
                .problems
                .iter()
                .any(|problem| problem.stopped_session)
            && !report.transcript.is_empty()
            && outcome.is_red() != report.status.lets_process_succeed();
        self.has_lost_a_process |= was_lost || outcome.poisons_process();
        self.has_missed_something |= !has_run_well;
        self.has_disagreed |= !agrees;
        self.gate_events = None;
        if let (Some(names), Some(name)) =
            (self.unsuccessful.get_mut(&*finished.unit), &finished.name)
            && !outcome.passed()
            && outcome != Outcome::NotRun
        {
            names.insert(name.clone());
        }
    }

    /// Whether a test that was skipped for want of a prerequisite would have been so in one
    /// process too. A prerequisite with no `name` is in another file.
    pub(crate) fn justifies_skip(&self, unit: &UnitId, name: Option<&str>) -> bool {
        match name {
            Some(name) => self
                .unsuccessful
                .get(unit)
                .is_none_or(|names| names.contains(name)),
            None => !self.has_lost_a_process,
        }
    }
}
