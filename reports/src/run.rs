//! Folds journal records into the state of a run. Any prefix of a journal gives a valid run.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::{IndexMap, IndexSet};

use crate::attempts::{Place, TestState};
use crate::record::{DeviceFacts, Finished, Note, NoteKind, Record, Start, is_session};
use crate::{Outcome, text};

/// Evidence kept whole in one run's reports. GitLab refuses JUnit over 30 MB.
const DETAIL_BUDGET: usize = 16 << 20;
/// What is kept of a test's evidence once that budget is spent.
const SHORT_DETAIL: usize = 120;

/// One shard's run, or several merged.
#[derive(Debug, Default)]
pub struct Run {
    pub(crate) shards: Vec<ShardState>,
    pub(crate) units: IndexMap<String, UnitState>,
    pub(crate) spans: Vec<Span>,
    pub(crate) marks: Vec<Mark>,
    notes: IndexSet<Note>,
    matched: BTreeSet<usize>,
    detail_bytes: usize,
}

#[derive(Debug)]
pub(crate) struct ShardState {
    pub start: Start,
    pub stopped: Option<String>,
    pub ended: bool,
    pub devices: Vec<DeviceFacts>,
    pub seconds: f64,
    /// The span that each slot is in.
    open: BTreeMap<usize, usize>,
}

#[derive(Debug, Default)]
pub(crate) struct UnitState {
    pub shard: usize,
    pub module: Option<String>,
    pub collected: bool,
    pub tests: IndexMap<Box<str>, TestState>,
    /// The unit's own result: a command's, or trouble outside any test.
    pub bare: TestState,
    pub gave_up: Option<String>,
    pub seconds: f64,
}

/// A stretch of time that one slot spent on one unit.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub shard: usize,
    pub unit: usize,
    pub slot: usize,
    pub from: f64,
    pub to: f64,
    pub device: Option<String>,
    pub gravest: Option<Outcome>,
}

/// One attempt that went wrong, even if a later one passed.
#[derive(Debug)]
pub(crate) struct Mark {
    pub shard: usize,
    pub slot: usize,
    pub from: f64,
    pub to: f64,
    pub outcome: Outcome,
    /// The unit's position, and the test's in it.
    pub unit: usize,
    pub test: Option<usize>,
}

impl Run {
    pub fn apply(&mut self, record: Record) {
        if let Record::Start(start) = record {
            return self.open_shard(start);
        }
        let Some(index) = self.shards.len().checked_sub(1) else {
            return;
        };
        match record {
            Record::Began {
                at,
                slot,
                unit,
                device,
                ..
            } => {
                let unit = self.unit(unit);
                self.shards[index].open.insert(slot, self.spans.len());
                self.spans.push(Span {
                    shard: index,
                    unit,
                    slot,
                    from: at,
                    to: at,
                    device,
                    gravest: None,
                });
                self.advance(at);
            }
            Record::Collected {
                unit,
                tests,
                module,
            } => {
                let unit = self.unit(unit);
                let unit = &mut self.units[unit];
                unit.collected = true;
                unit.module = module;
                unit.tests
                    .reserve_exact(tests.len().saturating_sub(unit.tests.len()));
                for name in tests {
                    unit.tests.entry(name.into()).or_default();
                }
            }
            Record::Started { at, slot, name } => {
                if let Some(&span) = self.shards[index].open.get(&slot) {
                    let test = self.units[self.spans[span].unit].test(name);
                    test.running = true;
                    test.place.get_or_insert(Place {
                        slot: slot as u32,
                        seconds: at as f32,
                    });
                }
                self.advance(at);
            }
            Record::Finished(finished) => self.finish(finished),
            Record::Withdrawn {
                unit,
                name,
                sample,
                reason,
            } => {
                let unit = self.unit(unit);
                let unit = &mut self.units[unit];
                // A file that skipped as a whole seemed to have no tests, which is no longer known.
                unit.collected &= !unit.tests.is_empty();
                unit.test(name).withdraw(sample, reason);
            }
            Record::Left { at, slot, seconds } => {
                self.advance(at);
                if let Some(span) = self.shards[index].open.remove(&slot) {
                    self.units[self.spans[span].unit].seconds += seconds;
                }
            }
            Record::GaveUp { unit, reason } => {
                let unit = self.unit(unit);
                self.units[unit].gave_up = Some(reason);
            }
            Record::Matched { rule } => {
                self.matched.insert(rule);
            }
            Record::Note(note) => {
                self.notes.insert(note);
            }
            Record::Device(device) => self.shards[index].devices.push(device),
            Record::Stopped { reason } => {
                self.shards[index].stopped.get_or_insert(reason);
            }
            Record::End { at } => {
                self.advance(at);
                self.shards[index].ended = true;
            }
            Record::Start(_) | Record::Unknown => {}
        }
    }

    fn open_shard(&mut self, mut start: Start) {
        start.plan = Vec::new();
        start.other_timings.clear();
        for name in std::mem::take(&mut start.units) {
            self.units.insert(
                name,
                UnitState {
                    shard: self.shards.len(),
                    ..UnitState::default()
                },
            );
        }
        self.shards.push(ShardState {
            start,
            stopped: None,
            ended: false,
            devices: Vec::new(),
            seconds: 0.0,
            open: BTreeMap::new(),
        });
    }

    fn unit(&mut self, name: String) -> usize {
        let shard = self.shards.len() - 1;
        let entry = self.units.entry(name);
        let index = entry.index();
        entry.or_insert_with(|| UnitState {
            shard,
            ..UnitState::default()
        });
        index
    }

    /// Moves the last shard's clock. Open spans grow with it, so that a killed run shows what it
    /// was doing.
    fn advance(&mut self, at: f64) {
        let Some(shard) = self.shards.last_mut() else {
            return;
        };
        shard.seconds = shard.seconds.max(at);
        for &span in shard.open.values() {
            self.spans[span].to = shard.seconds;
        }
    }

    fn finish(&mut self, mut finished: Finished) {
        self.advance(finished.at);
        let unit = self.unit(std::mem::take(&mut finished.unit));
        if let Some(&span) = self.shards[self.shards.len() - 1].open.get(&finished.slot) {
            let gravest = &mut self.spans[span].gravest;
            if gravest.is_none_or(|gravest| finished.outcome.gravity() > gravest.gravity()) {
                *gravest = Some(finished.outcome);
            }
        }
        let budget = if finished.outcome.ends_process() {
            DETAIL_BUDGET
        } else {
            DETAIL_BUDGET / 2
        };
        if self.detail_bytes + finished.detail.len() > budget
            && finished.detail.len() > SHORT_DETAIL
        {
            finished.detail = "(the report is full; see the unit's log)".into();
            finished.message = text::shorten(&finished.message, SHORT_DETAIL).into_owned();
        }
        self.detail_bytes += finished.detail.len();
        let went_wrong = finished.outcome.is_red() || finished.ending.is_some();
        if went_wrong {
            let name = finished.name.as_deref();
            let test = name.map(|name| {
                let entry = self.units[unit].tests.entry(name.into());
                let position = entry.index();
                entry.or_default();
                position
            });
            self.marks.push(Mark {
                shard: self.shards.len() - 1,
                slot: finished.slot,
                from: (finished.at - finished.seconds).max(0.0),
                to: finished.at,
                outcome: finished.outcome,
                unit,
                test,
            });
        }
        self.units[unit].test(finished.name.take()).record(finished);
    }

    pub fn lane(&self) -> &str {
        self.shards.first().map_or("", |shard| &shard.start.lane)
    }

    /// `K/N` if this is one shard of several.
    pub fn shard(&self) -> Option<String> {
        if self.is_whole_lane() {
            return None;
        }
        self.shards.first().map(ShardState::label)
    }

    pub(crate) fn is_whole_lane(&self) -> bool {
        self.shards
            .first()
            .is_none_or(|first| first.start.merged || first.start.shards == self.shards.len())
    }

    /// The longest shard's wall time.
    pub fn seconds(&self) -> f64 {
        self.shards
            .iter()
            .map(|shard| shard.seconds)
            .fold(0.0, f64::max)
    }

    /// Seconds for one pass over each unit that ran to its end.
    pub fn unit_seconds(&self) -> impl Iterator<Item = (&str, f64)> {
        self.units.iter().filter_map(|(name, unit)| {
            let repeat = self.shards[unit.shard].start.repeat.max(1);
            let is_finished = |test: &TestState| {
                test.samples
                    .iter()
                    .filter(|sample| sample.outcome != Outcome::NotRun)
                    .count()
                    >= repeat
            };
            let whole = if unit.collected {
                unit.tests.values().all(is_finished)
            } else {
                is_finished(&unit.bare)
            };
            (whole && !is_session(name)).then(|| (name.as_str(), unit.seconds / repeat as f64))
        })
    }

    /// What the journal noted, and what only the whole run shows.
    pub fn notes(&self) -> Vec<Note> {
        let mut notes: Vec<_> = self.notes.iter().cloned().collect();
        for shard in &self.shards {
            let reason = shard
                .stopped
                .as_deref()
                .or((!shard.ended).then_some("the run has not ended, or was killed"));
            let place = if shard.start.shards > 1 {
                format!("shard {}: ", shard.label())
            } else {
                String::new()
            };
            notes.extend(
                reason.map(|reason| Note::new(NoteKind::Stopped, format!("{place}{reason}"))),
            );
        }
        notes.extend(self.min_tests_note());
        let complete = self
            .shards
            .iter()
            .all(|shard| shard.reached_its_end() && !shard.start.partial);
        if complete
            && self.is_whole_lane()
            && let Some(first) = self.shards.first()
        {
            let unused = first
                .start
                .rules
                .iter()
                .enumerate()
                .filter(|(rule, _)| !self.matched.contains(rule));
            notes.extend(unused.map(|(_, rule)| {
                Note::new(
                    NoteKind::Unused,
                    format!("{rule} matches no test in the lane"),
                )
            }));
        }
        notes
    }
}

impl ShardState {
    /// Whether it did all that it had to, which includes seeing each worker exit. A stopped run
    /// kills its workers.
    pub(crate) fn reached_its_end(&self) -> bool {
        self.ended && self.stopped.is_none()
    }

    pub(crate) fn label(&self) -> String {
        format!("{}/{}", self.start.shard, self.start.shards)
    }
}

impl UnitState {
    fn test(&mut self, name: Option<String>) -> &mut TestState {
        match name {
            Some(name) => self.tests.entry(name.into()).or_default(),
            None => &mut self.bare,
        }
    }
}
