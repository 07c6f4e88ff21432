//! Explains one attempt at three lengths: for the console, for the reports and for the log.

use std::borrow::Cow;

use bytesize::ByteSize;
use camino::Utf8Path;
use shardwatch_reports::record::{StackFrame, unit_path};
use shardwatch_reports::text;
use shardwatch_runners::{sanitizers, without_appendices};
use shardwatch_watchdog::Process;

use super::devices::{self, Words};
use super::paragraphs::{paragraphs, titled};
use super::relevant_threads::{RelevantStack, most_relevant};
use super::stacks;
use crate::verdict::{Attempt, EarlierWork, TroubleKind};

const BRIEF_FAILURE_LINES: usize = 14;
const BRIEF_OUTPUT_LINES: usize = 6;
const BRIEF_LINE_BYTES: usize = 240;
const MOST_PROCESSES: usize = 30;
const MOST_EARLIER_UNITS: usize = 200;
const MOST_EARLIER_TESTS: usize = 20;

#[derive(Default)]
pub(crate) struct Explanation {
    /// What is to be added to the result's message.
    pub clauses: Vec<String>,
    /// What the devices' dumps show. It is in the other parts too.
    pub kernels: Words,
    /// A few lines for a terminal.
    pub brief: String,
    /// For the reports.
    pub detail: String,
    /// Everything, for the unit's log.
    pub log: String,
    /// The line of the unit's file to point at.
    pub line: Option<u32>,
    /// The frames that `brief` starts with.
    pub stack: Vec<StackFrame>,
    /// The one among them at which it went wrong.
    pub site: Option<StackFrame>,
}

/// The parts of an explanation, each in full.
#[derive(Default)]
struct Parts {
    devices: String,
    stack: RelevantStack,
    failures: String,
    output: String,
    /// One line on what the process had run before.
    history: String,
    /// That history, the processes and all their stacks.
    background: String,
}

pub(crate) fn explain(attempt: &Attempt, root: &Utf8Path, unit: &str) -> Explanation {
    let kind = attempt.trouble.as_ref().map(|trouble| &trouble.kind);
    let is_stuck = kind.is_some_and(TroubleKind::is_stuck);
    let states = devices::of_states(&attempt.devices, is_stuck);
    let kernels = devices::of_dumps(&attempt.devices);
    let mut parts = Parts {
        devices: [&kernels.lines[..], &states.lines].concat().join("\n"),
        failures: failures(attempt),
        output: text::plain(&attempt.output).into_owned(),
        ..Parts::default()
    };
    parts.history = history(&attempt.before);
    parts.background = earlier_work(&attempt.before, &parts.history);
    if let Some(trouble) = &attempt.trouble {
        let findings = &trouble.findings;
        parts.stack = most_relevant(findings, root, &root.join(unit_path(unit)));
        parts.background = paragraphs([
            parts.background,
            titled("processes", &processes(&findings.snapshot.processes)),
            stacks::in_full(findings, root),
        ]);
    }
    let report = &attempt.report;
    let failing_line = report.problems.iter().find_map(|problem| problem.line);
    let unsettled = report.unsettled_test.iter().map(|test| {
        let test = text::shorten(test, BRIEF_LINE_BYTES);
        format!("GPU work that {test} had left was still running when this test began")
    });
    Explanation {
        clauses: [states.clauses, kernels.clauses.clone(), unsettled.collect()].concat(),
        kernels,
        brief: parts.brief(attempt.trouble.is_some()),
        detail: parts.within(16 << 10, 16 << 10, 32 << 10),
        log: parts.within(256 << 10, usize::MAX, 512 << 10),
        line: parts.stack.line.or(failing_line).or(report.line),
        stack: parts.stack.frames,
        site: parts.stack.site,
    }
}

impl Parts {
    /// Everything, with the failures, the output and the background each cut to a size in bytes.
    fn within(&self, failure_bytes: usize, output_bytes: usize, background_bytes: usize) -> String {
        paragraphs([
            self.devices.clone(),
            self.stack.text.clone(),
            text::clip(&self.failures, failure_bytes).into(),
            titled(
                "output",
                text::clip(&self.output, output_bytes).trim_matches('\n'),
            ),
            text::clip(&self.background, background_bytes).into(),
        ])
    }

    fn brief(&self, had_trouble: bool) -> String {
        let has_only_output = self.failures.is_empty() && !had_trouble;
        let output_lines = if has_only_output {
            BRIEF_FAILURE_LINES
        } else {
            BRIEF_OUTPUT_LINES
        };
        let said = without_appendices(&self.output);
        let last_output = text::last_lines(&said, output_lines);
        let mut lines: Vec<_> = self.devices.lines().map(str::to_owned).collect();
        lines.extend(self.stack.text.lines().map(str::to_owned));
        lines.extend(
            text::last_lines(&self.failures, BRIEF_FAILURE_LINES)
                .into_iter()
                .map(str::to_owned),
        );
        lines.extend(last_output.into_iter().map(|line| format!("| {line}")));
        lines.extend(self.history.lines().map(str::to_owned));
        let lines: Vec<_> = lines
            .iter()
            .map(|line| text::shorten(line, BRIEF_LINE_BYTES))
            .collect();
        lines.join("\n")
    }
}

/// The tracebacks. A failure that has none is in the result's message, unless trouble took that.
fn failures(attempt: &Attempt) -> String {
    let mut texts = Vec::new();
    for problem in attempt
        .report
        .problems
        .iter()
        .chain(&attempt.report.retried)
    {
        if !problem.detail.is_empty() {
            texts.push(text::plain(&problem.detail).trim_matches('\n').to_owned());
        } else if attempt.trouble.is_some() {
            texts.push(problem.message.clone());
        }
    }
    texts
        .extend(sanitizers::find(&attempt.output).map(|finding| text::plain(&finding.text).into()));
    paragraphs(texts)
}

fn history(before: &EarlierWork) -> String {
    match (before.units.len(), before.test_count) {
        (0, 0) => String::new(),
        (0, tests) => format!(
            "this process had run {}",
            text::counted(tests, "other test")
        ),
        (units, _) => format!(
            "this process had run {}",
            text::counted(units, "other file")
        ),
    }
}

/// The files that the process had run or, if there was only this one, its tests.
fn earlier_work(before: &EarlierWork, history: &str) -> String {
    let recent_units = &before.units[before.units.len().saturating_sub(MOST_EARLIER_UNITS)..];
    let names: Vec<_> = match recent_units {
        [] => {
            let tests = &before.recent_tests.0;
            let recent = tests.range(tests.len().saturating_sub(MOST_EARLIER_TESTS)..);
            recent
                .map(|(_, name)| text::shorten(name, BRIEF_LINE_BYTES))
                .collect()
        }
        units => units.iter().map(|unit| Cow::from(&**unit)).collect(),
    };
    if names.is_empty() {
        return String::new();
    }
    format!("{history}, most recently last:\n  {}", names.join("\n  "))
}

fn processes(all: &[Process]) -> String {
    let mut lines = Vec::new();
    for process in all.iter().take(MOST_PROCESSES) {
        lines.push(format!(
            "{}: {}, {}",
            process.title(),
            process.condition(),
            ByteSize(process.resident_bytes)
        ));
    }
    if all.len() > MOST_PROCESSES {
        lines.push(format!("and {} more", all.len() - MOST_PROCESSES));
    }
    lines.join("\n")
}
