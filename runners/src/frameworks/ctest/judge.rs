//! Judges a test by its exit status and its patterns, as ctest does.

use std::rc::Rc;

use shardwatch_reports::record::Phase;
use shardwatch_reports::text;
use shardwatch_watchdog::Termination;

use super::listing::Test;
use super::patterns::{Compiled, Search};
use super::resources;
use crate::api::{Event, RunEvent, TestEvent};
use crate::frameworks::gtest::outside::Heading;
use crate::model::{Problem, Report, Status, SuiteLimit, UnitId};
use crate::output::{gtest_lines, signals};
use crate::support::single_process::{self, ExitJudge, ExitVerdict};

pub(super) struct CTestJudge {
    unit: UnitId,
    test: Rc<Test>,
    pass: Option<Search>,
    fail: Option<Search>,
    skip: Option<Search>,
    new_timeout: Option<Search>,
    last_byte: u8,
    /// The status is a wrapper's, and not the test's own.
    pub is_wrapped: bool,
}

impl CTestJudge {
    /// The error names a pattern that cannot be read.
    pub(super) fn new(
        unit: &UnitId,
        test: Rc<Test>,
        compiled: &mut Compiled,
    ) -> Result<Self, String> {
        let properties = &test.properties;
        let timeout_patterns = properties
            .timeout_after_match
            .as_ref()
            .map_or(&[][..], |timeout| &timeout.regex);
        Ok(Self {
            unit: unit.clone(),
            pass: compiled.search(&properties.pass_regular_expression)?,
            fail: compiled.search(&properties.fail_regular_expression)?,
            skip: compiled.search(&properties.skip_regular_expression)?,
            new_timeout: compiled.search(timeout_patterns)?,
            test,
            last_byte: b'\n',
            is_wrapped: false,
        })
    }

    fn searches(&mut self) -> impl Iterator<Item = &mut Search> {
        [
            &mut self.pass,
            &mut self.fail,
            &mut self.skip,
            &mut self.new_timeout,
        ]
        .into_iter()
        .flatten()
    }

    /// To ctest, each line ends in a bare line feed.
    fn search_in(&mut self, bytes: &[u8]) {
        let mut text = Vec::with_capacity(bytes.len());
        for &byte in bytes {
            if self.last_byte == b'\r' && byte != b'\n' {
                text.push(b'\r');
            }
            if byte != b'\r' {
                text.push(byte);
            }
            self.last_byte = byte;
        }
        for search in self.searches() {
            search.push(&text);
        }
    }

    /// Why the test has failed, before `WILL_FAIL` is applied.
    fn problem(&self, status: i32, output: &str) -> Option<Problem> {
        let message = match (&self.pass, self.fail.as_ref().and_then(Search::found)) {
            (_, Some(pattern)) => format!("its output matches FAIL_REGULAR_EXPRESSION `{pattern}`"),
            (Some(pass), _) if pass.found().is_none() => format!(
                "its output does not match PASS_REGULAR_EXPRESSION `{}`",
                pass.patterns.join(";")
            ),
            (None, _) if status != 0 => {
                let mut problem = single_process::failure(status, output, &self.unit);
                problem.message = inner_failure(output).unwrap_or(problem.message);
                return Some(problem);
            }
            _ => return None,
        };
        Some(Problem {
            message,
            ..single_process::failure(status, output, &self.unit)
        })
    }

    fn report(&self, status: i32, output: &str) -> Report {
        let properties = &self.test.properties;
        if properties.skip_return_code == Some(status) {
            return Report::with_status(
                Status::Skipped,
                format!("it exited with its SKIP_RETURN_CODE, {status}"),
            );
        }
        if let Some(pattern) = self.skip.as_ref().and_then(Search::found) {
            return Report::with_status(
                Status::Skipped,
                format!("its output matches SKIP_REGULAR_EXPRESSION `{pattern}`"),
            );
        }
        match (self.problem(status, output), properties.will_fail) {
            (None, false) => Report::with_status(Status::Passed, ""),
            // A dead device would make it fail as well, so its device must be proved as for a skip.
            (Some(_), true) => Report {
                partly_skipped: true,
                ..Report::with_status(Status::Passed, "")
            },
            (Some(problem), false) => Report::failed(problem),
            (None, true) => Report::failed(Problem::new(
                Phase::Call,
                "it has WILL_FAIL, and did not fail",
            )),
        }
    }
}

/// If the test is a GoogleTest executable: the first of its tests that has failed, and the assertion.
pub(super) fn inner_failure(output: &str) -> Option<String> {
    let output = text::plain(output);
    let (name, own_output) = gtest_lines::first_failed_test(&output)?;
    let assertion = Heading::Failure.message_in(own_output);
    Some(format!("{name}: {assertion}"))
}

impl ExitJudge for CTestJudge {
    fn inner_test(&self, output: &str) -> Option<String> {
        gtest_lines::unfinished_test(output)
    }

    fn hear(&mut self, bytes: &[u8], events: &mut Vec<Event>) {
        if gtest_lines::has_start(bytes) {
            events.push(Event::Test(TestEvent::Progress));
        }
        if self.searches().next().is_none() {
            return;
        }
        self.search_in(bytes);
        if let Some(timeout) = &self.test.properties.timeout_after_match
            && self
                .new_timeout
                .take_if(|search| search.found().is_some())
                .is_some()
        {
            events.push(Event::Test(TestEvent::Limit(Some(SuiteLimit::new(
                timeout.timeout,
                "TIMEOUT_AFTER_MATCH",
                true,
            )))));
        }
    }

    fn judge(
        &mut self,
        termination: &Termination,
        output: &mut String,
        events: &mut Vec<Event>,
    ) -> ExitVerdict {
        let Some(status) = termination.status() else {
            return ExitVerdict::Unfinished;
        };
        // A wrapper turns a crash, or a program that cannot start, into a status. Neither
        // `WILL_FAIL` nor a pattern may accept those.
        if self.is_wrapped && (termination.is_crash() || matches!(status, 126 | 127)) {
            return ExitVerdict::ByStatus;
        }
        if self.last_byte != b'\n' {
            self.search_in(b"\n");
        }
        for search in self.searches() {
            search.end();
        }
        let mut report = self.report(status, output);
        if let (Some(path), Status::Passed) = (
            &self.test.properties.generated_resource_spec_file,
            report.status,
        ) {
            match resources::read(path) {
                Ok(pools) => events.push(Event::Run(RunEvent::Pools(pools))),
                Err(error) => {
                    report = Report::failed(Problem::new(Phase::Call, format!("{error:#}")))
                }
            }
        }
        // To ctest, a signal that a shell reports is only a status.
        match (report.status, termination.signal()) {
            (Status::Failed, Some(_)) => return ExitVerdict::Unfinished,
            (Status::Passed, Some(signal)) => {
                events.push(Event::note(signals::note_on_a_pass(&self.unit, signal)));
            }
            _ => {}
        }
        report.into()
    }
}
