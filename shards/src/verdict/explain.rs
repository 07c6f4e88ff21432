//! Puts an attempt into words, with what is most telling first.

use std::path::Path;

use bytesize::ByteSize;
use shardwatch_reports::record::{Phase, unit_path};
use shardwatch_reports::text;

use super::{Attempt, frames};
use crate::trouble::{Trouble, TroubleKind};
use crate::watchdog::Breach;

const BRIEF_FAILURE_LINES: usize = 14;
const BRIEF_OUTPUT_LINES: usize = 6;
const MOST_PROCESSES: usize = 30;

#[derive(Default)]
pub(crate) struct Explanation {
    /// A few lines for a terminal.
    pub brief: String,
    /// For the reports.
    pub detail: String,
    /// Everything, for the unit's log.
    pub log: String,
    /// The line of the unit's file to point at.
    pub line: Option<u32>,
}

/// One line on how the process ended.
pub(crate) fn headline(trouble: &Trouble) -> String {
    let place = match (&trouble.need, trouble.phase) {
        (Some(need), Phase::SetUp) => format!(" in set-up ({need})"),
        (Some(need), Phase::Collection) => format!(" in collection ({need})"),
        (_, Phase::Exit) => " at exit".into(),
        (_, phase) => format!(" in {phase}"),
    };
    let telling = trouble
        .snapshot
        .by_interest(trouble.main)
        .first()
        .map(|process| format!(", {}", process.condition()));
    let condition = telling.unwrap_or_default();
    let seconds = |after: &std::time::Duration| text::seconds(after.as_secs_f64());
    match &trouble.kind {
        TroubleKind::FileTimeout { after, own_time } => format!(
            "stopped at file-timeout ({}){place} after only {} of its own, so it may be healthy and its file too long{condition}",
            seconds(after),
            seconds(own_time)
        ),
        TroubleKind::Poisoned => {
            format!("ended{place}, since its process could no longer be trusted")
        }
        TroubleKind::Hang { limit, after } => format!(
            "no progress for {} ({limit}){place}{condition}",
            seconds(after)
        ),
        TroubleKind::Died(exit) => format!("{exit}{place}"),
        TroubleKind::Breach(Breach::Processes { found, limit }) => {
            format!("{found} processes{place}, over max-processes = {limit}")
        }
        TroubleKind::Breach(Breach::Memory { found, limit }) => {
            format!(
                "{} of memory{place}, over max-memory = {}",
                ByteSize(*found),
                ByteSize(*limit)
            )
        }
        TroubleKind::Garbled(how) => format!("the process {how}"),
        TroubleKind::Stopped(reason) => {
            format!("{} while it was running{place}{condition}", reason.text)
        }
    }
}

pub(crate) fn explain(attempt: &Attempt, root: &Path, unit: &str) -> Explanation {
    let report = &attempt.report;
    let failures = report
        .problems
        .iter()
        .chain(&report.retried)
        .map(|problem| match problem.detail.is_empty() {
            true if attempt.trouble.is_none() => String::new(),
            true => problem.message.clone(),
            false => text::plain(&problem.detail).trim_matches('\n').to_owned(),
        });
    let failures = paragraphs(failures);
    let output = text::plain(&attempt.output);
    let mut telling = String::new();
    let mut history = String::new();
    let mut rest = String::new();
    let mut line = None;
    if let Some(trouble) = &attempt.trouble {
        (telling, line) = frames::telling(trouble, root, unit_path(unit));
        if !trouble.before.is_empty() {
            let recent = &trouble.before[trouble.before.len().saturating_sub(200)..];
            history = format!(
                "this process had run {}",
                text::counted(trouble.before.len(), "other file")
            );
            rest = format!("{history}, most recently last:\n  {}", recent.join("\n  "));
        }
        rest = paragraphs([
            rest,
            titled("processes", &processes(trouble)),
            frames::in_full(trouble, root),
        ]);
    }
    let compose = |failure_bytes, output_bytes, rest_bytes| {
        let output = titled(
            "output",
            text::clip(&output, output_bytes).trim_matches('\n'),
        );
        paragraphs([
            telling.clone(),
            text::clip(&failures, failure_bytes).into(),
            output,
            text::clip(&rest, rest_bytes).into(),
        ])
    };
    let output_lines = if failures.is_empty() && attempt.trouble.is_none() {
        BRIEF_FAILURE_LINES
    } else {
        BRIEF_OUTPUT_LINES
    };
    // A Rust backtrace, or a sanitizer's map of memory, would push out all that the test said.
    let appendix = if attempt.trouble.is_some() {
        "\nShadow bytes around"
    } else {
        "\nstack backtrace:\n"
    };
    let said = output
        .rsplit_once(appendix)
        .map_or(&*output, |(said, _)| said);
    let last_words = text::last_lines(said, output_lines)
        .into_iter()
        .map(|line| format!("| {line}"));
    let own_words = telling
        .lines()
        .chain(text::last_lines(&failures, BRIEF_FAILURE_LINES))
        .map(str::to_owned);
    let brief = own_words
        .chain(last_words)
        .chain(history.lines().map(str::to_owned));
    Explanation {
        brief: brief
            .map(|line| text::shorten(&line, 240).into_owned())
            .collect::<Vec<_>>()
            .join("\n"),
        detail: compose(16 << 10, 16 << 10, 32 << 10),
        log: compose(256 << 10, usize::MAX, 512 << 10),
        line: line
            .or(report.problems.iter().find_map(|problem| problem.line))
            .or(report.line),
    }
}

fn processes(trouble: &Trouble) -> String {
    let all = &trouble.snapshot.processes;
    let lines = all.iter().take(MOST_PROCESSES).map(|process| {
        format!(
            "{}: {}, {}",
            process.title(),
            process.condition(),
            ByteSize(process.info.resident_bytes)
        )
    });
    let more =
        (all.len() > MOST_PROCESSES).then(|| format!("and {} more", all.len() - MOST_PROCESSES));
    lines.chain(more).collect::<Vec<_>>().join("\n")
}

pub(super) fn titled(title: &str, body: &str) -> String {
    if body.is_empty() {
        String::new()
    } else {
        format!("--- {title} ---\n{body}")
    }
}

pub(super) fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    parts
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join("\n\n")
}
