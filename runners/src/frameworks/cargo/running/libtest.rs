//! Follows a libtest executable.
//!
//! Tests run one at a time in the order of the listing, uncaptured so that a crash loses no output.
//! Results come through `--logfile`, since a test can print anything, and one that starts its own
//! executable again prints just what a result looks like. The printed `test NAME ... ` headings
//! serve only to tell whose output is whose.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

use anyhow::Result;
use memchr::memmem;
use shardwatch_reports::record::Phase;
use shardwatch_reports::text;
use shardwatch_watchdog::{Capture, Channel, Lines, Spec, Termination};

use crate::api::{
    Event, Position, ProcessFolder, RequestEnd, TestEvent, UserMessage, WorkerSetting,
};
use crate::frameworks::cargo::reading::options::LIBTEST;
use crate::model::{Report, Status, TestName, UnitId};
use crate::output::tracebacks;
use crate::support::batch::{Decoder, Launch, RunArguments};
use crate::support::listing::{self, Refusal};

/// What libtest exits with if a test has failed.
const TESTS_FAILED: i32 = 101;
/// The name of the pipe that libtest writes its results to.
const RESULTS: &str = "results";
/// The flags that still matter once tests are chosen by name.
const KEPT_FLAGS: [&str; 2] = ["--ignored", "--include-ignored"];

pub(crate) fn kept_flags(arguments: &[String]) -> impl Iterator<Item = &String> {
    arguments
        .iter()
        .filter(|word| KEPT_FLAGS.contains(&word.as_str()))
}

/// The `arguments` that choose tests.
fn filters(arguments: &[String]) -> Vec<&String> {
    let mut words = arguments.iter();
    let mut filters = Vec::new();
    while let Some(word) = words.next() {
        // Order and presentation are ours to choose.
        match LIBTEST
            .harmless
            .iter()
            .find(|(flag, _)| word.split('=').next() == Some(flag))
        {
            Some((_, true)) if !word.contains('=') => {
                words.next();
            }
            Some(_) => {}
            None => filters.push(word),
        }
    }
    filters
}

/// A process that lists the tests that `arguments` choose and that `is_wanted`.
pub(crate) fn list(
    command: Spec,
    arguments: &[String],
    is_wanted: impl Fn(&str) -> bool + 'static,
) -> Launch {
    listing::launch(
        command
            .args(["--list", "--format", "terse"])
            .args(filters(arguments)),
        move |text| {
            let is_about_flags = |line: &&str| {
                line.starts_with("error: ")
                    && ["ption", "flag", "argument"]
                        .iter()
                        .any(|word| line.contains(word))
            };
            if let Some(complaint) = text.lines().find(is_about_flags) {
                return Err(Refusal::BadArguments(format!(
                    "the test executable rejects its arguments: {complaint}"
                )));
            }
            let names = text.lines().filter_map(|line| {
                line.strip_suffix(": test")
                    .or(line.strip_suffix(": benchmark"))
                    .or(line.strip_suffix(": bench"))
            });
            // A harness that does not know --list has run its tests instead.
            if names.clone().next().is_none() && text.contains("test result: ") {
                return Err(Refusal::NotAListing);
            }
            Ok(names
                .filter(|name| is_wanted(name))
                .map(Into::into)
                .collect())
        },
    )
}

/// A process that runs the batch's tests. If it writes no results, `lacks_log` is set and the
/// request is made again.
pub(crate) fn run(
    command: Spec,
    arguments: &[String],
    batch: &RunArguments<'_>,
    setting: &WorkerSetting,
    lacks_log: Rc<Cell<bool>>,
) -> Result<Launch> {
    let folder = setting.folder()?;
    let log = folder.file(RESULTS);
    let names = batch.names_for_one_process();
    let names: Vec<_> = names.map(|(_, name)| name.clone()).collect();
    let command = command.args([
        "--test-threads=1",
        "--nocapture",
        "--color=never",
        "--logfile",
        log.as_str(),
    ]);
    let command = if batch.is_whole_unit {
        command.args(filters(arguments))
    } else {
        command
            .args(["--exact"])
            .args(kept_flags(arguments))
            .args(names.iter().map(|name| &**name))
    };
    let decoder = Follower {
        unit: batch.unit.clone(),
        outside: String::new(),
        names,
        finished: 0,
        headings: 0,
        started: false,
        unread: Vec::new(),
        closed: VecDeque::new(),
        open: setting.capture(),
        lines: Lines::default(),
        entry: String::new(),
        any_failed: false,
        lacks_log,
        was_overdue: false,
        _folder: folder,
    };
    Ok(Launch::new(command.channel(Channel::Named(log)), decoder))
}

struct Follower {
    unit: UnitId,
    names: Vec<TestName>,
    /// How many tests have a result, and how many headings have been seen.
    finished: usize,
    headings: usize,
    started: bool,
    /// Output that may be the start of the next heading.
    unread: Vec<u8>,
    /// The output of tests whose successor has started and whose result has not been read.
    closed: VecDeque<String>,
    /// What was printed before the first test and after libtest's summary.
    outside: String,
    open: Capture,
    lines: Lines,
    /// A result so far: its message can span lines.
    entry: String,
    any_failed: bool,
    lacks_log: Rc<Cell<bool>>,
    /// At the last look around, a second test had started with no result for the first.
    was_overdue: bool,
    /// Holds the pipe for the results.
    _folder: ProcessFolder,
}

impl Follower {
    fn split_output(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
        let mut read = 0;
        let withheld = loop {
            let Some(name) = self.names.get(self.headings) else {
                break 0;
            };
            let headings = [" ... ", " - should panic ... "].map(|end| format!("test {name}{end}"));
            let start = format!("test {name} ");
            let rest = &self.unread[read..];
            let whole = |at| {
                headings
                    .iter()
                    .find(|heading| rest[at..].starts_with(heading.as_bytes()))
                    .map(|heading| (at, heading.len()))
            };
            let Some((at, length)) = memmem::find_iter(rest, &start).find_map(whole) else {
                break headings[1].len();
            };
            self.open.push(&rest[..at]);
            let output = self.open.take();
            if self.headings > self.finished {
                self.closed.push_back(output);
            } else if self.headings == 0 {
                self.outside = output;
            }
            read = read + at + length;
            self.headings += 1;
        };
        let safe = self.unread.len().saturating_sub(withheld).max(read);
        self.open.push(&self.unread[read..safe]);
        self.unread.drain(..safe);
    }

    /// The output of the first test that has no result.
    fn take_output(&mut self) -> String {
        self.closed.pop_front().unwrap_or_else(|| {
            // The next heading starts a line, so only an unfinished last line can be part of it.
            let whole_lines = memchr::memrchr(b'\n', &self.unread).map_or(0, |at| at + 1);
            let end = if self.unread[whole_lines..].starts_with(b"test ") {
                whole_lines
            } else {
                self.unread.len()
            };
            self.open.push(self.unread.drain(..end).as_slice());
            self.open.take()
        })
    }

    fn start(&mut self, events: &mut Vec<Event>) {
        if !std::mem::replace(&mut self.started, true) {
            events.push(Event::Test(TestEvent::Started(self.finished)));
        }
    }

    fn read_result(&mut self, line: &str, events: &mut Vec<Event>) {
        let Some(name) = self.names.get(self.finished) else {
            return;
        };
        // A forked test that returns into libtest writes a second result for itself.
        let is_echo = self.entry.is_empty()
            && self.finished > 0
            && line.ends_with(&format!(" {}", self.names[self.finished - 1]));
        if !is_echo {
            self.entry += line;
        }
        let Some(result) = self
            .entry
            .strip_suffix(&format!(" {name}"))
            .map(str::to_owned)
        else {
            self.entry += if self.entry.is_empty() { "" } else { "\n" };
            return;
        };
        self.entry.clear();
        self.start(events);
        let (word, message) = result.split_once(": ").unwrap_or((&result, ""));
        let output = self.take_output();
        if self.finished + 1 == self.names.len() {
            self.outside += after_summary(&output).unwrap_or_default();
        }
        let output = without_verdict(output);
        let report = match word {
            "ok" => Report::with_status(Status::Passed, ""),
            "ignored" => Report::with_status(
                Status::Skipped,
                if message.is_empty() {
                    "ignored"
                } else {
                    message
                },
            ),
            _ => {
                let returned = || {
                    output
                        .lines()
                        .filter_map(|line| Some(&line[line.find("Error: ")?..]))
                        .next_back()
                        .unwrap_or("failed")
                        .to_owned()
                };
                let mut problem = tracebacks::failure(&output, &self.unit, returned);
                if !message.is_empty() {
                    problem.message = text::single_spaced(message);
                }
                self.any_failed = true;
                Report::failed(problem)
            }
        };
        events.push(Event::finished(Some(self.finished), report, output));
        self.finished += 1;
        self.started = false;
        if self.finished < self.names.len() {
            self.start(events);
        }
    }
}

/// What follows the last line of libtest's summary, if `output` has that.
fn after_summary(output: &str) -> Option<&str> {
    let (_, summary) = output.rsplit_once("\ntest result: ")?;
    Some(summary.split_once('\n').map_or("", |(_, rest)| rest))
}

/// `output` without libtest's line on how many tests it is about to run.
fn without_count(output: &str) -> String {
    let lines = output.split_inclusive('\n');
    let is_count = |line: &str| line.starts_with("running ") && line.contains(" test");
    lines.filter(|line| !is_count(line)).collect()
}

/// Removes what libtest itself printed after a test: its verdict and, after the last test, the
/// summary.
fn without_verdict(mut output: String) -> String {
    let summaries = [
        "\n\nfailures:\n\nfailures:\n",
        "\n\nfailures:\n\n---- ",
        "\n\ntest result: ",
    ];
    let summary = summaries.iter().find_map(|start| {
        output
            .rfind(start)
            .filter(|&at| output[at..].matches("\ntest result: ").count() <= 1)
    });
    let is_verdict = |text: &str| text.ends_with("ok") || text.ends_with("FAILED");
    output.truncate(
        summary
            .filter(|&at| is_verdict(&output[..at]))
            .unwrap_or(output.trim_end_matches('\n').len()),
    );
    let kept = ["ok", "FAILED"]
        .iter()
        .find_map(|word| output.strip_suffix(word))
        .unwrap_or(&output);
    if output.starts_with("ignored") {
        String::new()
    } else {
        kept.to_owned()
    }
}

impl Decoder for Follower {
    fn output(&mut self, bytes: &[u8], events: &mut Vec<Event>) {
        self.split_output(bytes);
        if self.headings > 0 && self.finished == 0 {
            self.start(events);
        }
    }

    fn message(&mut self, bytes: &[u8], events: &mut Vec<Event>) -> Result<(), String> {
        for line in self.lines.push(bytes)? {
            self.read_result(&String::from_utf8_lossy(&line), events);
        }
        Ok(())
    }

    fn look_around(&mut self) -> Vec<Event> {
        let is_overdue = self.finished == 0 && self.headings > 1;
        if !(std::mem::replace(&mut self.was_overdue, is_overdue) && is_overdue) {
            return Vec::new();
        }
        self.lacks_log.set(true);
        vec![Event::Ended(RequestEnd::StartOver)]
    }

    fn exited(&mut self, termination: &Termination, events: &mut Vec<Event>) -> bool {
        if self.finished == 0 {
            let output = self.open.peek() + &String::from_utf8_lossy(&self.unread);
            let complains = self.headings == 0
                && (output.contains("error: ") && termination.code() == Some(TESTS_FAILED));
            if self.headings > 1 || complains || output.contains("\ntest result: ") {
                self.lacks_log.set(true);
                events.push(match complains {
                    true => Event::Ended(RequestEnd::StartOver),
                    false => Event::Ended(RequestEnd::Unfollowed {
                        termination: termination.clone(),
                        output,
                    }),
                });
                return false;
            }
        }
        let is_explained = match termination.code() {
            Some(0) => true,
            Some(TESTS_FAILED) => self.any_failed,
            _ => false,
        };
        let is_ordinary = is_explained && self.finished == self.names.len();
        if is_ordinary {
            self.open.push(&std::mem::take(&mut self.unread));
            let last_output = self.open.take();
            let last_output = after_summary(&last_output).unwrap_or(&last_output);
            events.push(Event::Message(UserMessage::Log(
                without_count(&self.outside) + last_output,
            )));
        }
        is_ordinary
    }

    fn position(&mut self) -> Position {
        let phase = match self.started {
            true => Phase::Call,
            false if self.finished == 0 => Phase::StartUp,
            false => Phase::Exit,
        };
        self.open.push(&std::mem::take(&mut self.unread));
        let output = self
            .closed
            .iter()
            .cloned()
            .chain([self.open.take()])
            .collect();
        Position::new(phase, output)
    }
}
