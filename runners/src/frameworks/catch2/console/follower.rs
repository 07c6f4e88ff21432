//! Turns Catch2's console into events.
//!
//! No reporter here tells of a test's start. So the first test is taken to start with the process,
//! and each other one with the verdict before it. A result goes by the name in its verdict alone.
//! A test whose verdict cannot be read, as when a thread has printed into it, is asked for again.

use std::cell::Cell;
use std::collections::VecDeque;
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
    /// In the order of their listing, each with its position in the request.
    pub tests: Vec<(usize, Identity)>,
    /// The line itself has asked for durations of so many seconds or more.
    pub shortest_duration: Option<f64>,
}

/// `needs_xml` is set if the process has an order of its own, or gives no result at all.
pub(crate) fn launch(spec: Spec, told: Told, output: Capture, needs_xml: Rc<Cell<bool>>) -> Launch {
    let follower = Follower {
        lines: Lines::new(told.shortest_duration),
        blocks: Blocks::new(output),
        expected: told.tests.iter().cloned().collect(),
        roll: Roll::new(told.tests, false),
        attempt: Attempt::default(),
        stage: Stage::Silent,
        is_guessing: false,
        has_unread_failure: false,
        needs_xml,
    };
    Launch {
        events: vec![follower.next_start()],
        ..Launch::new(spec, follower)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// An early release of Catch2 3 shows nothing until a test fails or a section ends.
    Silent,
    Running,
    AfterVerdict,
    /// A `main` may still run all the tests again.
    SummedUp,
}

struct Follower {
    lines: Lines,
    blocks: Blocks,
    /// The tests that have yet to end. The first is taken to be running.
    expected: VecDeque<(usize, Identity)>,
    /// Those that have no result yet.
    roll: Roll,
    attempt: Attempt,
    stage: Stage,
    /// Something has been missing or out of order, so another test may be the running one.
    is_guessing: bool,
    /// A test whose verdict could not be read has had a failure.
    has_unread_failure: bool,
    needs_xml: Rc<Cell<bool>>,
}

impl Follower {
    fn next_start(&self) -> Event {
        Event::Test(match self.expected.front() {
            Some((position, _)) => TestEvent::Started(*position),
            None => TestEvent::Progress,
        })
    }

    /// Whether the test that is so many after the running one has this `name`.
    fn expects(&self, distance: usize, name: &str) -> bool {
        let test = self.expected.get(distance);
        test.is_some_and(|(_, test)| test.is_named(name))
    }

    fn take_block(&mut self, block: Block, events: &mut Vec<Event>) {
        match block {
            // A test may itself start a Catch2 program.
            Block::RunStart if self.stage == Stage::Silent || self.expected.is_empty() => {
                self.stage = Stage::Running;
                events.push(Event::Message(UserMessage::Log(self.blocks.take_output())));
                events.push(Event::Test(TestEvent::Progress));
            }
            Block::RunStart => {}
            Block::Assertion(assertion) => self.attempt.take(&assertion, &self.blocks.sections),
            Block::FatalSignal => self.attempt.take_fatal_signal(),
            Block::Totals => {
                self.stage = Stage::SummedUp;
                self.attempt.is_dying = false;
            }
        }
    }

    fn take_section_end(&mut self, name: &str, events: &mut Vec<Event>) {
        if !self.expected.is_empty() {
            self.stage = Stage::Running;
        }
        // So it is where a `main` has sent standard error, and with it the verdicts, elsewhere.
        if self.attempt.has_run && !self.expects(0, name) && self.expects(1, name) {
            self.pass_over(events);
        }
        if self.expects(0, name) {
            self.attempt.end_run();
        } else {
            self.attempt.end_inner_section();
        }
    }

    fn take_verdict(&mut self, verdict: Option<Verdict>, name: String, events: &mut Vec<Event>) {
        self.stage = Stage::AfterVerdict;
        self.correct_order(&name, events);
        // After a fatal signal, Catch2 fails the test and then dies. If that was in a forked child,
        // the parent has yet to give its own verdict.
        if self.attempt.is_dying {
            return;
        }
        let Some(verdict) = verdict else {
            return self.pass_over(events);
        };
        let test = self.roll.start(|test| test.is_named(&name));
        let position = test.as_ref().map(|(position, _)| *position);
        match position {
            Some(position) => drop(self.expected.pop_front_if(|(next, _)| *next == position)),
            // Only its totals tell where a further run of the tests ends.
            None if !self.roll.has_waiting() => self.stage = Stage::Running,
            None => return self.pass_over(events),
        }
        let attempt = std::mem::take(&mut self.attempt);
        let report = if verdict == Verdict::Skip && self.roll.any_failed && attempt.is_untried() {
            Report::with_status(Status::NotRun, "Catch2 stopped after an earlier failure")
        } else {
            self.is_guessing |= position.is_some() && !attempt.has_run;
            let must_fail = test.is_some_and(|(_, test)| test.must_fail);
            attempt.into_report(verdict, must_fail)
        };
        let output = self.blocks.take_output();
        events.push(self.roll.finish(position, name, report, output));
        events.push(self.next_start());
    }

    /// The test with this `name` turns out to be the running one.
    fn correct_order(&mut self, name: &str, events: &mut Vec<Event>) {
        let distance = self
            .expected
            .iter()
            .position(|(_, test)| test.is_named(name));
        if let Some(distance @ 1..) = distance
            && let Some(test) = self.expected.remove(distance)
        {
            self.expected.push_front(test);
            self.is_guessing = true;
            self.needs_xml.set(true);
            events.push(self.next_start());
        }
    }

    /// The running test has ended with no verdict that we can read.
    fn pass_over(&mut self, events: &mut Vec<Event>) {
        self.is_guessing = true;
        let attempt = std::mem::take(&mut self.attempt);
        self.has_unread_failure |= !attempt.into_problems().is_empty();
        self.expected.pop_front();
        events.push(Event::Message(UserMessage::Log(self.blocks.take_output())));
        events.push(self.next_start());
    }

    /// Whether the process has got past its tests.
    fn is_through(&self) -> bool {
        match self.stage {
            _ if self.attempt.has_met_fatal_signal => false,
            Stage::Silent | Stage::Running => false,
            Stage::AfterVerdict => self.expected.is_empty(),
            Stage::SummedUp => true,
        }
    }
}

impl Decoder for Follower {
    fn output(&mut self, bytes: &[u8], events: &mut Vec<Event>) {
        self.lines.shown.clear();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let test = self.expected.front().map(|(_, test)| test.name.trim());
            let Some(line) = self.lines.push(piece, test) else {
                continue;
            };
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
        if self.stage != Stage::Silent && !self.is_through() {
            return false;
        }
        // In older releases, the status is the number of failures.
        let status = termination.status();
        let is_explained = status.is_some_and(|status| status == 0 || self.roll.any_failed);
        let lacks_results = self.roll.has_waiting();
        if !self.roll.has_begun || (lacks_results && (self.has_unread_failure || !is_explained)) {
            self.needs_xml.update(|needs| needs || !self.roll.has_begun);
            // If the other tests pass when they run again, this end is still the unit's failure.
            events.push(Event::Ended(RequestEnd::Unfollowed {
                termination: termination.clone(),
                output: self.position().output,
            }));
            return false;
        }
        if is_explained {
            events.push(Event::Message(UserMessage::Log(self.position().output)));
        }
        is_explained
    }

    fn position(&mut self) -> Position {
        self.blocks.push(self.lines.take_unfinished());
        let phase = if self.is_through() {
            Phase::Exit
        } else {
            Phase::Call
        };
        let mut position = Position::new(phase, self.blocks.take_output());
        position.is_a_guess = self.is_guessing && self.roll.has_waiting();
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
            let mut tests = tests_named(&names);
            for (_, test) in &mut tests[4..] {
                test.must_fail = true;
            }
            let told = Told {
                tests,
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
