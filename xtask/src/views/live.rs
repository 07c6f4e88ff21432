//! Shows a run as it goes: each red result at once, and each unit as it ends.

use std::collections::HashMap;

use console::style;
use shardwatch_reports::folder::log_path;
use shardwatch_reports::record::{Finished, NoteKind, Record, test_id};
use shardwatch_reports::{Counts, Outcome, text};
use shardwatch_shards::{Lane, Update};

use super::github;
use super::hints::Hints;
use super::lines::{headline, indented};
use crate::terminal::Console;

/// The console stays readable however much goes wrong: after this many, red results get one line,
/// and then none.
const MOST_EXPLAINED: usize = 30;
const MOST_NAMED: usize = 300;
/// In a larger lane, the heartbeat stands in for a line on each unit.
const MOST_UNITS_LISTED: usize = 500;

pub(crate) struct Live<'a> {
    hints: &'a Hints<'a>,
    console: &'a Console,
    streaming: bool,
    lane: String,
    lists_units: bool,
    slots: HashMap<usize, String>,
    /// Outcomes and seconds of the units that have begun and not ended.
    units: HashMap<String, (Counts, f64)>,
    /// How many red results have been shown. A flood of plain failures must not crowd out the
    /// others.
    failures_shown: usize,
    lost_processes_shown: usize,
}

impl<'a> Live<'a> {
    pub(crate) fn new(hints: &'a Hints<'a>, streaming: bool) -> Self {
        Self {
            hints,
            console: hints.context.console,
            streaming,
            lane: String::new(),
            lists_units: false,
            slots: HashMap::new(),
            units: HashMap::new(),
            failures_shown: 0,
            lost_processes_shown: 0,
        }
    }

    pub(crate) fn show(&mut self, update: &Update<'_>) {
        match update {
            Update::Record(record) => self.follow(record),
            Update::Finished {
                finished,
                brief,
                retrying,
                ..
            } => self.finished(finished, brief, *retrying),
            Update::Output(bytes) => self.console.stream(bytes),
            Update::Said(words) => {
                let lines = words.trim_matches('\n');
                if !lines.trim().is_empty() {
                    self.console.say(indented(lines, 0));
                }
            }
            Update::UnitDone(unit) => {
                self.console.update(|activity| activity.done += 1);
                if let Some((counts, seconds)) = self.units.remove(*unit)
                    && self.lists_units
                {
                    self.console.say(format!(
                        "{} {}   {counts} in {}\n",
                        style("done ").dim(),
                        text::one_line(unit),
                        text::seconds(seconds)
                    ));
                }
            }
            Update::Log { .. } | Update::Planned(_) | Update::Dumps { .. } => {}
        }
    }

    fn is_followed(&self) -> bool {
        self.hints.lane.is_some_and(Lane::is_followed)
    }

    fn follow(&mut self, record: &Record) {
        match record {
            Record::Start(start) => {
                let shard = if start.shards > 1 {
                    format!(", shard {}/{}", start.shard, start.shards)
                } else {
                    String::new()
                };
                let what = match start.units.len() {
                    0 if self.is_followed() => "following the line".into(),
                    count => text::counted(count, "unit"),
                };
                let announcement = self.hints.lane.and_then(Lane::announcement);
                let remark = announcement
                    .map(|text| format!("; {text}"))
                    .unwrap_or_default();
                let lane = text::one_line(&start.lane);
                self.console
                    .say(format!("lane {lane}{shard}: {what}{remark}\n"));
                let total = Some(start.units.len()).filter(|_| !self.is_followed());
                self.console.track(total, !self.streaming);
                let first_step = if self.is_followed() {
                    "the line"
                } else {
                    "the build and the probes"
                };
                self.console.busy(0, first_step.into());
                self.lists_units =
                    start.units.len() <= MOST_UNITS_LISTED && !console::user_attended();
                self.lane = start.lane.clone();
            }
            Record::Began { slot, unit, .. } => {
                self.slots.insert(*slot, unit.clone());
                self.units.entry(unit.clone()).or_default();
                self.console.busy(*slot, unit.clone());
            }
            Record::Started { slot, name, .. } => {
                let id = test_id(
                    self.slots.get(slot).map_or("", String::as_str),
                    name.as_deref(),
                );
                if self.streaming && !self.hints.lane.is_some_and(Lane::has_own_console) {
                    self.console.say(format!(
                        "{} {}\n",
                        style("start").dim(),
                        text::one_line(&text::shorten(&id, 300))
                    ));
                }
                self.console.busy(*slot, id);
            }
            Record::Left { slot, seconds, .. } => {
                if let Some(unit) = self.slots.remove(slot)
                    && let Some((_, total)) = self.units.get_mut(&unit)
                {
                    *total += seconds;
                }
                self.console.update(|activity| activity.idle(*slot));
            }
            Record::Diagnosed(diagnosis) => {
                let headline = headline(diagnosis.outcome(), &diagnosis.id(), diagnosis.summary());
                self.console.say(headline + &indented(&diagnosis.brief, 6));
            }
            Record::Note(note)
                if matches!(
                    note.kind,
                    NoteKind::ExitCheck | NoteKind::Device | NoteKind::Unkillable | NoteKind::Wait
                ) =>
            {
                self.console
                    .say(format!("note: {}\n", text::one_line(&note.text)));
            }
            _ => {}
        }
    }

    fn finished(&mut self, finished: &Finished, brief: &str, retrying: bool) {
        let outcome = finished.outcome;
        if !retrying {
            self.console.update(|activity| activity.counts.add(outcome));
            if let Some((counts, _)) = self.units.get_mut(&finished.unit) {
                counts.add(outcome);
            }
        }
        let was_cut_short = outcome == Outcome::NotRun && finished.ending.is_some();
        // A followed harness shows the failures that it lives to see.
        let is_shown_by_harness = self.is_followed()
            && matches!(
                outcome,
                Outcome::Fail | Outcome::Error | Outcome::StrictXpass
            )
            && finished.ending.is_none()
            && !retrying;
        if (!outcome.is_red() && !was_cut_short) || is_shown_by_harness {
            return;
        }
        let shown = if outcome.ends_process() {
            &mut self.lost_processes_shown
        } else {
            &mut self.failures_shown
        };
        *shown += 1;
        let message = if retrying {
            format!("(to be retried) {}", finished.message)
        } else {
            finished.message.clone()
        };
        let headline = headline(outcome, &finished.id(), &message);
        if *shown > MOST_EXPLAINED {
            if *shown <= MOST_NAMED {
                self.console.say(headline);
            }
            return;
        }
        let mut lines = vec![brief.to_owned()];
        if matches!(outcome, Outcome::Hang | Outcome::Crash) && !retrying {
            lines.push(format!(
                "log:     {}",
                self.hints
                    .context
                    .shown(log_path(self.hints.out, &finished.unit))
            ));
            lines.extend(
                self.hints
                    .again(&finished.unit, finished.name.as_deref())
                    .map(|line| format!("again:   {line}")),
            );
        }
        if self.hints.can_bisect(&finished.unit, outcome) && !retrying {
            lines.push(format!("bisect:  {}", self.hints.bisect(&self.lane)));
        } else if !retrying {
            lines.extend(
                self.hints
                    .bisect_test(finished)
                    .map(|line| format!("bisect:  {line}")),
            );
        }
        self.console
            .say(headline + &indented(lines.join("\n").trim_start_matches('\n'), 6));
        if self.console.on_github && !finished.detail.is_empty() {
            let title = format!("evidence for {}", finished.id());
            github::group(
                self.console,
                &title,
                indented(&text::clip(&finished.detail, 24 << 10), 0),
            );
        }
    }
}

impl Drop for Live<'_> {
    fn drop(&mut self) {
        self.console.untrack();
    }
}
