//! The GoogleTest runner: each executable is a unit, followed through the lines that it prints.

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::LazyLock;

use anyhow::{Result, bail};
use regex::bytes::Regex;
use shardwatch_reports::record::Phase;

use super::listing::{self, Refusal};
use super::{Decoder, Event, Events, Launch, Need, Position, Problem, Report, Request, Runner, Seat, Status};
use crate::config::Lane;
use crate::watchdog::{Capture, Channel, CommandLine, Exit};

/// Flags that would change the lines we follow, or run a test other than once. They come last, and so win.
const FORCED: [&str; 5] =
    ["--gtest_color=no", "--gtest_brief=0", "--gtest_repeat=1", "--gtest_print_time=1", "--gtest_fail_fast=0"];
const FAILURE: &str = ": Failure";
/// A line is looked at when it ends, or when it is this long.
const LONGEST_LINE: usize = 1 << 20;

pub(super) struct Gtest {
    /// A wrapper such as `compute-sanitizer`, with or without `{file}`.
    wrapper: Vec<String>,
    arguments: Vec<String>,
    root: PathBuf,
}

impl Gtest {
    pub(super) fn new(lane: &Lane, arguments: &[String]) -> Self {
        let mut wrapper = lane.command.clone();
        if !wrapper.iter().any(|word| word.contains("{file}")) {
            wrapper.push("{file}".into());
        }
        Self { wrapper, arguments: arguments.to_vec(), root: lane.root.clone() }
    }

    fn command(&self, unit: &str, seat: &Seat<'_>) -> CommandLine {
        let words = self.wrapper.iter().map(|word| word.replace("{file}", &format!("./{unit}")));
        seat.command(words, &self.root).args(&self.arguments).args(FORCED)
    }
}

impl Runner for Gtest {
    fn launch(&self, request: &Request<'_>, seat: &Seat<'_>) -> Result<Launch> {
        let (unit, tests, needs) = match request {
            Request::Collect { unit, .. } => {
                let command = self.command(unit, seat).args(["--gtest_list_tests"]);
                let is_filtered = command.words.iter().any(|word| word.starts_with("--gtest_filter"))
                    || command.lookup("GTEST_FILTER").is_some();
                // Silence may be a filter that matches nothing. Otherwise it is a program that gave up before GoogleTest began.
                let strictly =
                    |text: &str| if text.trim().is_empty() { Err(Refusal::NotAListing) } else { parse_listing(text) };
                return Ok(listing::launch(command, if is_filtered { parse_listing } else { strictly }));
            }
            Request::Run { unit, tests, needs, .. } => (unit, tests, needs),
            _ => bail!("a GoogleTest process serves one request"),
        };
        let command = self.command(unit, seat);
        let runs_disabled = command
            .words
            .iter()
            .any(|word| matches!(word.strip_prefix("--gtest_also_run_disabled_tests"), Some("" | "=1" | "=true")))
            || command.lookup("GTEST_ALSO_RUN_DISABLED_TESTS").is_some_and(|value| value != "0");
        let (mut events, mut waiting) = (Events::new(), HashMap::new());
        for (index, name) in tests.iter().enumerate().filter_map(|(index, test)| Some((index, test.name.clone()?))) {
            let need = suite_need(unit, &name).what;
            let report = if !runs_disabled && name.split(['.', '/']).any(|part| part.starts_with("DISABLED_")) {
                Report::with_status(Status::Skipped, "disabled")
            } else if needs.banned.contains(&need) {
                Report::with_status(Status::NotRun, need)
            } else {
                waiting.insert(name, index);
                continue;
            };
            events.push_back(Event::Finished { test: Some(index), report, output: String::new() });
        }
        // One argument cannot hold every name.
        let folder = seat.folder()?;
        let (flags, names) = (folder.path().join("flags"), waiting.keys().map(|name| &**name).collect::<Vec<_>>());
        std::fs::write(
            &flags,
            format!("--gtest_filter={}\n", if names.is_empty() { "-*".into() } else { names.join(":") }),
        )?;
        let command = command.args([format!("--gtest_flagfile={}", flags.display())]);
        let decoder = Follower {
            unit: (*unit).into(),
            waiting,
            current: None,
            line: Vec::new(),
            output: seat.capture(),
            broken_set_up: None,
            any_failed: false,
            _folder: folder,
        };
        Ok(Launch { command, channel: Channel::None, decoder: Box::new(decoder), events })
    }
}

fn parse_listing(text: &str) -> Result<Vec<String>, Refusal> {
    if text.contains("This program contains tests written using Google Test") {
        return Err(Refusal::BadArguments(
            "GoogleTest does not know one of the --gtest_ flags that were passed".into(),
        ));
    }
    let (mut suite, mut tests) = (None, Vec::new());
    for line in text.lines().map(|line| line.split("  # ").next().unwrap_or(line)) {
        match (line.strip_prefix("  "), suite) {
            (Some(name), Some(suite)) if !name.is_empty() && !name.contains(' ') => {
                tests.push(format!("{suite}{name}"))
            }
            (None, _) if line.ends_with('.') && !line.contains(' ') => suite = Some(line),
            _ => {}
        }
    }
    // Any program can print nothing of interest and exit 0, and it must not pass for an empty suite.
    let said_more = text.lines().any(|line| !line.trim().is_empty() && !line.starts_with("Running main() from"));
    if tests.is_empty() && said_more { Err(Refusal::NotAListing) } else { Ok(tests) }
}

fn suite_need(unit: &str, name: &str) -> Need {
    Need { what: format!("the set-up of {unit}::{}", name.split('.').next().unwrap_or(name)), wide: false }
}

struct Follower {
    unit: String,
    waiting: HashMap<Rc<str>, usize>,
    current: Option<Current>,
    line: Vec<u8>,
    output: Capture,
    /// Why the current suite's set-up failed, after which GoogleTest calls its tests skipped.
    broken_set_up: Option<String>,
    any_failed: bool,
    _folder: tempfile::TempDir,
}

struct Current {
    name: Rc<str>,
    index: usize,
    /// Until its `RUN` line, it stands in for its suite's set-up.
    running: bool,
    /// A test can print what looks like its result, so only the last one before the next test counts.
    status: Option<Status>,
}

static MARK: LazyLock<Regex> = LazyLock::new(|| {
    let marks = r"\[(?<mark> RUN      |       OK |  FAILED  |  SKIPPED |----------)\] (?<rest>(?-u:.)*)";
    Regex::new(marks).expect("a fixed pattern")
});

impl Follower {
    fn read_line(&mut self, line: &[u8], events: &mut Events) {
        let Some(found) = MARK.captures(line) else { return self.output.push(line) };
        let (before, rest) = (&line[..found.get_match().start()], String::from_utf8_lossy(&found["rest"]));
        let (mark, name) = (found["mark"].trim_ascii(), rest.split([' ', ',']).next().unwrap_or_default().trim());
        let between_tests = self.current.as_ref().is_none_or(|current| !current.running || current.status.is_some());
        match (mark, &mut self.current) {
            (b"RUN", Some(current))
                if !current.running && (*current.name == *name || self.waiting.contains_key(name)) =>
            {
                if let Some((name, index)) = self.waiting.remove_entry(name) {
                    self.waiting.insert(
                        std::mem::replace(&mut current.name, name),
                        std::mem::replace(&mut current.index, index),
                    );
                    events.push_back(Event::Started(index));
                }
                current.running = true;
                let output = self.output.take();
                self.broken_set_up = Some(after(&output, FAILURE)).filter(|_| output.contains(FAILURE));
                self.output.push(output.as_bytes());
            }
            (b"RUN", _) if between_tests && self.waiting.contains_key(name) => self.start(name, true, events),
            (b"OK" | b"FAILED" | b"SKIPPED", Some(current)) if *current.name == *name && current.running => {
                current.status = Some(match mark {
                    b"OK" => Status::Passed,
                    b"SKIPPED" => Status::Skipped,
                    _ => Status::Failed,
                });
                self.output.push(before);
            }
            (b"----------", _) if between_tests => {
                self.finish(events);
                let opened = rest.split_once(" from ").filter(|_| !rest.trim_end().ends_with(" total)"));
                let suite = opened.map(|(_, suite)| format!("{}.", suite.split(',').next().unwrap_or(suite).trim()));
                let members =
                    self.waiting.iter().filter(|(name, _)| suite.as_ref().is_some_and(|suite| name.starts_with(suite)));
                if let Some(first) = members.min_by_key(|(_, index)| **index).map(|(name, _)| name.clone()) {
                    self.start(&first, false, events);
                }
            }
            _ => self.output.push(line),
        }
    }

    fn start(&mut self, name: &str, running: bool, events: &mut Events) {
        self.finish(events);
        if let Some((name, index)) = self.waiting.remove_entry(name) {
            self.current = Some(Current { name, index, running, status: None });
            events.extend([Event::Log(self.output.take()), Event::Started(index)]);
        }
    }

    fn finish(&mut self, events: &mut Events) {
        let Some(Current { name, index, status: Some(status), .. }) =
            self.current.take_if(|current| current.status.is_some())
        else {
            return;
        };
        let output = self.output.take();
        let report = match (status, &self.broken_set_up) {
            (_, Some(why)) => Report::failed(Problem::new(Phase::SetUp, why)),
            (Status::Failed, _) => Report::failed(Problem::new(Phase::Call, after(&output, FAILURE))),
            _ => Report::with_status(status, after(&output, ": Skipped")),
        };
        events.push_back(Event::Met(vec![suite_need(&self.unit, &name).what]));
        self.any_failed |= report.status == Status::Failed;
        events.push_back(Event::Finished { test: Some(index), report, output });
    }
}

/// The message below the first line that ends in `heading`.
fn after(output: &str, heading: &str) -> String {
    let lines = output.lines().skip_while(|line| !line.ends_with(heading)).skip(1);
    lines
        .take_while(|line| !line.trim().is_empty() && !line.ends_with(heading))
        .take(8)
        .map(str::trim)
        .collect::<Vec<_>>()
        .join(" ")
}

impl Decoder for Follower {
    fn feed(&mut self, output: &[u8], _messages: &[u8], events: &mut Events) -> Result<(), String> {
        for piece in output.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.line);
                self.read_line(&line, events);
            } else if self.line.len() > LONGEST_LINE {
                self.output.push(self.line.drain(..LONGEST_LINE / 2).as_slice());
            }
        }
        Ok(())
    }

    fn exited(&mut self, exit: &Exit, events: &mut Events) {
        if self.current.is_none()
            && self.waiting.is_empty()
            && (*exit == Exit::Code(0) || (*exit == Exit::Code(1) && self.any_failed))
        {
            events.push_back(Event::Done { last: true });
        }
    }

    fn position(&mut self) -> Position {
        self.output.push(&std::mem::take(&mut self.line));
        let phase = match &self.current {
            Some(Current { running: false, .. }) => Phase::SetUp,
            Some(Current { status: None, .. }) => Phase::Call,
            Some(_) => Phase::Teardown,
            None if self.waiting.is_empty() => Phase::Exit,
            None => Phase::StartUp,
        };
        let mut position = Position::new(phase, self.output.take());
        if let Some(current) = self.current.as_ref().filter(|current| !current.running) {
            position.needs.push(suite_need(&self.unit, &current.name));
        }
        position
    }
}
