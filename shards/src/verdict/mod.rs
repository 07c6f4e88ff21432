//! Decides a test's outcome: one pure function from what happened and the lane's rules.

mod explain;
mod frames;
mod frameworks;

use std::borrow::Cow;

pub(crate) use explain::{Explanation, explain, headline};
use shardwatch_reports::record::Phase;
use shardwatch_reports::{Outcome, text};

use crate::config::{Classify, Expect, Expected, Lane, RefusedPolicy, Rules, When};
use crate::runners::{Problem, Report, Status};
use crate::trouble::{Trouble, TroubleKind};
use crate::watchdog::{Breach, Exit};

/// One attempt at a test, or at what lies outside any test.
#[derive(Default)]
pub(crate) struct Attempt {
    pub report: Report,
    pub trouble: Option<Trouble>,
    pub output: String,
    pub seconds: f64,
    pub oom_kill: OomKill,
    /// Its process was given a device that had passed a probe.
    pub had_proved_device: bool,
}

impl Attempt {
    /// Whether something failed, hung or crashed in the teardown, be it expected or not.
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
            // An expected hang or crash may be what kills a device, and must not be tried on the next.
            Outcome::Xfail => self.trouble.is_none(),
            Outcome::Pass | Outcome::Xpass => self.report.partly_skipped,
            _ => false,
        }
    }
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

#[derive(Debug, PartialEq)]
pub(crate) struct Judgement {
    pub outcome: Outcome,
    /// The outcome before any expectation or policy, which says what state the process and its
    /// device are in.
    pub happened: Outcome,
    pub message: String,
}

pub(crate) fn judge(attempt: &Attempt, rules: &Rules<'_>, lane: &Lane) -> Judgement {
    let output = text::plain(&attempt.output);
    let (happened, message) = match &attempt.trouble {
        Some(trouble) if !has_already_failed(trouble, &attempt.report) => {
            judge_trouble(trouble, lane)
        }
        _ => judge_report(attempt, &output, lane),
    };
    let (happened, message) = match attempt.oom_kill {
        OomKill::None => (happened, message),
        OomKill::Somewhere => (
            happened,
            format!("(the kernel's OOM killer ended some process meanwhile) {message}"),
        ),
        OomKill::Here => (
            happened.max(Outcome::Oom),
            format!("the kernel's OOM killer struck: {message}"),
        ),
    };
    let covers = |rule: &&&Expect| is_as_declared(rule, happened, attempt, &output);
    let (outcome, message) = if let Some(rule) = rules.expect.iter().find(covers) {
        (
            Outcome::Xfail,
            format!("{} (expected {happened}: {message})", rule.reason),
        )
    } else if let Some(rule) = rules
        .expect
        .iter()
        .max_by_key(|rule| rule.strict)
        .filter(|_| happened.passed())
    {
        let outcome = if rule.strict {
            Outcome::StrictXpass
        } else {
            Outcome::Xpass
        };
        (
            outcome,
            format!("passed, so its [[expect]] can go: {}", rule.reason),
        )
    } else if happened == Outcome::Refused && lane.refused == RefusedPolicy::Fail {
        (
            Outcome::Fail,
            format!("refused, and this lane has refused = \"fail\": {message}"),
        )
    } else {
        (happened, message)
    };
    let first_line = message.trim().lines().next().unwrap_or_default();
    Judgement {
        outcome,
        happened,
        message: text::shorten(&text::plain(first_line), 1000).into_owned(),
    }
}

/// Whether a failure leaves its process unfit to go on, whatever else the test does.
pub(crate) fn poisons_process(problem: &Problem, output: &str, lane: &Lane) -> bool {
    classify(problem, &text::plain(output), lane, false).is_some_and(Outcome::poisons_process)
}

/// The framework said what kept it from starting and then exited, or we ended the process after the
/// test had failed.
fn has_already_failed(trouble: &Trouble, report: &Report) -> bool {
    if matches!(trouble.kind, TroubleKind::Poisoned) {
        return !report.problems.is_empty();
    }
    report.problems.iter().any(|problem| !problem.expected)
        && match &trouble.kind {
            TroubleKind::Died(exit) => trouble.phase == Phase::StartUp && !exit.is_crash(),
            kind => matches!(kind, TroubleKind::Stopped(_)),
        }
}

fn judge_trouble(trouble: &Trouble, lane: &Lane) -> (Outcome, String) {
    let outcome = match &trouble.kind {
        TroubleKind::Hang { .. } | TroubleKind::FileTimeout { .. } | TroubleKind::Poisoned => {
            Outcome::Hang
        }
        TroubleKind::Died(exit) => {
            // A shell's 128+N is a crash unless the lane says that this very status means something
            // else.
            let is_named = |rule: &&Classify| {
                rule.output.is_none()
                    && rule.exception.is_none()
                    && rule
                        .exit_code
                        .is_some_and(|code| *exit == Exit::Code(code.into()))
            };
            let left_midway = exit.code().is_some()
                && (trouble.in_test
                    || (trouble.phase == Phase::Collection && trouble.main.is_some()));
            match lane
                .classifiers()
                .find(is_named)
                .filter(|_| exit.is_crash() && trouble.main.is_none())
            {
                Some(rule) => rule.outcome(),
                None if exit.is_crash() || left_midway => Outcome::Crash,
                None => Outcome::Error,
            }
        }
        TroubleKind::Breach(Breach::Memory { .. }) => Outcome::Oom,
        TroubleKind::Breach(Breach::Processes { .. }) | TroubleKind::Garbled(_) => Outcome::Error,
        TroubleKind::Stopped(_) => Outcome::NotRun,
    };
    (outcome, explain::headline(trouble))
}

fn judge_report(attempt: &Attempt, output: &str, lane: &Lane) -> (Outcome, String) {
    let report = &attempt.report;
    let classify = |problem, output| classify(problem, output, lane, attempt.had_proved_device);
    // Each failure is judged on its own and the gravest stands, so that a refusal never hides a
    // real failure.
    let judged = report.problems.iter().filter_map(|problem| {
        let plain = if problem.phase == Phase::Call && !problem.stopped_session {
            Outcome::Fail
        } else {
            Outcome::Error
        };
        let by_output = classify(problem, output);
        // Several failures share one output, so it may condemn each of them, and excuses none.
        let is_shared =
            report.problems.len() > 1 && by_output.is_some_and(|outcome| !outcome.is_red());
        let outcome = if is_shared {
            classify(problem, "")
        } else {
            by_output
        }
        .unwrap_or(plain);
        let message = match problem.phase {
            Phase::Call => problem.message.clone(),
            phase => format!("in {phase}: {}", problem.message),
        };
        (!problem.expected || outcome.poisons_process()).then_some((outcome, message))
    });
    let gravest = judged.rev().max_by_key(|(outcome, _)| *outcome);
    let by_output = || {
        let rules = lane.classifiers().filter(|rule| rule.when == When::Passed);
        let matching = rules.filter_map(|rule| Some((rule.outcome(), matched_line(rule, output)?)));
        strongest(matching.collect())
    };
    let own = |outcome| (outcome, report.reason.clone());
    match (gravest, report.status) {
        (Some((outcome, _)), Status::StrictXpassed) if !outcome.is_red() => {
            own(Outcome::StrictXpass)
        }
        (Some(gravest), _) => gravest,
        (None, Status::Passed) => by_output().unwrap_or_else(|| match report.retried.first() {
            Some(earlier) => (
                Outcome::Flaky,
                format!("passed on a rerun after: {}", earlier.message),
            ),
            None => own(Outcome::Pass),
        }),
        (None, Status::Xpassed) => by_output().unwrap_or_else(|| own(Outcome::Xpass)),
        (None, Status::StrictXpassed) => own(Outcome::StrictXpass),
        // Only a pass clears a failure.
        (None, Status::Skipped | Status::NotRun) if !report.retried.is_empty() => {
            (Outcome::Fail, report.retried[0].message.clone())
        }
        (None, Status::Skipped) => own(Outcome::Skip),
        (None, Status::Xfailed) => own(Outcome::Xfail),
        (None, Status::Failed) => own(Outcome::Fail),
        (None, Status::NotRun) => own(Outcome::NotRun),
    }
}

/// The lane's rules by type, then the built-in ones, then the lane's rules by text.
fn classify(
    problem: &Problem,
    output: &str,
    lane: &Lane,
    had_proved_device: bool,
) -> Option<Outcome> {
    let by_lane = |typed: bool| {
        let rules = lane.classifiers().filter(move |rule| {
            rule.when == When::Failed
                && typed == (rule.exception.is_some() || rule.exit_code.is_some())
        });
        rules
            .filter(|rule| applies(rule, problem, output))
            .map(Classify::outcome)
    };
    let built_in = problem
        .causes
        .iter()
        .enumerate()
        .filter_map(|(depth, cause)| {
            frameworks::classify(cause)
                .filter(|outcome| outcome.is_red() || !was_handled(problem, depth))
        });
    // `refused` says that the backend cannot serve the test, which a machine in trouble does not show.
    let is_the_machine = problem
        .causes
        .iter()
        .any(|cause| frameworks::is_machine_trouble(cause, had_proved_device));
    let outcomes = by_lane(true).chain(built_in).chain(by_lane(false));
    let outcomes = outcomes.filter(|outcome| !(is_the_machine && *outcome == Outcome::Refused));
    strongest(outcomes.map(|outcome| (outcome, ())).collect()).map(|(outcome, ())| outcome)
}

/// The first, unless one says that the device is in trouble.
fn strongest<T>(mut found: Vec<(Outcome, T)>) -> Option<(Outcome, T)> {
    found.sort_by_key(|(outcome, _)| {
        std::cmp::Reverse(Some(*outcome).filter(|outcome| *outcome >= Outcome::Oom))
    });
    found.into_iter().next()
}

/// A test that handled a refusal and then failed an assertion, or disowned it, has failed.
fn was_handled(problem: &Problem, depth: usize) -> bool {
    let cause = &problem.causes[depth];
    cause.hidden
        || (!cause.is_assertion() && problem.causes.iter().any(|cause| cause.is_assertion()))
}

/// All of a rule's conditions must hold.
fn applies(rule: &Classify, problem: &Problem, output: &str) -> bool {
    let has_exception = |wanted: &str| {
        let counts = |depth| rule.outcome().is_red() || !was_handled(problem, depth);
        problem
            .causes
            .iter()
            .enumerate()
            .any(|(depth, cause)| cause.is_a(wanted) && counts(depth))
    };
    // An assertion's text quotes the values compared, which may mention anything.
    let messages = problem
        .causes
        .iter()
        .filter(|cause| !cause.is_assertion() || rule.exception.is_some());
    let messages = messages.filter(|cause| !cause.hidden || rule.outcome().is_red());
    let quoted = problem
        .causes
        .iter()
        .filter(|cause| cause.is_assertion() && cause.is_a("panic"));
    let output = quoted.fold(Cow::from(output), |output, cause| {
        output.replace(&cause.message, "").into()
    });
    let mut texts = messages
        .map(|cause| cause.message.as_str())
        .chain([&*output]);
    rule.exception.as_deref().is_none_or(has_exception)
        && rule
            .exit_code
            .is_none_or(|code| problem.exit_code == Some(code.into()))
        && texts.any(|text| matched_line(rule, text).is_some())
}

/// The line that the rule's `output` matches, or an empty one if it has none.
fn matched_line(rule: &Classify, text: &str) -> Option<String> {
    let Some(pattern) = &rule.output else {
        return Some(String::new());
    };
    let start = text.floor_char_boundary(pattern.find(text.as_bytes())?.start());
    let line = text[text[..start].rfind('\n').map_or(0, |at| at + 1)..]
        .lines()
        .next()
        .unwrap_or_default();
    Some(format!("a [[classify]] rule matches its output: {line}"))
}

fn is_as_declared(rule: &Expect, happened: Outcome, attempt: &Attempt, output: &str) -> bool {
    let failed_first = attempt.trouble.is_some()
        && attempt
            .report
            .problems
            .iter()
            .any(|problem| !problem.expected);
    let signal = attempt.trouble.as_ref().and_then(Trouble::signal);
    let is_between = |[first, second]: &[String; 2]| {
        output
            .rsplit_once(first)
            .is_some_and(|(_, after)| !after.contains(second))
    };
    let wanted = match rule.outcome {
        Expected::Crash => Outcome::Crash,
        Expected::Hang => Outcome::Hang,
        Expected::Fail => Outcome::Fail,
    };
    // Trouble at start-up, or at the exit of a shared worker, is filed under a unit that may have
    // no part in it.
    let is_borrowed = attempt.trouble.as_ref().is_some_and(|trouble| {
        trouble.phase == Phase::StartUp
            || (trouble.phase == Phase::Exit && !trouble.before.is_empty())
    });
    // A test that merely came last in a long file has not shown the hang that is expected of it.
    let is_cut_short = attempt.trouble.as_ref().is_some_and(
        |trouble| matches!(trouble.kind, TroubleKind::FileTimeout { after, own_time } if own_time < after / 2),
    );
    happened == wanted
        && !is_cut_short
        && !is_borrowed
        && !failed_first
        && rule.signal.is_none_or(|wanted| signal == Some(wanted))
        && rule.between.as_ref().is_none_or(is_between)
}
