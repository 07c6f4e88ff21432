//! Builds the commit that is checked out, and runs the chosen tests in it.

use anyhow::{Result, bail, ensure};
use camino::Utf8PathBuf;
use indexmap::IndexMap;
use shardwatch_reports::record::{Finished, Record, is_session};
use shardwatch_reports::{Name, Outcome, text};
use shardwatch_runners::UnitId;
use shardwatch_watchdog::{Deadline, Host, Reason, Stop, run_once, shell_line};

use crate::lane::config::Lane;
use crate::lane::discovery;
use crate::lane::selection::{self, Pick};
use crate::supervise::{LaneRun, Update, get_ready, run_lane};

/// What the tests did at one commit.
#[derive(Default)]
pub(super) struct Measurement {
    /// By test, in the order of their first results.
    pub samples: IndexMap<String, Vec<Finished>>,
    /// The relevant lines of each test's first red result.
    pub briefs: IndexMap<String, String>,
    /// The lane's units, and the tests of those that were listed.
    units: Vec<UnitId>,
    listed: IndexMap<String, Vec<Name>>,
}

impl Measurement {
    /// Whether the commit has no such test, as opposed to not getting to run it.
    pub(super) fn lacks(&self, test: &Finished) -> bool {
        let is_unlisted = |name: &String| {
            self.listed
                .get(&test.unit)
                .is_some_and(|names| names.iter().all(|listed| listed != name))
        };
        let has_other_trouble = self
            .samples
            .get(&test.unit)
            .is_some_and(|outside| test.name.is_some() && !outside.is_empty());
        !self.units.iter().any(|unit| **unit == test.unit)
            || (test.name.as_ref().is_some_and(is_unlisted) && !has_other_trouble)
    }
}

/// Runs tests in the lane's folder, which is in the bisection's own work tree.
pub(super) struct Tester<'a> {
    pub host: &'a Host,
    pub lane: Lane,
    /// As typed, but relative to the lane's folder. Empty for all.
    pub tests: Vec<String>,
    pub arguments: Vec<String>,
    pub build: Option<String>,
    pub reset: Option<String>,
    /// Where those two lines run.
    pub folder: Utf8PathBuf,
    pub deadline: Deadline,
}

impl Tester<'_> {
    pub(super) fn build(&self) -> Result<()> {
        self.shell("--build", self.build.as_deref())
    }

    fn shell(&self, option: &str, line: Option<&str>) -> Result<()> {
        let Some(line) = line else { return Ok(()) };
        let spec = shell_line(line, &self.folder).envs(&self.lane.suite.env);
        let stop = Stop::default();
        let running = run_once(self.host, &spec, self.lane.suite.build_timeout, &stop);
        let ran = self
            .host
            .block_on(self.host.bounded(&stop, self.deadline.clone(), running))?;
        ensure!(ran.succeeded(), "{option} {}", ran.complaint());
        Ok(())
    }

    /// Runs the tests `repeat` times, or until `is_settled` by a result. A test that is not there is
    /// an error only if it `must_exist`.
    pub(super) fn measure(
        &self,
        repeat: usize,
        must_exist: bool,
        is_settled: &dyn Fn(&Finished) -> bool,
    ) -> Result<Measurement> {
        self.shell("--reset", self.reset.as_deref())?;
        let mut lane = self.lane.clone();
        // Its limit counts from the start of the invocation, and each commit is to have all of it.
        lane.timeouts.lane.after += self.host.began.elapsed();
        let (units, _) = discovery::units(self.host, &lane)?;
        let picks = self.picks(&units, must_exist)?;
        let mut measurement = Measurement {
            units,
            ..Measurement::default()
        };
        if !picks.is_empty() {
            let ran = self.run(&lane, picks, repeat, is_settled, &mut measurement)?;
            if must_exist {
                ran?;
            }
        }
        Ok(measurement)
    }

    fn picks(&self, units: &[UnitId], must_exist: bool) -> Result<Vec<Pick>> {
        if self.tests.is_empty() {
            return Ok(units.iter().cloned().map(Pick::whole).collect());
        }
        let pick = |words: &[String]| selection::typed(&self.lane, units, self.lane.root(), words);
        let mut words = self.tests.clone();
        words.retain(|word| must_exist || pick(std::slice::from_ref(word)).is_ok());
        pick(&words)
    }

    /// The inner error has not stopped the run, and says that a typed test is not there.
    fn run(
        &self,
        lane: &Lane,
        picks: Vec<Pick>,
        repeat: usize,
        is_settled: &dyn Fn(&Finished) -> bool,
        measurement: &mut Measurement,
    ) -> Result<Result<()>> {
        let own_deadline = lane.deadline(self.host);
        let deadline = if lane.run_timeout().is_some() && own_deadline.at < self.deadline.at {
            own_deadline
        } else {
            self.deadline.clone()
        };
        let lane_units = measurement.units.clone();
        let run = LaneRun {
            repeat,
            ..LaneRun::trial(self.host, lane, &lane_units, &self.arguments, deadline)
        };
        let stop = &run.stop;
        let mut was_settled = false;
        let mut observer = |update: Update<'_>| {
            match update {
                Update::Record(Record::Collected { unit, tests, .. }) => {
                    drop(measurement.listed.insert(unit, tests))
                }
                Update::Finished {
                    finished, brief, ..
                } if !was_settled
                    && !is_session(&finished.unit)
                    && finished.outcome != Outcome::NotRun =>
                {
                    if is_settled(&finished) {
                        was_settled = true;
                        stop.set(Reason::plain("the trial's answer is known"));
                    }
                    if finished.outcome.is_red() {
                        measurement
                            .briefs
                            .entry(finished.id())
                            .or_insert_with(|| brief.into());
                    }
                    measurement
                        .samples
                        .entry(finished.id())
                        .or_default()
                        .push(finished);
                }
                _ => {}
            }
            Ok(())
        };
        let worked = run.block_on(async {
            match get_ready(&run, &picks, &mut |_| Ok(())).await? {
                Some(ready) => run_lane(&run, &ready, picks, None, &mut observer).await,
                None => Ok(()),
            }
        });
        let was_cut_short = stop.get().filter(|_| !was_settled);
        match was_cut_short {
            Some(reason) => worked.and_then(|()| bail!("{}", text::shorten(&reason.text, 500))),
            None if measurement.listed.is_empty() && measurement.samples.is_empty() => {
                worked.map(Ok)
            }
            None => Ok(worked),
        }
    }
}
