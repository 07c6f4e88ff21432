//! Tables of attempts, and the outcomes that they must get.

use std::time::Duration;

use shardwatch_reports::Outcome;
use shardwatch_reports::record::Phase;
use shardwatch_runners::{Problem, Report, Status};
use shardwatch_watchdog::{Reason, Termination, parse_signal};

use super::{Attempt, OomKill, TimeLimit, Trouble, TroubleKind, judge};
use crate::lane::config;

/// The outcome of `attempt` in a lane whose table goes on with `settings`.
fn outcome(attempt: &Attempt, settings: &str) -> Outcome {
    let text = format!("[lanes.gpu]\ninclude = ['unit']\n{settings}");
    let lane = &config::parse(&text, "project".into(), config::FILE).unwrap()[0];
    let rules = lane
        .rules
        .for_test(&"unit".into(), Some(&"test".into()), &[]);
    judge(attempt, &rules.expect, &lane.rules).outcome
}

fn reported(report: Report) -> Attempt {
    Attempt {
        report,
        ..Attempt::default()
    }
}

fn with_status(status: Status) -> Attempt {
    reported(Report::with_status(status, ""))
}

fn failed_in(phase: Phase) -> Attempt {
    reported(Report::failed(Problem::new(phase, "it failed")))
}

fn troubled(kind: TroubleKind, phase: Phase) -> Attempt {
    let trouble = Trouble {
        in_test: phase == Phase::Call,
        ..Trouble::new(kind, phase)
    };
    Attempt {
        trouble: Some(trouble),
        ..Attempt::default()
    }
}

fn killed(signal: &str, phase: Phase) -> Attempt {
    let termination = Termination::killed_by(parse_signal(signal).unwrap());
    troubled(TroubleKind::Died(termination), phase)
}

fn exited(status: i32, phase: Phase) -> Attempt {
    troubled(TroubleKind::Died(Termination::Exited(status)), phase)
}

fn hung() -> Attempt {
    let limit = TimeLimit::fixed(Duration::from_secs(60), "test-timeout");
    troubled(TroubleKind::Hang(limit), Phase::Call)
}

fn stopped() -> Attempt {
    troubled(
        TroubleKind::Stopped(Reason::plain("cancelled")),
        Phase::Call,
    )
}

fn out_of_file_time(own_seconds: u64) -> Attempt {
    let kind = TroubleKind::FileTimeout {
        after: Duration::from_secs(60),
        own_time: Duration::from_secs(own_seconds),
    };
    troubled(kind, Phase::Call)
}

fn after_a_failure(attempt: Attempt) -> Attempt {
    Attempt {
        report: failed_in(Phase::Call).report,
        ..attempt
    }
}

fn on_a_rerun(status: Status) -> Attempt {
    reported(Report {
        retried: vec![Problem::new(Phase::Call, "it failed")],
        ..Report::with_status(status, "")
    })
}

#[test]
fn without_rules_an_attempt_gets_what_happened() {
    let killed_for_memory = Attempt {
        oom_kill: OomKill::Here,
        ..killed("SIGKILL", Phase::Call)
    };
    let table = [
        (with_status(Status::Passed), Outcome::Pass),
        (with_status(Status::Skipped), Outcome::Skip),
        (with_status(Status::Xfailed), Outcome::Xfail),
        (with_status(Status::Xpassed), Outcome::Xpass),
        (with_status(Status::StrictXpassed), Outcome::StrictXpass),
        (with_status(Status::NotRun), Outcome::NotRun),
        (failed_in(Phase::Call), Outcome::Fail),
        (failed_in(Phase::Teardown), Outcome::Error),
        (on_a_rerun(Status::Passed), Outcome::Flaky),
        (on_a_rerun(Status::Skipped), Outcome::Fail),
        (hung(), Outcome::Hang),
        (killed("SIGSEGV", Phase::Call), Outcome::Crash),
        (killed_for_memory, Outcome::Oom),
        (exited(0, Phase::Call), Outcome::Crash),
        (exited(3, Phase::Exit), Outcome::Error),
        (stopped(), Outcome::NotRun),
        (after_a_failure(stopped()), Outcome::Fail),
    ];
    for (row, (attempt, wanted)) in table.iter().enumerate() {
        assert_eq!(outcome(attempt, ""), *wanted, "row {row}");
    }
}

#[test]
fn an_expectation_covers_only_what_it_declares() {
    let crash = "outcome = 'crash'\nsignal = 'SIGSEGV'";
    let hang = "outcome = 'hang'";
    let fail = "outcome = 'fail'";
    let lenient = "outcome = 'fail'\nstrict = false";
    let table = [
        (crash, killed("SIGSEGV", Phase::Call), Outcome::Xfail),
        (crash, killed("SIGABRT", Phase::Call), Outcome::Crash),
        (crash, killed("SIGSEGV", Phase::StartUp), Outcome::Crash),
        (
            crash,
            after_a_failure(killed("SIGSEGV", Phase::Call)),
            Outcome::Crash,
        ),
        (crash, hung(), Outcome::Hang),
        (hang, hung(), Outcome::Xfail),
        (hang, out_of_file_time(59), Outcome::Xfail),
        (hang, out_of_file_time(1), Outcome::Hang),
        (hang, stopped(), Outcome::NotRun),
        (fail, failed_in(Phase::Call), Outcome::Xfail),
        (fail, failed_in(Phase::Teardown), Outcome::Error),
        (fail, with_status(Status::Skipped), Outcome::Skip),
        (fail, with_status(Status::Passed), Outcome::StrictXpass),
        (lenient, with_status(Status::Passed), Outcome::Xpass),
    ];
    for (row, (declared, attempt, wanted)) in table.iter().enumerate() {
        let settings = format!("[[lanes.gpu.expect]]\ntest = '*'\nreason = 'known'\n{declared}");
        assert_eq!(outcome(attempt, &settings), *wanted, "row {row}");
    }
}

#[test]
fn a_refusal_hides_no_other_failure() {
    let rule = "[[lanes.gpu.classify]]\noutput = 'no fp8'\noutcome = 'refused'";
    let mut attempt = failed_in(Phase::Call);
    attempt.output = "no fp8 here".into();
    assert_eq!(outcome(&attempt, rule), Outcome::Refused);
    assert_eq!(
        outcome(&attempt, &format!("refused = 'fail'\n{rule}")),
        Outcome::Fail
    );
    attempt
        .report
        .problems
        .push(Problem::new(Phase::Teardown, "it leaked"));
    assert!(outcome(&attempt, rule).is_red());
}
