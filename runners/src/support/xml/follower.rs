//! Turns the tags that Catch2 and doctest write into events. The two differ only in a few names.

use std::cell::Cell;
use std::rc::Rc;

use shardwatch_reports::record::Phase;
use shardwatch_watchdog::{Capture, Spec, Termination};

use super::console::{Console, XmlUse};
use super::current::Current;
use super::scanner::{Piece, Scanner, TEST, Tag, WITH_TEXT};
use crate::api::{Event, Position, RequestEnd, TestEvent, UserMessage};
use crate::support::batch::{Decoder, Launch};
use crate::support::test_cases::{Findings, Identity, Roll};

/// What differs between the frameworks.
pub(crate) struct Dialect {
    /// The tag that gives a test's verdict, and its attribute that is `true` for a success.
    pub verdict: (&'static str, &'static str),
    /// The tag that follows the last test.
    pub summary: &'static str,
    /// Whether a test's start tag says that it must fail.
    pub must_fail: fn(&Tag) -> bool,
    /// Whether a process may exit with this status because tests have failed.
    pub is_failing_status: fn(i32) -> bool,
}

/// What a process is told to run.
pub(crate) struct Told {
    /// Each with its position in the request.
    pub tests: Vec<(usize, Identity)>,
    /// Their names may also match tests that have a result from another process.
    pub may_match_others: bool,
    /// What the XML reporter captures of a test's output is also printed for another reporter.
    pub is_captured_text_printed: bool,
    pub xml_use: XmlUse,
}

/// `has_own_reporter` is given where a listing cannot tell that. If the process then writes no XML
/// at all, it is set and the request is made again.
pub(crate) fn launch(
    spec: Spec,
    dialect: &'static Dialect,
    told: Told,
    output: Capture,
    has_own_reporter: Option<Rc<Cell<bool>>>,
) -> Launch {
    let decoder = Follower {
        dialect,
        scanner: Scanner::default(),
        console: Console::new(told.xml_use),
        roll: Roll::new(told.tests, told.may_match_others),
        is_captured_text_printed: told.is_captured_text_printed,
        current: None,
        text: None,
        spacing: Vec::new(),
        is_after_tag: false,
        output,
        has_summary: false,
        has_seen_tag: false,
        has_own_reporter,
    };
    Launch::new(spec, decoder)
}

struct Follower {
    dialect: &'static Dialect,
    scanner: Scanner,
    console: Console,
    roll: Roll,
    is_captured_text_printed: bool,
    current: Option<Current>,
    /// The element whose text is being read, and that text so far.
    text: Option<(Tag, Capture)>,
    /// White space that is dropped if it turns out to be the XML's layout.
    spacing: Vec<u8>,
    is_after_tag: bool,
    output: Capture,
    has_summary: bool,
    has_seen_tag: bool,
    has_own_reporter: Option<Rc<Cell<bool>>>,
}

impl Follower {
    fn take_text(&mut self, bytes: &[u8]) {
        if let Some((_, text)) = &mut self.text {
            return text.push(bytes);
        }
        let content = bytes.trim_ascii_end();
        if !content.is_empty() {
            let mut whole = [&std::mem::take(&mut self.spacing)[..], content].concat();
            if std::mem::take(&mut self.is_after_tag) && whole.starts_with(b"\n") {
                whole.remove(0);
            }
            self.output.push(&whole);
        }
        self.spacing.extend(&bytes[content.len()..]);
        if self.spacing.len() > 1 << 16 {
            self.output.push(&std::mem::take(&mut self.spacing));
        }
    }

    fn meet_tag(&mut self) {
        self.has_seen_tag = true;
        self.spacing.clear();
        if !std::mem::replace(&mut self.is_after_tag, true) {
            self.output.push(b"\n");
        }
    }

    fn start(&mut self, tag: Tag, events: &mut Vec<Event>) {
        // An element with text holds no tag, so that one was only output.
        if let Some((_, mut text)) = self.text.take() {
            self.output.push(text.take().as_bytes());
        }
        let Some(current) = &mut self.current else {
            self.has_summary |= tag.name == self.dialect.summary;
            if tag.name == TEST && tag.get("skipped") != "true" {
                self.start_test(&tag, events);
            }
            return;
        };
        match tag.name {
            TEST => current.nested += 1,
            _ if current.nested > 0 => {}
            "Section" | "SubCase" => current.sections.push(tag.get("name").into()),
            "Expression" | "Message" => current.assertion = Some(tag),
            "OverallResults" => {
                current.findings.has_passed_somewhere |=
                    tag.get("successes") != "0" && tag.get("skipped") != "true"
            }
            name if name == self.dialect.verdict.0 => {
                // Older releases of doctest give only the count.
                let said = tag.get(self.dialect.verdict.1);
                current.has_succeeded = Some(
                    said == "true"
                        || (said.is_empty()
                            && tag.get("failures") == "0"
                            && current.findings.problems.is_empty()),
                );
            }
            name if WITH_TEXT.contains(&name) => self.text = Some((tag, self.output.fresh())),
            _ => {}
        }
    }

    fn start_test(&mut self, tag: &Tag, events: &mut Vec<Event>) {
        let is_it = |test: &Identity| {
            test.is_named(tag.get("name"))
                && test
                    .line
                    .as_ref()
                    .is_none_or(|line| line == tag.get("line"))
        };
        let position = self.roll.start(is_it).map(|(position, _)| position);
        let before = self.output.take();
        events.push(Event::Message(UserMessage::Log(before)));
        events.push(Event::Test(
            position.map_or(TestEvent::Progress, TestEvent::Started),
        ));
        self.current = Some(Current {
            position,
            name: tag.get("name").into(),
            findings: Findings {
                must_fail: (self.dialect.must_fail)(tag),
                ..Findings::default()
            },
            ..Current::default()
        });
    }

    fn end(&mut self, name: &str, events: &mut Vec<Event>) {
        let text = self.text.take();
        let Some(current) = &mut self.current else {
            return;
        };
        match (name, text) {
            (TEST, _) if current.nested > 0 => current.nested -= 1,
            _ if current.nested > 0 => {}
            // After a fatal signal the framework closes the test, and then dies.
            (TEST, _) if current.has_succeeded.is_some() && current.death.is_none() => {
                self.finish_test(events)
            }
            ("Catch" | "Catch2TestRun" | "doctest", _) => current.take_end_of_document(),
            ("Section" | "SubCase", _) => {
                current.sections.pop();
            }
            ("Expression" | "Message", _) => {
                if let Some(said) = current.end_assertion() {
                    self.output.push(said.as_bytes());
                }
            }
            (_, Some((tag, mut text))) => {
                let raw = text.take();
                let text = quick_xml::escape::unescape(raw.trim()).unwrap_or(raw.trim().into());
                match tag.name {
                    "StdOut" | "StdErr" if self.is_captured_text_printed => {}
                    "StdOut" | "StdErr" | "Warning" => {
                        self.output.push(format!("{text}\n").as_bytes())
                    }
                    _ => current.take_text(&tag, text.into()),
                }
            }
            _ => {}
        }
    }

    fn finish_test(&mut self, events: &mut Vec<Event>) {
        let Some(current) = self.current.take() else {
            return;
        };
        let has_succeeded = current.has_succeeded == Some(true);
        let report = current.findings.into_report(has_succeeded);
        let output = self.output.take();
        events.push(
            self.roll
                .finish(current.position, current.name, report, output),
        );
    }
}

impl Decoder for Follower {
    fn output(&mut self, bytes: &[u8], events: &mut Vec<Event>) {
        self.console.shown.clear();
        for piece in self.scanner.push(bytes) {
            self.console.take(&piece);
            match piece {
                Piece::Text(bytes) => self.take_text(&bytes),
                Piece::Markup(_) => {}
                Piece::Start(tag) => {
                    self.meet_tag();
                    self.start(tag, events);
                }
                Piece::End(name) => {
                    self.meet_tag();
                    self.end(name, events);
                }
            }
        }
    }

    fn for_console(&mut self, _bytes: Vec<u8>) -> Vec<u8> {
        std::mem::take(&mut self.console.shown)
    }

    fn exited(&mut self, termination: &Termination, events: &mut Vec<Event>) -> bool {
        if let Some(has_own_reporter) = &self.has_own_reporter
            && !self.has_seen_tag
            && !matches!(termination, Termination::NotStarted(_))
        {
            has_own_reporter.set(true);
            events.push(Event::Ended(RequestEnd::Unfollowed {
                termination: termination.clone(),
                output: self.position().output,
            }));
            return false;
        }
        let is_explained = termination.status().is_some_and(|status| {
            status == 0 || (self.roll.any_failed && (self.dialect.is_failing_status)(status))
        });
        let is_ordinary =
            is_explained && self.has_summary && self.roll.has_begun && self.current.is_none();
        if is_ordinary {
            events.push(Event::Message(UserMessage::Log(self.output.take())));
        }
        is_ordinary
    }

    fn has_only_foreign_failures(&self) -> bool {
        self.roll.has_only_foreign_failures()
    }

    fn position(&mut self) -> Position {
        let rest = self.scanner.take_rest();
        self.take_text(&rest);
        let phase = match &self.current {
            Some(_) => Phase::Call,
            None if self.roll.has_begun && (self.has_summary || !self.roll.has_waiting()) => {
                Phase::Exit
            }
            None if self.roll.has_begun => Phase::Teardown,
            None => Phase::StartUp,
        };
        let mut position = Position::new(phase, self.output.take());
        position.report.problems = self
            .current
            .take()
            .map(|current| current.findings.problems)
            .unwrap_or_default();
        position
    }
}
