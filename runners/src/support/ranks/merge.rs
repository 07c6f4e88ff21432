//! Makes one account of what several ranks have said.

use std::collections::{BTreeSet, HashMap, HashSet};

use shardwatch_reports::text;

use crate::model::{Problem, Report, Status};

/// A test that one rank skips and another passes has run.
const LEAST_GRAVE_FIRST: [Status; 7] = [
    Status::Skipped,
    Status::Passed,
    Status::Xpassed,
    Status::Xfailed,
    Status::NotRun,
    Status::StrictXpassed,
    Status::Failed,
];

/// One report with the gravest status and every failure, each of which names its ranks.
pub(crate) fn merge(reports: Vec<(usize, Report)>) -> Report {
    let statuses = || reports.iter().map(|(_, report)| report.status);
    let is_present = |status: &Status| statuses().any(|found| found == *status);
    let status = LEAST_GRAVE_FIRST
        .into_iter()
        .rfind(is_present)
        .unwrap_or_default();
    let gravest: Vec<_> = reports
        .iter()
        .filter(|(_, report)| report.status == status)
        .collect();
    let mut reason = gravest
        .first()
        .map(|(_, report)| report.reason.clone())
        .unwrap_or_default();
    if gravest.len() < reports.len() && !reason.is_empty() {
        reason = format!(
            "{}: {reason}",
            text::ranks(gravest.iter().map(|(rank, _)| *rank))
        );
    }
    let mut merged = Report {
        partly_skipped: is_present(&Status::Skipped),
        ..Report::with_status(status, reason)
    };
    let mut problems = Vec::new();
    let mut retried = Vec::new();
    for (rank, report) in reports {
        problems.extend(report.problems.into_iter().map(|problem| (rank, problem)));
        retried.extend(report.retried.into_iter().map(|problem| (rank, problem)));
        merged.partly_skipped |= report.partly_skipped;
        merged.skipped_after.extend(report.skipped_after);
        merged.unsettled_test = merged.unsettled_test.or(report.unsettled_test);
        merged.line = merged.line.or(report.line);
        if merged.properties.is_empty() {
            merged.properties = report.properties;
        }
        if merged.transcript.is_empty() {
            merged.transcript = report.transcript;
        }
    }
    merged.problems = name_ranks(problems);
    merged.retried = name_ranks(retried);
    merged
}

/// All are kept for the judge. Of those with one message, only the first keeps its traceback.
fn name_ranks(problems: Vec<(usize, Problem)>) -> Vec<Problem> {
    let mut ranks_by_message = HashMap::<String, Vec<usize>>::new();
    for (rank, problem) in &problems {
        ranks_by_message
            .entry(problem.message.clone())
            .or_default()
            .push(*rank);
    }
    let name = |(rank, mut problem): (usize, Problem)| {
        let ranks = &ranks_by_message[&problem.message];
        problem.message = format!(
            "{}: {}",
            text::ranks(ranks.iter().copied()),
            problem.message
        );
        if rank != ranks[0] {
            problem.detail.clear();
        } else if !problem.detail.is_empty() {
            problem.detail = format!(
                "on rank {rank}:\n{}",
                problem.detail.trim_start_matches('\n')
            );
        }
        problem
    };
    problems.into_iter().map(name).collect()
}

/// Says how the ranks' lists of tests differ, if they do in more than their order.
pub(crate) fn difference<T: AsRef<str>>(listings: &[(usize, &[T])]) -> Option<String> {
    let sets: Vec<(usize, HashSet<&str>)> = listings
        .iter()
        .map(|(rank, tests)| (*rank, tests.iter().map(AsRef::as_ref).collect()))
        .collect();
    let all: BTreeSet<_> = sets.iter().flat_map(|(_, tests)| tests).collect();
    all.into_iter().find_map(|test| {
        let lacking: Vec<_> = sets
            .iter()
            .filter(|(_, tests)| !tests.contains(test))
            .map(|(rank, _)| *rank)
            .collect();
        (!lacking.is_empty()).then(|| {
            format!(
                "the ranks collected different tests: `{test}` is missing on {}",
                text::ranks(lacking)
            )
        })
    })
}
