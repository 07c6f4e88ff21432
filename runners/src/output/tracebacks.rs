//! Finds Rust panics and Python tracebacks in the output of a process that reports nothing else.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;
use shardwatch_reports::record::Phase;
use shardwatch_reports::text;

use crate::model::{Cause, Problem, UnitId};
use crate::paths::files;

static PANIC: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^thread '.*'(?: \([0-9]+\))? panicked at (?<file>.+):(?<line>[0-9]+):[0-9]+:$")
        .expect("a fixed pattern")
});

/// A failure as `output` explains it: by its last panic or exception, or else with `otherwise`.
pub(crate) fn failure(output: &str, unit: &UnitId, otherwise: impl FnOnce() -> String) -> Problem {
    let output = text::plain(output);
    let unit = unit.path();
    let mut problem = Problem::new(Phase::Call, "");
    let mut lines = output.lines().peekable();
    while let Some(line) = lines.next() {
        let cause = if let Some(place) = line
            .starts_with("thread '")
            .then(|| PANIC.captures(line))
            .flatten()
        {
            let file = files::with_slashes(&place["file"]);
            let in_unit = unit.ends_with(&file) || file.ends_with(unit.as_str());
            problem.line = place["line"]
                .parse()
                .ok()
                .filter(|_| in_unit)
                .or(problem.line);
            let is_message = |line: &&str| {
                !["note: run with", "stack backtrace:", "thread '"]
                    .iter()
                    .any(|end| line.starts_with(end))
            };
            let message: Vec<_> = std::iter::from_fn(|| lines.next_if(is_message))
                .take(12)
                .collect();
            Cause {
                classes: vec!["panic".into()],
                message: message.join("\n").trim().into(),
                code: None,
                hidden: false,
            }
        } else if line == "Traceback (most recent call last):" {
            let last = lines
                .find(|line| !line.starts_with(' '))
                .unwrap_or_default();
            let (class, message) = last.split_once(": ").unwrap_or((last, ""));
            Cause {
                classes: vec![class.into()],
                message: message.into(),
                code: None,
                hidden: false,
            }
        } else {
            continue;
        };
        problem.causes.push(cause);
    }
    problem.causes.reverse();
    problem.message =
        problem
            .causes
            .first()
            .map_or_else(otherwise, |cause| match cause.is_a("panic") {
                true => text::single_spaced(&cause.message),
                false => format!("{}: {}", cause.classes[0], cause.message),
            });
    problem
}

/// Output without the long appendices that would push out all that a test said: Rust's backtraces,
/// and a sanitizer's map of memory.
pub fn without_appendices(output: &str) -> Cow<'_, str> {
    static BACKTRACE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^stack backtrace:\n(?: .*\n)*(?:note: Some details are omitted.*\n?)?")
            .expect("a fixed pattern")
    });
    let said = output
        .rsplit_once("\nShadow bytes around")
        .map_or(output, |(said, _)| said);
    BACKTRACE.replace_all(said, "")
}
