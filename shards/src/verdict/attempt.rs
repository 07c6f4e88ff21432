//! What happened in one attempt at a test, before it is judged.

use std::collections::VecDeque;
use std::time::Duration;

use shardwatch_gpu_probes::DeviceEvidence;
use shardwatch_reports::Outcome;
use shardwatch_reports::record::{Ending, Phase};
use shardwatch_runners::{Findings, Report, TestName, UnitId};
use shardwatch_watchdog::{Breach, Reason, Termination};

/// One attempt at a test, or at what lies outside any test.
#[derive(Default)]
pub(crate) struct Attempt {
    /// What the framework said.
    pub report: Report,
    pub trouble: Option<Trouble>,
    pub output: String,
    pub seconds: f64,
    pub oom_kill: OomKill,
    /// Its process was given a device that had passed a probe.
    pub had_proved_device: bool,
    /// A checker's finding in its output has made the process fail at its exit.
    pub has_failed_its_process: bool,
    /// Known only if it went wrong.
    pub before: EarlierWork,
    /// It is to run again at no cost to its `retries`, since another test may have taken its device
    /// down.
    pub is_put_down_to_neighbours: bool,
    /// The supervisor adds this once the attempt has been judged.
    pub devices: DeviceEvidence,
}

/// Whether the kernel killed a process for want of memory during an attempt that went wrong.
#[derive(Clone, Copy, Default)]
pub(crate) enum OomKill {
    #[default]
    None,
    /// It may have been one of another worker's.
    Somewhere,
    Here,
}

/// Why a process did not get to say how an attempt ended, and the evidence on that.
pub(crate) struct Trouble {
    pub kind: TroubleKind,
    pub phase: Phase,
    pub in_test: bool,
    /// What was being started or set up.
    pub set_up_step: Option<String>,
    /// Under a launcher, as in `on rank 1`.
    pub on_ranks: Option<String>,
    pub findings: Findings,
}

/// What a process had run before an attempt.
#[derive(Default)]
pub(crate) struct EarlierWork {
    /// Those other than the attempt's own.
    pub units: Vec<UnitId>,
    pub test_count: usize,
    pub recent_tests: RecentTests,
}

/// The latest tests of a process, the latest last.
#[derive(Clone, Default)]
pub(crate) struct RecentTests(pub VecDeque<(UnitId, TestName)>);

impl RecentTests {
    /// The search for the launcher of a fault goes so far back.
    const MOST: usize = 200;

    pub(crate) fn add(&mut self, unit: &UnitId, name: &TestName) {
        self.0.push_back((unit.clone(), name.clone()));
        if self.0.len() > Self::MOST {
            self.0.pop_front();
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum TroubleKind {
    Hang(TimeLimit),
    /// The unit's time was up when its latest test or phase had run for `own_time`, which is within
    /// its own limit.
    FileTimeout {
        after: Duration,
        own_time: Duration,
    },
    /// A test had a failure that poisons its process, and was then slow to tear down.
    Poisoned,
    Died(Termination),
    Breach(Breach),
    /// The process broke the protocol, in this way.
    Garbled(String),
    /// The run is stopping, through no fault of the test.
    Stopped(Reason),
}

impl TroubleKind {
    /// Whether the process was still at work when its time, or the run's, was up.
    pub(crate) fn is_stuck(&self) -> bool {
        matches!(
            self,
            Self::Hang(_) | Self::FileTimeout { .. } | Self::Stopped(_)
        )
    }
}

/// The longest time without progress.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TimeLimit {
    pub after: Duration,
    /// The setting that it comes from, for the report.
    pub name: &'static str,
    /// What the test usually takes, if the limit was worked out from that.
    pub usual_seconds: Option<f64>,
}

impl TimeLimit {
    pub(crate) fn fixed(after: Duration, name: &'static str) -> Self {
        Self {
            after,
            name,
            usual_seconds: None,
        }
    }
}

impl Attempt {
    pub(crate) fn of(report: Report, output: String, seconds: f64) -> Self {
        Self {
            report,
            output,
            seconds,
            ..Self::default()
        }
    }

    /// Takes on what went wrong in its process after it.
    pub(crate) fn absorb(&mut self, later: Self) {
        self.output += &later.output;
        self.report.problems.retain(|problem| !problem.expected);
        self.report.problems.extend(later.report.problems);
        self.trouble = later.trouble;
        self.before = later.before;
    }

    /// Whether something failed, hung or crashed in the teardown, be it expected or not.
    /// See `Finished::at_shared_end`.
    pub(crate) fn went_wrong_at_shared_end(&self) -> bool {
        let of_problems = self.report.problems.iter().map(|problem| problem.phase);
        let mut phases = of_problems.chain(self.trouble.as_ref().map(|trouble| trouble.phase));
        phases.any(|phase| matches!(phase, Phase::Teardown | Phase::Exit))
    }

    pub(crate) fn went_wrong_in_teardown(&self) -> bool {
        let was_lost_there = self
            .trouble
            .as_ref()
            .is_some_and(|trouble| trouble.phase == Phase::Teardown);
        was_lost_there
            || self
                .report
                .problems
                .iter()
                .any(|problem| problem.phase == Phase::Teardown)
    }

    /// Whether a dead device could be the reason for an `outcome` that is not red.
    pub(crate) fn may_have_lacked_a_device(&self, outcome: Outcome) -> bool {
        match outcome {
            Outcome::Skip | Outcome::Refused => true,
            // An expected hang or crash may be what kills a device, and must not be tried on the
            // next.
            Outcome::Xfail => self.trouble.is_none(),
            Outcome::Pass | Outcome::Xpass => self.report.partly_skipped,
            _ => false,
        }
    }

    /// `max-memory` is a limit for one worker, so its neighbours have no part in passing it.
    pub(crate) fn has_broken_a_limit(&self) -> bool {
        let trouble = self.trouble.as_ref();
        trouble.is_some_and(|trouble| matches!(trouble.kind, TroubleKind::Breach(_)))
    }

    pub(crate) fn has_dumped_a_fault(&self) -> bool {
        let troubles = self.trouble.iter();
        let mut dumps = troubles.flat_map(|trouble| &trouble.findings.devices.dumps);
        dumps.any(|(_, read)| read.as_ref().is_ok_and(|kernels| kernels.fault.is_some()))
    }

    /// How its process ended, if it died in the attempt.
    pub(crate) fn termination(&self) -> Option<&Termination> {
        match &self.trouble.as_ref()?.kind {
            TroubleKind::Died(termination) => Some(termination),
            _ => None,
        }
    }

    /// For the journal, still without a stack.
    pub(crate) fn ending(&self) -> Option<Ending> {
        let signal = self
            .termination()
            .and_then(Termination::signal)
            .map(ToString::to_string);
        Some(Ending {
            phase: self.trouble.as_ref()?.phase,
            signal,
            stack: Vec::new(),
            site: None,
        })
    }
}

impl Trouble {
    /// Whether it is the run or the unit that has come to an end, and not one test.
    pub(crate) fn is_of_a_longer_limit(&self) -> bool {
        matches!(
            self.kind,
            TroubleKind::Stopped(_) | TroubleKind::FileTimeout { .. }
        )
    }

    /// Trouble outside any test, with no evidence.
    pub(crate) fn new(kind: TroubleKind, phase: Phase) -> Self {
        Self {
            kind,
            phase,
            in_test: false,
            set_up_step: None,
            on_ranks: None,
            findings: Findings::default(),
        }
    }
}
