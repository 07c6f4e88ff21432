//! Turns Catch2's console into events.
//!
//! No reporter here tells of a test's start. So the first test starts with the process, and each
//! other one with the verdict before it. Whatever contradicts that has the XML read instead.

use std::cell::Cell;
use std::collections::HashSet;
use std::rc::Rc;

use shardwatch_reports::record::Phase;
use shardwatch_watchdog::{Capture, Spec, Termination};

use super::attempt::Attempt;
use super::blocks::{Block, Blocks};
use super::lines::{Lines, Mark, Verdict};
use crate::api::{Event, Position, RequestEnd, TestEvent, UserMessage};
use crate::model::{Report, Status};
use crate::support::batch::{Decoder, Launch};
use crate::support::test_cases::{Identity, Roll};

/// What a process is told to run, and to print.
pub(crate) struct Told {
    /// In the order in which they will run, each with its position in the request.
    pub tests: Vec<(usize, Identity)>,
    /// The positions of those that must fail.
    pub must_fail: HashSet<usize>,
    /// The line itself has asked for durations of so many seconds or more.
    pub shortest_duration: Option<f64>,
}

/// If the process cannot be followed, `needs_xml` is set and the request is made again.
pub(crate) fn launch(spec: Spec, told: Told, output: Capture, needs_xml: Rc<Cell<bool>>) -> Launch {
    let mut follower = Follower {
        lines: Lines::new(told.shortest_duration),
        blocks: Blocks::new(output),
        roll: Roll::new(told.tests, false),
        must_fail: told.must_fail,
        current: None,
        attempt: Attempt::default(),
        has_run_start: false,
        has_verdict: false,
        has_totals: false,
        has_lost_track: false,
        needs_xml,
    };
    let events = vec![follower.start_next()];
    Launch {
        events,
        ..Launch::new(spec, follower)
    }
}

struct Follower {
    lines: Lines,
    blocks: Blocks,
    roll: Roll,
    must_fail: HashSet<usize>,
    /// The running test's position and name. After the last, a `main` may run them all again.
    current: Option<(usize, String)>,
    attempt: Attempt,
    has_run_start: bool,
    has_verdict: bool,
    /// Nothing has run since the reporter has summed up.
    has_totals: bool,
    has_lost_track: bool,
    needs_xml: Rc<Cell<bool>>,
}

impl Follower {
    fn start_next(&mut self) -> Event {
        let next = self.roll.start(|_| true);
        self.current = next.map(|(position, test)| (position, test.name.trim().into()));
        Event::Test(match self.current {
            Some((position, _)) => TestEvent::Started(position),
            None => TestEvent::Progress,
        })
    }

    fn is_current(&self, name: &str) -> bool {
        let current = self.current.as_ref();
        current.is_some_and(|(_, current)| current == name)
    }

    fn take_block(&mut self, block: Block, events: &mut Vec<Event>) {
        match block {
            Block::RunStart => {
                self.has_totals = false;
                // A test may itself start a Catch2 program.
                let is_first = !std::mem::replace(&mut self.has_run_start, true);
                if is_first || self.current.is_none() {
                    events.push(Event::Message(UserMessage::Log(self.blocks.take_output())));
                    events.push(Event::Test(TestEvent::Progress));
                }
            }
            Block::Assertion(assertion) => self.attempt.take(&assertion, &self.blocks.sections),
            Block::Totals => {
                self.has_totals = true;
                self.attempt.is_dying = false;
            }
        }
    }

    fn take_section_end(&mut self, name: &str, events: &mut Vec<Event>) {
        self.has_totals = false;
        if self.is_current(name) {
            return self.attempt.end_run();
        }
        let is_next = self.roll.next().is_some_and(|next| next.name == name);
        // So it is where a `main` has sent standard error, and with it the verdicts, elsewhere.
        if is_next && self.attempt.has_run() {
            return self.lose_track(RequestEnd::StartOver, events);
        }
        self.attempt.end_inner_section();
    }

    fn take_verdict(&mut self, verdict: Verdict, name: String, events: &mut Vec<Event>) {
        self.has_verdict = true;
        self.has_totals = false;
        // After a fatal signal, Catch2 fails the test and then dies. If that was in a forked child,
        // the parent has yet to give its own verdict.
        if self.attempt.is_dying {
            return;
        }
        let attempt = std::mem::take(&mut self.attempt);
        let position = self.current.as_ref().map(|(position, _)| *position);
        if position.is_some() && !self.is_current(&name) {
            return self.lose_track(RequestEnd::StartOver, events);
        }
        let report = if attempt.has_run() || position.is_none() {
            let must_fail = position.is_some_and(|position| self.must_fail.contains(&position));
            attempt.into_report(verdict, must_fail)
        } else if verdict == Verdict::Skip && self.roll.any_failed {
            Report::with_status(Status::NotRun, "Catch2 stopped after an earlier failure")
        } else {
            return self.lose_track(RequestEnd::StartOver, events);
        };
        let output = self.blocks.take_output();
        events.push(self.roll.finish(position, name, report, output));
        events.push(self.start_next());
    }

    fn lose_track(&mut self, end: RequestEnd, events: &mut Vec<Event>) {
        self.has_lost_track = true;
        self.needs_xml.set(true);
        events.push(Event::Ended(end));
    }
}

impl Decoder for Follower {
    fn output(&mut self, bytes: &[u8], events: &mut Vec<Event>) {
        self.lines.shown.clear();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let test = self.current.as_ref().map(|(_, name)| name.as_str());
            let Some(line) = self.lines.push(piece, test) else {
                continue;
            };
            if self.has_lost_track {
                continue;
            }
            if let Some(block) = self.blocks.push(line.text) {
                self.take_block(block, events);
            }
            match line.mark {
                Some(Mark::SectionEnd(name)) => self.take_section_end(&name, events),
                Some(Mark::Verdict(verdict, name)) => self.take_verdict(verdict, name, events),
                None => {}
            }
        }
    }

    fn for_console(&mut self, _bytes: Vec<u8>) -> Vec<u8> {
        std::mem::take(&mut self.lines.shown)
    }

    fn exited(&mut self, termination: &Termination, events: &mut Vec<Event>) -> bool {
        let has_said_nothing = !self.has_run_start && !self.has_verdict;
        let lacks_verdict = self.has_totals && self.attempt.awaits_verdict();
        if (has_said_nothing || lacks_verdict) && !self.has_lost_track {
            let end = RequestEnd::Unfollowed {
                termination: termination.clone(),
                output: self.position().output,
            };
            self.lose_track(end, events);
            return false;
        }
        // In older releases, the status is the number of failures.
        let status = termination.status();
        let is_explained = status.is_some_and(|status| status == 0 || self.roll.any_failed);
        let is_ordinary = is_explained && self.has_totals && self.current.is_none();
        if is_ordinary {
            events.push(Event::Message(UserMessage::Log(self.position().output)));
        }
        is_ordinary
    }

    fn position(&mut self) -> Position {
        self.blocks.push(self.lines.take_unfinished());
        let phase = match self.current {
            None if self.has_totals => Phase::Exit,
            _ => Phase::Call,
        };
        let mut position = Position::new(phase, self.blocks.take_output());
        position.report.problems = std::mem::take(&mut self.attempt).into_problems();
        position
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::cuts::{Recording, events_however_it_is_cut, results, tests_named};

    #[test]
    fn a_run_can_be_cut_anywhere() {
        let recording = Recording {
            output: include_str!("../../../../tests/recorded/catch2-console.txt"),
            messages: "",
            exit_status: 42,
        };
        let names = [
            "adds, with [odd] <a>",
            "throws",
            "skips",
            "partly",
            "known",
            "mended",
        ];
        let events = events_however_it_is_cut(&recording, |setting| {
            let told = Told {
                tests: tests_named(&names),
                must_fail: HashSet::from([4, 5]),
                shortest_duration: None,
            };
            let spec = setting.spec(["tests"], &setting.scratch);
            launch(spec, told, setting.capture(), Rc::default()).decoder
        });
        let (statuses, outputs) = results(&events);
        assert_eq!(
            statuses,
            [
                Status::Failed,
                Status::Failed,
                Status::Skipped,
                Status::Passed,
                Status::Xfailed,
                Status::StrictXpassed
            ]
        );
        assert!(outputs[0].starts_with("c out: 12\n"), "{outputs:?}");
        assert_eq!(outputs[1].trim(), "");
        assert_eq!(outputs[5].trim(), "took 0.5 s: mended");
        assert!(matches!(
            events.last(),
            Some(Event::Ended(RequestEnd::Exited { .. }))
        ));
    }
}
