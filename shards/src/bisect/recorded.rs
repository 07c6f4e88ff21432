//! Finds what to look for in an earlier run's journal.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use indexmap::IndexSet;
use shardwatch_reports::record::{Finished, Record};
use shardwatch_reports::{earlier, journal};
use shardwatch_runners::{TestName, UnitId};

use super::timeline::{Timeline, is_ending, is_failure};
use super::trials::Occurrence;

const BRIEF_LINES: usize = 30;

/// Which of a run's results will do.
#[derive(Clone)]
pub(super) struct Wanted {
    pub lane: String,
    /// The units that are there now.
    pub files: HashSet<String>,
    /// The one that the user has named, and the test in it.
    pub unit: Option<String>,
    pub test: Option<String>,
    /// Otherwise only a hang or a crash can be seen again.
    pub takes_failures: bool,
}

impl Wanted {
    fn covers(&self, finished: &Finished) -> bool {
        let is_the_test = |typed: &String| {
            finished
                .name
                .as_deref()
                .is_some_and(|name| TestName::from(name).is_covered_by(typed))
        };
        self.unit.as_ref().is_none_or(|unit| *unit == finished.unit)
            && self.test.as_ref().is_none_or(is_the_test)
    }
}

#[derive(Default)]
pub(super) struct Recorded {
    pub occurrence: Option<Occurrence>,
    /// What that run passed on to the framework.
    pub arguments: Vec<String>,
    /// The run that it is from, if that is not the latest in its report folder.
    pub earlier_run: Option<PathBuf>,
}

/// The result to look for in the report folder. A run of a few tests, such as the printed `again:`
/// line gives, stands back for the run before it if it has none, or has only a failure that was
/// not asked for. So does a run in which no test started.
pub(super) fn find(folder: &Path, wanted: &Wanted) -> Result<Recorded> {
    let mut run = folder.to_owned();
    let mut recorded = in_one_run(&run, wanted)?;
    let will_do = |recorded: &Recorded| {
        let found = recorded.occurrence.as_ref();
        found.is_some_and(|found| wanted.unit.is_some() || !is_failure(&found.ending))
    };
    for before in earlier::runs(folder) {
        let stands_back = earlier::start_if_it_has_results(&run).is_none_or(|start| start.partial);
        let is_same_lane =
            journal::Reader::open(&before).is_ok_and(|reader| reader.split().0.lane == wanted.lane);
        if will_do(&recorded) || !stands_back || !is_same_lane {
            break;
        }
        let older = Recorded {
            earlier_run: Some(before.clone()),
            ..in_one_run(&before, wanted)?
        };
        if recorded.occurrence.is_none() || will_do(&older) {
            recorded = older;
        }
        run = before;
    }
    Ok(recorded)
}

/// The units that the runs of the latest followed line in the report folder have listed.
pub(super) fn units_of_line(folder: &Path) -> Vec<UnitId> {
    let mut units = IndexSet::new();
    let mut latest_line = None;
    for run in std::iter::once(folder.to_owned()).chain(earlier::runs(folder)) {
        let Ok((start, records)) = journal::Reader::open(&run).map(journal::Reader::split) else {
            continue;
        };
        if start.line.is_none() || *latest_line.get_or_insert(start.line.clone()) != start.line {
            continue;
        }
        for record in records.map_while(Result::ok) {
            match record {
                Record::Collected { unit, .. } => units.extend([UnitId::from(unit)]),
                Record::Planned { units: planned } => {
                    units.extend(planned.iter().map(|unit| UnitId::from(unit.as_str())));
                }
                _ => {}
            }
        }
        if !start.partial && !units.is_empty() {
            break;
        }
    }
    units.into_iter().collect()
}

/// The first hang or crash, or else the test that was running when the run was cut short, or else
/// the first failure.
fn in_one_run(folder: &Path, wanted: &Wanted) -> Result<Recorded> {
    let mut timeline = Timeline::default();
    let mut recorded = Recorded::default();
    let mut unfinished = None;
    let mut failure = None;
    let mut missing = None;
    let will_do =
        |finished: &Finished| wanted.files.contains(&finished.unit) && wanted.covers(finished);
    let still_running = |timeline: &Timeline| {
        let ending = timeline.longest_running().filter(will_do)?;
        Some(occurrence(&ending, timeline))
    };
    let mut records = journal::Reader::open(folder)?;
    while let Some(record) = records.next() {
        let record = record?;
        match &record {
            Record::Start(start) => {
                ensure!(
                    start.lane == wanted.lane,
                    "{} holds a run of lane {}, not {}",
                    folder.display(),
                    start.lane,
                    wanted.lane
                );
                unfinished = unfinished.or_else(|| still_running(&timeline));
                recorded.arguments = start.arguments.clone();
            }
            Record::Finished(ending) if is_ending(ending) && will_do(ending) => {
                let mut found = occurrence(ending, &timeline);
                for later in records.map_while(Result::ok) {
                    if let Record::Diagnosed(diagnosis) = later {
                        found.take_diagnosis(diagnosis);
                    }
                }
                recorded.occurrence = Some(found);
                return Ok(recorded);
            }
            Record::Finished(ending) if is_ending(ending) && wanted.covers(ending) => {
                missing = Some(ending.unit.clone())
            }
            Record::Finished(red) if wanted.takes_failures && is_failure(red) && will_do(red) => {
                failure.get_or_insert_with(|| occurrence(red, &timeline));
            }
            _ => {}
        }
        timeline.apply(&record);
    }
    ensure!(
        missing.is_none(),
        "the trouble in {} is in {}, which is not among the files here",
        folder.display(),
        missing.unwrap_or_default()
    );
    recorded.occurrence = unfinished.or_else(|| still_running(&timeline)).or(failure);
    Ok(recorded)
}

fn occurrence(ending: &Finished, timeline: &Timeline) -> Occurrence {
    let first_paragraph = ending
        .detail
        .split("\n\n")
        .next()
        .filter(|_| is_ending(ending));
    let lines: Vec<_> = first_paragraph
        .unwrap_or_default()
        .lines()
        .take(BRIEF_LINES)
        .collect();
    Occurrence {
        ending: ending.clone(),
        brief: lines.join("\n"),
        timeline: timeline.up_to(ending),
    }
}
