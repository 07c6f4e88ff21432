//! Runs one trial at a time, and stops it as soon as its answer is known.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use shardwatch_reports::Outcome;
use shardwatch_reports::record::{Diagnosis, Finished, NoteKind, Record, is_session};
use shardwatch_runners::{TestName, UnitId};
use shardwatch_watchdog::clock::Instant;
use shardwatch_watchdog::{Deadline, Host, Reason, run_once, shell_line};

use super::command::UserCommand;
use super::options::{Options, Progress, Trial};
use super::search::Seen;
use super::timeline::{Timeline, has_place, is_ending, is_failure};
use crate::lane::config::Lane;
use crate::lane::discovery;
use crate::lane::selection::Pick;
use crate::schedule::RecordedRun;
use crate::supervise::{LaneRun, Ready, Update, get_ready, run_and_diagnose};

/// What runs the files.
pub(super) enum TrialRunner {
    Lane(Ready),
    Command(UserCommand),
}

/// The ending that is sought, and the run that it was first seen in.
#[derive(Clone)]
pub(super) struct Occurrence {
    pub ending: Finished,
    pub brief: String,
    pub timeline: Timeline,
}

impl Occurrence {
    /// Takes the stack from a diagnostic run, if that has seen this crash again.
    pub(super) fn take_diagnosis(&mut self, diagnosis: Diagnosis) {
        if diagnosis.came_again && diagnosis.id() == self.ending.id() {
            self.brief = diagnosis.brief;
        }
    }
}

pub(super) struct Trials<'a> {
    /// For the test framework.
    arguments: Vec<String>,
    host: &'a Host,
    /// For the first run, and with no evidence taken for the others.
    lanes: [Lane; 2],
    lane_units: Vec<UnitId>,
    options: &'a Options,
    pub runner: TrialRunner,
    deadline: Instant,
    pub count: usize,
    /// Why no more trials can be run.
    pub halted: Option<String>,
    show: &'a mut dyn FnMut(Progress<'_>),
}

impl<'a> Trials<'a> {
    /// Builds the lane's tests and probes its devices, once for all trials.
    pub(super) fn new(
        host: &'a Host,
        lane: &Lane,
        options: &'a Options,
        picks: &[Pick],
        arguments: &[String],
        show: &'a mut dyn FnMut(Progress<'_>),
    ) -> Result<Self> {
        let deadline = budget(options).at;
        host.check()?;
        let mut lane_units = Vec::new();
        let runner = if options.command.is_empty() {
            (lane_units, _) = discovery::units(host, lane)?;
            let run = LaneRun::trial(host, lane, &lane_units, arguments, budget_spent(deadline));
            let mut tell_of_wait = |update: Update<'_>| {
                if let Update::Record(Record::Note(note)) = update
                    && note.kind == NoteKind::Wait
                {
                    show(Progress::Waiting(&note.text));
                }
                Ok(())
            };
            let ready = run.block_on(get_ready(&run, picks, &mut tell_of_wait))?;
            let why_not = run.stop.get().map(|reason| reason.text).unwrap_or_default();
            TrialRunner::Lane(ready.with_context(|| format!("the lane cannot run: {why_not}"))?)
        } else {
            TrialRunner::Command(UserCommand::new(lane, options)?)
        };
        let mut first = lane.clone();
        first.rules.forbid_retries();
        let mut later = first.clone();
        later.timeouts.evidence = Duration::ZERO;
        Ok(Self {
            arguments: arguments.to_vec(),
            host,
            lanes: [first, later],
            lane_units,
            options,
            runner,
            deadline,
            count: 0,
            halted: None,
            show,
        })
    }

    /// Runs everything until the first hang or crash.
    pub(super) fn first(&mut self, picks: Vec<Pick>) -> Result<Option<Occurrence>> {
        let judge = |finished: &Finished| is_ending(finished).then_some((Seen::Same, true));
        Ok(self.run(picks, None, 1, None, judge)?.1)
    }

    /// Looks for `sought` again. An occurrence comes with every answer that reproduces it.
    pub(super) fn again(
        &mut self,
        sought: &Occurrence,
        picks: Vec<Pick>,
        stretch: u32,
        left: usize,
    ) -> Result<(Seen, Option<Occurrence>)> {
        let Occurrence {
            ending: wanted,
            timeline,
            ..
        } = sought;
        let has_suspect = has_place(wanted) && picks.iter().any(|pick| *pick.unit == *wanted.unit);
        let mut beside = HashSet::new();
        if has_suspect && wanted.outcome == Outcome::Hang {
            let units = picks.iter().map(|pick| pick.unit.to_string());
            beside.extend(units.filter(|unit| timeline.relation(unit, wanted).is_beside()));
        }
        let judge = |found: &Finished| {
            // Failures are common, so only one of this very test says anything.
            if is_failure(wanted) {
                let is_the_test = found.unit == wanted.unit && found.name == wanted.name;
                let seen = if found.outcome == wanted.outcome {
                    Seen::Same
                } else {
                    Seen::Clean
                };
                is_the_test.then_some((seen, true))
            } else if !is_ending(found) || !is_same_kind(wanted, found) {
                let has_passed_it = has_suspect
                    && found.unit == wanted.unit
                    && found.name == wanted.name
                    && wanted.name.is_some();
                (has_passed_it && beside.is_empty()).then_some((Seen::Clean, true))
            } else if is_same_place(wanted, found) {
                Some((Seen::Same, true))
            } else if beside.contains(&found.unit) {
                Some((Seen::Beside, true))
            } else {
                Some((Seen::Elsewhere, has_place(wanted) && !has_suspect))
            }
        };
        let recorded_runs = picks
            .iter()
            .map(|pick| timeline.recorded(&pick.unit).unwrap_or_default())
            .collect();
        self.run(picks, Some(recorded_runs), stretch, Some(left), judge)
    }

    /// `judge` gives what a result shows, and whether that settles the trial.
    fn run(
        &mut self,
        picks: Vec<Pick>,
        recorded_runs: Option<Vec<RecordedRun>>,
        stretch: u32,
        left: Option<usize>,
        judge: impl Fn(&Finished) -> Option<(Seen, bool)>,
    ) -> Result<(Seen, Option<Occurrence>)> {
        let host = self.host;
        let lane = &self.lanes[usize::from(left.is_some())];
        let deadline = match lane
            .run_timeout()
            .map(|limit| Instant::now() + limit * stretch)
        {
            Some(at) if at < self.deadline => {
                Deadline::new(at, Reason::plain("a trial reached lane-timeout"))
            }
            _ => budget_spent(self.deadline),
        };
        let run = LaneRun::trial(host, lane, &self.lane_units, &self.arguments, deadline);
        let stop = &run.stop;
        let what = super::report::describe(&picks);
        let mut timeline = Timeline::default();
        let mut seen = Seen::Clean;
        let mut occurrence = None;
        let mut settled = false;
        let mut observer = |update: Update<'_>| {
            match update {
                Update::Record(Record::Diagnosed(diagnosis)) => {
                    if let Some(occurrence) = &mut occurrence {
                        Occurrence::take_diagnosis(occurrence, diagnosis);
                    }
                }
                _ if settled => {}
                Update::Record(record) => timeline.apply(&record),
                Update::Finished { finished, .. } if is_session(&finished.unit) => {}
                Update::Finished {
                    finished, brief, ..
                } => {
                    if let Some(answer) = judge(&finished)
                        && stop.get().is_none()
                    {
                        (seen, settled) = answer;
                        occurrence = seen.reproduces().then(|| Occurrence {
                            ending: finished.clone(),
                            brief: brief.into(),
                            timeline: timeline.up_to(&finished),
                        });
                    }
                    if settled {
                        stop.set(Reason::plain("the trial's answer is known"));
                    }
                    timeline.apply(&Record::Finished(finished));
                }
                _ => {}
            }
            Ok(())
        };
        run.block_on(async {
            if let Some(reset) = &self.options.reset {
                let line = shell_line(reset, &self.options.folder);
                let ran = run_once(host, &line, lane.timeouts.file.after, stop).await?;
                ensure!(
                    ran.succeeded() || stop.get().is_some(),
                    "--reset failed: {}",
                    ran.complaint()
                );
            }
            match &mut self.runner {
                _ if stop.get().is_some() => Ok(()),
                TrialRunner::Command(command) => {
                    command.run(&run, &picks, stretch, &mut observer).await
                }
                TrialRunner::Lane(ready) => {
                    run_and_diagnose(&run, ready, picks, recorded_runs, &mut observer).await?;
                    Ok(())
                }
            }
        })?;
        self.halted = if settled {
            None
        } else {
            stop.get().map(|reason| reason.text)
        };
        if self.halted.is_none() {
            self.count += 1;
            let ending = occurrence
                .as_ref()
                .map(|occurrence| occurrence.ending.clone());
            let seconds = run.origin.elapsed().as_secs_f64();
            let elsewhere = seen == Seen::Elsewhere;
            (self.show)(Progress::Trial(&Trial {
                number: self.count,
                what,
                stretch,
                ending,
                elsewhere,
                seconds,
                left,
            }));
        }
        Ok((seen, occurrence))
    }
}

/// When `--budget`, counted from now, will be spent.
pub(super) fn budget(options: &Options) -> Deadline {
    budget_spent(Instant::now() + options.budget.unwrap_or(Duration::from_secs(1 << 30)))
}

fn budget_spent(at: Instant) -> Deadline {
    Deadline::new(at, Reason::plain("--budget was spent"))
}

/// Whether two endings have the same outcome and signal. A signal that is not known matches any.
fn is_same_kind(wanted: &Finished, found: &Finished) -> bool {
    let signal = |finished: &Finished| finished.ending.as_ref()?.signal.clone();
    wanted.outcome == found.outcome
        && signal(wanted)
            .zip(signal(found))
            .is_none_or(|(a, b)| a == b)
}

/// Whether two endings came in the same function. The ids of its parameters may differ between
/// processes.
fn is_same_place(wanted: &Finished, found: &Finished) -> bool {
    let function = |finished: &Finished| {
        finished
            .name
            .as_ref()
            .map(|name| TestName::from(name.as_str()).function().to_owned())
    };
    match has_place(wanted) {
        true => {
            has_place(found) && wanted.unit == found.unit && function(wanted) == function(found)
        }
        false => !has_place(found),
    }
}
