//! Reads the lines of GoogleTest's default printer.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::bytes::Regex;
use shardwatch_reports::text;
use shardwatch_watchdog::{Termination, parse_signal};

static MARK: LazyLock<Regex> = LazyLock::new(|| {
    let marks = r"\[(?<mark> RUN      |       OK |  FAILED  |  SKIPPED |  PASSED  | DISABLED |----------)\] (?<rest>(?-u:.)*)";
    Regex::new(marks).expect("a fixed pattern")
});

/// A line such as `[ RUN      ] Suite.Test`.
pub(super) struct Marked<'a> {
    /// What a test has printed without ending its line.
    pub before: &'a [u8],
    pub mark: &'a [u8],
    rest: Cow<'a, str>,
}

impl<'a> Marked<'a> {
    pub(super) fn read(line: &'a [u8]) -> Option<Self> {
        let found = MARK.captures(line)?;
        Some(Self {
            before: &line[..found.get_match().start()],
            mark: found.name("mark")?.as_bytes().trim_ascii(),
            rest: String::from_utf8_lossy(found.name("rest")?.as_bytes()),
        })
    }

    /// For a line about one test.
    pub(super) fn name(&self) -> &str {
        self.rest
            .split([' ', ','])
            .next()
            .unwrap_or_default()
            .trim()
    }

    /// For a line of dashes, which begins or ends a suite.
    pub(super) fn opened_suite(&self) -> Option<&str> {
        let (_, suite) = self.rest.split_once(" from ")?;
        let is_the_end = suite.trim_end().ends_with(" total)");
        let name = suite.split(',').next().filter(|_| !is_the_end)?;
        Some(name.trim())
    }
}

/// A `main` may turn colour on, whatever we have asked for.
pub(super) fn without_colour(line: &[u8]) -> Cow<'_, [u8]> {
    match line.contains(&b'\x1b') {
        true => text::plain(&String::from_utf8_lossy(line))
            .as_bytes()
            .to_vec()
            .into(),
        false => line.into(),
    }
}

/// Built by Microsoft's compiler, GoogleTest catches an access violation or the like, and calls it a
/// failure. No destructor has run, so the process is as damaged as one that dies.
pub(super) fn caught_crash(output: &str) -> Option<Termination> {
    let (_, rest) = output.split_once("error: SEH exception with code ")?;
    let code = rest.split(' ').next()?;
    parse_signal(code).map(Termination::killed_by)
}
