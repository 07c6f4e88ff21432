//! Works out what happened in an attempt, and then what the lane's expectations make of that.

use shardwatch_reports::record::Phase;
use shardwatch_reports::{Outcome, text};
use shardwatch_runners::device_errors::DeviceErrors;
use shardwatch_runners::{Problem, Report, Status, sanitizers};
use shardwatch_watchdog::{Breach, Termination};

use super::attempt::{Attempt, OomKill, Trouble, TroubleKind};
use super::classify;
use super::headline::headline;
use crate::lane::config::{Expect, RefusedPolicy, Rules};

const LONGEST_MESSAGE: usize = 1000;

#[derive(Debug, PartialEq)]
pub(crate) struct Judgement {
    pub outcome: Outcome,
    /// The outcome before any expectation or policy, which says what state the process and its
    /// device are in.
    pub happened: Outcome,
    pub message: String,
}

/// Judges an attempt by the lane's `rules` and the `expectations` that apply to its test.
pub(crate) fn judge(attempt: &Attempt, expectations: &[&Expect], rules: &Rules) -> Judgement {
    let output = text::plain(&attempt.output);
    let (unchecked, message) = what_happened(attempt, &output, rules);
    let (happened, message) = with_finding(unchecked, message, attempt, &output);
    let (happened, message) = with_fault(happened, message, attempt, &output);
    let fulfilled = expectations.iter().find(|rule| {
        // A checker or a driver that ends a test also answers to an expected crash.
        [happened, unchecked]
            .into_iter()
            .any(|outcome| is_as_declared(rule, outcome, attempt, &output))
    });
    let strictest = expectations.iter().max_by_key(|rule| rule.strict);
    let (outcome, message) = if let Some(rule) = fulfilled {
        (
            Outcome::Xfail,
            format!("{} (expected {happened}: {message})", rule.reason()),
        )
    } else if let Some(rule) = strictest
        && happened.passed()
    {
        let outcome = if rule.strict {
            Outcome::StrictXpass
        } else {
            Outcome::Xpass
        };
        (
            outcome,
            format!("passed, so its [[expect]] can go: {}", rule.reason()),
        )
    } else if happened == Outcome::Refused && rules.refused == Some(RefusedPolicy::Fail) {
        (
            Outcome::Fail,
            format!("refused, and this lane has refused = \"fail\": {message}"),
        )
    } else {
        (happened, message)
    };
    let first_line = text::plain(message.trim().lines().next().unwrap_or_default());
    Judgement {
        outcome,
        happened,
        message: text::shorten(&first_line, LONGEST_MESSAGE).into_owned(),
    }
}

/// Adds what a checker has found to an attempt that went wrong.
fn with_finding(
    happened: Outcome,
    message: String,
    attempt: &Attempt,
    output: &str,
) -> (Outcome, String) {
    let went_wrong = happened.is_red() || attempt.has_failed_its_process;
    let Some(finding) = went_wrong.then(|| sanitizers::find(output)).flatten() else {
        return (happened, message);
    };
    let is_of_a_test = attempt
        .trouble
        .as_ref()
        .is_some_and(|trouble| trouble.in_test)
        || attempt.report.status != Status::NotRun;
    let was_ended_by_it = matches!(happened, Outcome::Crash | Outcome::Error)
        && is_of_a_test
        && attempt
            .termination()
            .is_some_and(|termination| finding.explains(termination));
    if attempt.has_failed_its_process || was_ended_by_it {
        return (Outcome::Fail, finding.headline);
    }
    let first_line = message.trim().lines().next().unwrap_or_default();
    // A test that is one process has only a status to show for it.
    if happened == Outcome::Fail && sanitizers::is_last_word(first_line) {
        let outcome = match finding.is_signal() {
            true => Outcome::Crash,
            false => Outcome::Fail,
        };
        return (outcome, finding.headline);
    }
    let first_line = text::shorten(first_line, LONGEST_MESSAGE / 2);
    (happened, format!("{first_line}; {}", finding.headline))
}

/// Some drivers abort a process at its fault, and so does an exception that nothing catches. A
/// macro such as `CUDA_CHECK` prints the fault and exits.
fn with_fault(
    happened: Outcome,
    message: String,
    attempt: &Attempt,
    output: &str,
) -> (Outcome, String) {
    let is_by_choice =
        |end: &Termination| end.is_abort() || end.code().is_some_and(|code| code != 0);
    let has_given_up =
        happened == Outcome::Crash && attempt.termination().is_some_and(is_by_choice);
    let fault = has_given_up.then(|| DeviceErrors::line_of_fault(output));
    match fault.flatten() {
        Some(line) => (Outcome::DeviceFault, format!("{message}, after: {line}")),
        None if has_given_up && attempt.has_dumped_a_fault() => (Outcome::DeviceFault, message),
        None => (happened, message),
    }
}

fn what_happened(attempt: &Attempt, output: &str, rules: &Rules) -> (Outcome, String) {
    let (happened, message) = match &attempt.trouble {
        Some(trouble) if !has_already_failed(trouble, &attempt.report) => {
            let inner_test = attempt.report.inner_test.as_deref();
            (judge_trouble(trouble, rules), headline(trouble, inner_test))
        }
        _ => judge_report(attempt, output, rules),
    };
    match attempt.oom_kill {
        OomKill::None => (happened, message),
        OomKill::Somewhere => (
            happened,
            format!("(the kernel's OOM killer ended some process meanwhile) {message}"),
        ),
        OomKill::Here if happened == Outcome::DeviceFault => (happened, message),
        OomKill::Here => (
            Outcome::Oom,
            format!("the kernel's OOM killer struck: {message}"),
        ),
    }
}

/// Whether the trouble only follows a failure: the framework said what kept it from starting and
/// then exited, or we ended the process after the test had failed.
fn has_already_failed(trouble: &Trouble, report: &Report) -> bool {
    match &trouble.kind {
        TroubleKind::Poisoned => !report.problems.is_empty(),
        TroubleKind::Stopped(_) => has_unexpected_failure(report),
        TroubleKind::Died(termination) => {
            trouble.phase == Phase::StartUp
                && !termination.is_crash()
                && has_unexpected_failure(report)
        }
        _ => false,
    }
}

fn has_unexpected_failure(report: &Report) -> bool {
    report.problems.iter().any(|problem| !problem.expected)
}

fn judge_trouble(trouble: &Trouble, rules: &Rules) -> Outcome {
    match &trouble.kind {
        TroubleKind::Hang(_) | TroubleKind::FileTimeout { .. } | TroubleKind::Poisoned => {
            Outcome::Hang
        }
        TroubleKind::Died(termination) => judge_death(termination, trouble, rules),
        TroubleKind::Breach(Breach::Memory { .. }) => Outcome::Oom,
        TroubleKind::Breach(Breach::Processes { .. }) | TroubleKind::Garbled(_) => Outcome::Error,
        TroubleKind::Stopped(_) => Outcome::NotRun,
    }
}

fn judge_death(termination: &Termination, trouble: &Trouble, rules: &Rules) -> Outcome {
    let runs_our_plugin = trouble.findings.main.is_some();
    if termination.is_crash() {
        // A shell's 128+N is a crash unless the lane says that this very status means something
        // else.
        let by_status = termination
            .status()
            .and_then(|status| rules.for_status_alone(status));
        return match by_status {
            Some(outcome) if !runs_our_plugin => outcome,
            _ => Outcome::Crash,
        };
    }
    let was_midway = trouble.in_test || (trouble.phase == Phase::Collection && runs_our_plugin);
    if termination.code().is_some() && was_midway {
        Outcome::Crash
    } else {
        Outcome::Error
    }
}

fn judge_report(attempt: &Attempt, output: &str, rules: &Rules) -> (Outcome, String) {
    let report = &attempt.report;
    // Each failure is judged on its own and the gravest stands, so that a refusal never hides a
    // real failure. Of equally grave ones, the first does.
    let judged = report
        .problems
        .iter()
        .filter_map(|problem| judge_problem(problem, attempt, output, rules));
    let gravest = judged.rev().max_by_key(|(outcome, _)| outcome.gravity());
    let as_reported = |outcome| (outcome, report.reason.clone());
    let by_output = || classify::output_of_a_pass(output, rules);
    match (gravest, report.status, report.retried.first()) {
        (Some((outcome, _)), Status::StrictXpassed, _) if !outcome.is_red() => {
            as_reported(Outcome::StrictXpass)
        }
        (Some(gravest), ..) => gravest,
        (None, Status::Passed, None) => by_output().unwrap_or_else(|| as_reported(Outcome::Pass)),
        (None, Status::Passed, Some(earlier)) => by_output().unwrap_or_else(|| {
            (
                Outcome::Flaky,
                format!("passed on a rerun after: {}", earlier.message),
            )
        }),
        (None, Status::Xpassed, _) => by_output().unwrap_or_else(|| as_reported(Outcome::Xpass)),
        (None, Status::StrictXpassed, _) => as_reported(Outcome::StrictXpass),
        // Only a pass clears a failure.
        (None, Status::Skipped | Status::NotRun, Some(earlier)) => {
            (Outcome::Fail, earlier.message.clone())
        }
        (None, Status::Skipped, None) => as_reported(Outcome::Skip),
        (None, Status::NotRun, None) => as_reported(Outcome::NotRun),
        (None, Status::Xfailed, _) => as_reported(Outcome::Xfail),
        (None, Status::Failed, _) => as_reported(Outcome::Fail),
    }
}

/// The outcome and the message of one failure. `None` if the framework's own marker covers it.
fn judge_problem(
    problem: &Problem,
    attempt: &Attempt,
    output: &str,
    rules: &Rules,
) -> Option<(Outcome, String)> {
    let classify = |output| classify::failure(problem, output, rules, attempt.had_proved_device);
    let mut classified = classify(output);
    // Several failures share one output, so it may condemn each of them, and excuses none.
    if attempt.report.problems.len() > 1 && classified.is_some_and(|outcome| !outcome.is_red()) {
        classified = classify("");
    }
    let is_in_call = problem.phase == Phase::Call;
    let plain = if is_in_call && !problem.stopped_session {
        Outcome::Fail
    } else {
        Outcome::Error
    };
    let device_trouble = classified.filter(|outcome| outcome.poisons_process());
    let outcome = device_trouble.or(problem.declared).or(classified);
    let outcome = outcome.unwrap_or(plain);
    if problem.expected && !outcome.poisons_process() {
        return None;
    }
    if is_in_call {
        return Some((outcome, problem.message.clone()));
    }
    let message = format!("in {}: {}", problem.phase, problem.message);
    Some((outcome, message))
}

/// Whether the attempt ended exactly as the expectation says.
fn is_as_declared(rule: &Expect, happened: Outcome, attempt: &Attempt, output: &str) -> bool {
    let signal = attempt.termination().and_then(Termination::signal);
    let is_between = |[first, second]: &[String; 2]| {
        output
            .rsplit_once(first)
            .is_some_and(|(_, after)| !after.contains(second))
    };
    // Trouble that follows a failure is not all that has gone wrong.
    let covers_what_came_first =
        rule.covers(Outcome::Fail) || !has_unexpected_failure(&attempt.report);
    let is_poisoned = |trouble: &Trouble| matches!(trouble.kind, TroubleKind::Poisoned);
    rule.covers(happened)
        && attempt.trouble.as_ref().is_none_or(|trouble| {
            let is_that_failure = happened.poisons_process() && is_poisoned(trouble);
            is_the_tests_own(trouble, attempt) && (covers_what_came_first || is_that_failure)
        })
        && rule
            .signal
            .as_ref()
            .is_none_or(|wanted| signal.is_some_and(|signal| signal.is_meant_by(wanted)))
        && rule.between.as_ref().is_none_or(is_between)
}

/// Whether the trouble is the test's own doing.
fn is_the_tests_own(trouble: &Trouble, attempt: &Attempt) -> bool {
    // Trouble at start-up, or at the exit of a shared worker, is filed under a unit that may have
    // no part in it.
    let is_borrowed = trouble.phase == Phase::StartUp
        || (trouble.phase == Phase::Exit && !attempt.before.units.is_empty());
    // A test that merely came last in a long file has not shown the hang that is expected of it.
    let is_cut_short = matches!(trouble.kind, TroubleKind::FileTimeout { after, own_time } if own_time < after / 2);
    !is_borrowed && !is_cut_short
}
