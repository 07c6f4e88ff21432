//! Folds journal records into the state of a run. Any prefix of a journal gives a valid run.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::{IndexMap, IndexSet};

use super::attempts::Place;
use super::device_trouble::DeviceTrouble;
use super::unit::UnitState;
use crate::stored::record::{
    DeviceFacts, DeviceLoad, Finished, Note, NoteKind, Record, Start, is_session,
};
use crate::stored::tally::Division;
use crate::{Name, Outcome, Table, Tally, text};

/// Evidence kept whole in one run's reports. GitLab refuses JUnit over 30 MB.
const DETAIL_BUDGET: usize = 16 << 20;
/// What is kept of a test's evidence once that budget is spent.
const SHORT_DETAIL: usize = 120;
/// So many rules that match no test are named. A list may have thousands.
const MOST_UNUSED_RULES: usize = 20;

/// One shard's run, or several merged.
#[derive(Debug, Default)]
pub struct Run {
    pub(crate) shards: Vec<ShardState>,
    pub(crate) units: IndexMap<Name, UnitState>,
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
    pub loads: Vec<DeviceLoad>,
    device_trouble: DeviceTrouble,
    pub deselected: Option<String>,
    pub seconds: f64,
    /// Where on its clock its latest rerun begins, if it has had one.
    rerun_from: Option<f64>,
    /// The span that each slot is in.
    open: BTreeMap<usize, usize>,
}

/// A stretch of time that one slot spent on one unit.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub shard: u32,
    pub unit: u32,
    pub slot: u32,
    pub from: f64,
    pub to: f64,
    /// Empty if it had none.
    pub device: Name,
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
    /// The unit's position.
    pub unit: usize,
    pub test: Option<Name>,
}

impl Run {
    pub fn apply(&mut self, mut record: Record) {
        if let Record::Start(start) = record {
            return match self.is_rerun_of_last_shard(&start) {
                true => self.open_rerun(*start),
                false => self.open_shard(*start),
            };
        }
        let Some(index) = self.shards.len().checked_sub(1) else {
            return;
        };
        let rerun_from = self.shards[index].rerun_from;
        if let Some((at, from)) = record.at_mut().zip(rerun_from) {
            *at += from;
        }
        match record {
            Record::Planned { units } => {
                for unit in units {
                    self.unit(&unit).bare.plan_again();
                }
            }
            Record::Began {
                at,
                slot,
                unit,
                device,
                ..
            } => {
                let unit = self.position_of(&unit);
                self.shards[index].open.insert(slot, self.spans.len());
                self.spans.push(Span {
                    shard: index as u32,
                    unit: unit as u32,
                    slot: slot as u32,
                    from: at,
                    to: at,
                    device: device.unwrap_or_default().into(),
                    gravest: None,
                });
                self.advance(at);
            }
            Record::Divided {
                unit,
                listed,
                parameters,
            } => {
                // A followed line has not named its units at its start.
                let position = self.position_of(&unit);
                let unit = self.units[position].part_in(index);
                if unit.was_listed_before_rerun {
                    return;
                }
                unit.collected |= listed.is_none();
                unit.details().division = Some(Division {
                    listed,
                    own: Tally::default(),
                    parameters,
                });
            }
            Record::Collected {
                unit,
                tests,
                module,
            } => self.unit(&unit).collect(tests, module),
            Record::Started { at, slot, name } => {
                if let Some(&span) = self.shards[index].open.get(&slot) {
                    let test = self.unit_of_span(span).test(name.map(Name::from));
                    test.start(Place {
                        slot: slot as u32,
                        seconds: at as f32,
                    });
                }
                self.advance(at);
            }
            Record::Finished(finished) => self.finish(finished),
            Record::Deselected { digest } => {
                let deselected = &mut self.shards[index].deselected;
                // A rerun may get further than the run before it.
                if deselected.is_none() || rerun_from.is_some() {
                    *deselected = Some(digest);
                }
            }
            Record::Diagnosed(mut diagnosis) => {
                let name = diagnosis.name.take().map(Name::from);
                self.unit(&diagnosis.unit).test(name).diagnose(diagnosis);
            }
            Record::Withdrawn {
                unit,
                name,
                sample,
                reason,
            } => {
                let unit = self.unit(&unit);
                // A file that skipped as a whole seemed to have no tests, which is no longer known.
                let has_tests = unit.tests().next().is_some();
                unit.collected &= has_tests;
                unit.test(name.map(Name::from)).withdraw(sample, reason);
            }
            Record::Left {
                at,
                slot,
                seconds,
                device_bytes,
            } => {
                self.advance(at);
                if let Some(span) = self.shards[index].open.remove(&slot) {
                    self.unit_of_span(span).add_work(seconds, device_bytes);
                }
            }
            Record::Load(load) => self.shards[index].loads.push(load),
            Record::GaveUp { unit, reason } => {
                self.unit(&unit).details().gave_up = Some(reason);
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
                if rerun_from.is_some() && self.shards[index].reached_its_end() {
                    self.close_rerun();
                }
            }
            Record::Start(_) | Record::Unknown => {}
        }
    }

    fn open_shard(&mut self, mut start: Start) {
        start.plan = Vec::new();
        start.other_timings = Table::default();
        start.other_test_timings = Table::default();
        let shard = self.shards.len();
        self.units.reserve(start.units.len());
        for name in std::mem::take(&mut start.units) {
            let unit = self.units.entry(name);
            let unit = unit.or_insert_with(|| UnitState::in_shard(shard));
            unit.part_in(shard);
        }
        self.shards.push(ShardState {
            start,
            stopped: None,
            ended: false,
            devices: Vec::new(),
            loads: Vec::new(),
            device_trouble: DeviceTrouble::default(),
            deselected: None,
            seconds: 0.0,
            rerun_from: None,
            open: BTreeMap::new(),
        });
    }

    /// A unit that was not planned is added.
    fn position_of(&mut self, name: &str) -> usize {
        self.units.get_index_of(name).unwrap_or_else(|| {
            let unit = UnitState::in_shard(self.shards.len() - 1);
            self.units.insert_full(name.into(), unit).0
        })
    }

    pub(super) fn unit(&mut self, name: &str) -> &mut UnitState {
        let position = self.position_of(name);
        self.units[position].last_part()
    }

    fn unit_of_span(&mut self, span: usize) -> &mut UnitState {
        self.units[self.spans[span].unit as usize].last_part()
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
        if let Some(shard) = self.shards.last_mut() {
            shard.device_trouble.add(&finished);
        }
        let unit = self.position_of(&finished.unit);
        let name = finished.name.take().map(Name::from);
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
            self.marks.push(Mark {
                shard: self.shards.len() - 1,
                slot: finished.slot,
                from: (finished.at - finished.seconds).max(0.0),
                to: finished.at,
                outcome: finished.outcome,
                unit,
                test: name.clone(),
            });
        }
        self.units[unit].last_part().test(name).record(finished);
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
        let tested = self.units.iter().filter(|(name, _)| !is_session(name));
        tested.filter_map(|(name, unit)| Some((name.as_str(), self.seconds_of(unit)?)))
    }

    /// The units that took longest, of those that ran to their end.
    pub fn slowest_units(&self, most: usize) -> Vec<(&str, f64)> {
        highest(self.unit_seconds(), most)
    }

    /// The most device memory that each unit was seen to need, in bytes.
    pub(crate) fn unit_peaks(&self) -> impl Iterator<Item = (&str, u64)> {
        let units = self.units.iter();
        units.filter_map(|(name, unit)| Some((name.as_str(), unit.device_bytes()?)))
    }

    /// The units that needed most device memory.
    pub fn largest_units(&self, most: usize) -> Vec<(&str, u64)> {
        highest(self.unit_peaks().filter(|(_, bytes)| *bytes > 0), most)
    }

    /// Seconds for one pass over the unit, if all of it ran to its end.
    pub(crate) fn seconds_of(&self, unit: &UnitState) -> Option<f64> {
        if !unit.is_whole() {
            return None;
        }
        let seconds_of_part = |part: &UnitState| {
            let repeat = self.shards[part.shard()].start.repeat.max(1);
            part.is_finished(repeat)
                .then(|| part.seconds / repeat as f64)
        };
        unit.parts().map(seconds_of_part).sum()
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
            let trouble = shard.device_trouble.summary();
            notes.extend(trouble.map(|text| Note::new(NoteKind::Device, format!("{place}{text}"))));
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
            let mut unused = unused.map(|(_, rule)| format!("{rule} matches no test in the lane"));
            let mut texts = Vec::from_iter(unused.by_ref().take(MOST_UNUSED_RULES));
            if let count @ 1.. = unused.count() {
                texts.push(format!("{count} more such rules match no test"));
            }
            notes.extend(
                texts
                    .into_iter()
                    .map(|text| Note::new(NoteKind::Unused, text)),
            );
        }
        notes
    }
}

impl ShardState {
    /// For a rerun, whose time follows on from the shard's.
    pub(super) fn reopen(&mut self) {
        self.stopped = None;
        self.ended = false;
        self.rerun_from = Some(self.seconds);
        self.open.clear();
    }

    /// Whether it did all that it had to, which includes seeing each worker exit. A stopped run
    /// kills its workers.
    pub(crate) fn reached_its_end(&self) -> bool {
        self.ended && self.stopped.is_none()
    }

    pub(crate) fn label(&self) -> String {
        format!("{}/{}", self.start.shard, self.start.shards)
    }
}

/// The `most` highest of `figures`, the highest first. Equal ones keep their order.
pub(crate) fn highest<'a, Figure: PartialOrd>(
    figures: impl Iterator<Item = (&'a str, Figure)>,
    most: usize,
) -> Vec<(&'a str, Figure)> {
    let mut highest: Vec<(&str, Figure)> = Vec::new();
    for (name, figure) in figures {
        let position = highest.partition_point(|(_, other)| *other >= figure);
        highest.insert(position, (name, figure));
        highest.truncate(most);
    }
    highest
}
