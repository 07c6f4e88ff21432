//! Follows one process of a harness through the lines that its patterns match.

use std::collections::HashMap;
use std::rc::Rc;

use camino::Utf8PathBuf;
use shardwatch_reports::record::Phase;
use shardwatch_reports::{Outcome, text};
use shardwatch_watchdog::{Capture, Termination};

use super::known::{Known, Unlisted};
use super::lines::{PlainLines, Unmatched};
use super::logs;
use crate::api::{Event, Position, ProcessFolder, RunEvent, TestEvent, UserMessage};
use crate::model::{Report, Status, TestName};
use crate::support::batch::Decoder;

/// After so many exits with no result at all, the pattern must be wrong.
const MOST_MUTE_EXITS: usize = 3;
const OWN_FILES: &str = "own";

pub(super) struct Follower {
    known: Rc<Known>,
    /// The first tests of the request, in its order.
    tests: Vec<TestName>,
    /// By the name that is printed, which several may share.
    positions: HashMap<TestName, Vec<usize>>,
    /// By such a shared name: the results that it has had, with their messages.
    results_of_copies: HashMap<TestName, Vec<(Outcome, String)>>,
    /// By position.
    outcomes: Vec<Option<Outcome>>,
    first_unfinished: usize,
    /// The test that `start` has matched, until its end.
    started: Option<TestName>,
    /// It was asked for no test, and so runs those that the list lacks too.
    is_unfiltered: bool,
    has_given_a_result: bool,
    /// Some result may have set a failing exit status.
    has_had_a_failure: bool,
    lines: PlainLines,
    unmatched: Unmatched,
    /// By position: the last line that named the test while it was due, and gave it no result.
    near_misses: HashMap<usize, String>,
    output: Capture,
    folder: ProcessFolder,
}

impl Follower {
    pub(super) fn new(
        known: Rc<Known>,
        tests: Vec<TestName>,
        is_unfiltered: bool,
        output: Capture,
        folder: ProcessFolder,
    ) -> Self {
        let mut positions: HashMap<TestName, Vec<usize>> = HashMap::new();
        for (position, name) in tests.iter().enumerate() {
            let printed = known.listed.borrow().printed(name).clone();
            positions.entry(printed).or_default().push(position);
        }
        Self {
            known,
            positions,
            results_of_copies: HashMap::new(),
            outcomes: vec![None; tests.len()],
            tests,
            first_unfinished: 0,
            started: None,
            is_unfiltered,
            has_given_a_result: false,
            has_had_a_failure: false,
            lines: PlainLines::default(),
            unmatched: Unmatched::default(),
            near_misses: HashMap::new(),
            output,
            folder,
        }
    }

    /// What `{folder}` stands for, within the process's `folder`.
    pub(super) fn own_files(folder: &ProcessFolder) -> Utf8PathBuf {
        folder.file(OWN_FILES)
    }

    /// With no `start`, the first test that has no result is taken to be running.
    pub(super) fn guess_start(&self, events: &mut Vec<Event>) {
        if self.known.harness.start.is_none() && !self.is_done() {
            events.push(Event::Test(TestEvent::Started(self.first_unfinished)));
        }
    }

    fn is_done(&self) -> bool {
        self.first_unfinished == self.tests.len()
    }

    fn read(&mut self, bytes: &[u8], events: &mut Vec<Event>) {
        let mut lines = std::mem::take(&mut self.lines);
        lines.push(bytes, |piece, line| {
            self.output.push(piece);
            if let Some(line) = line {
                self.take_line(line, events);
            }
        });
        self.lines = lines;
    }

    fn take_line(&mut self, line: &str, events: &mut Vec<Event>) {
        let known = self.known.clone();
        let harness = &known.harness;
        let start = harness
            .start
            .as_ref()
            .and_then(|start| start.captures(line));
        if let Some(name) = start.as_ref().and_then(|start| start.name("name")) {
            known.has_seen_a_start.set(true);
            self.take_start(name.as_str(), events);
        }
        let due = self.running().unwrap_or(self.first_unfinished);
        if start.is_none()
            && self
                .tests
                .get(due)
                .is_some_and(|name| line.contains(&**name))
        {
            self.near_misses
                .insert(due, text::shorten(line, 200).into_owned());
        }
        let Some(end) = harness.end.captures(line) else {
            return self.unmatched.add(line);
        };
        known.mute_exits.set(None);
        let group = |name| end.name(name).map(|found| found.as_str());
        let outcome = harness.results.get(group("result").unwrap_or_default());
        let lacks_its_start = harness.start.is_some() && !known.has_seen_a_start.get();
        if lacks_its_start && outcome.is_some_and(|outcome| outcome.passed()) {
            return events.push(Event::Run(RunEvent::Invalid(format!(
                "`start` matches no line of the harness before `{line}`; {}",
                self.unmatched.in_words("\n  ")
            ))));
        }
        let started = self.started.take();
        let name = match (group("name"), started) {
            (Some(printed), _) => printed.into(),
            (None, Some(started)) => started,
            (None, None) if harness.start.is_some() => return,
            (None, None) => known.listed.borrow().printed(&self.tests[0]).clone(),
        };
        let result = group("result").unwrap_or_default();
        let (outcome, message) = match outcome {
            Some(outcome) => (*outcome, group("message").unwrap_or(line).trim().into()),
            None => (
                Outcome::Error,
                format!("`results` lacks `{result}`: {line}"),
            ),
        };
        self.take_result(name, outcome, message, events);
    }

    /// The test that the next result with this printed name belongs to.
    fn position_of(&self, name: &TestName) -> Option<usize> {
        let listed = self.known.listed.borrow();
        let results = self.results_of_copies.get(name).map_or(0, Vec::len);
        let is_due = |position: &usize| {
            let twins = listed.twins_before.get(&self.tests[*position]);
            self.outcomes[*position].is_none() && twins.is_none_or(|twins| *twins <= results)
        };
        self.positions.get(name)?.iter().copied().find(is_due)
    }

    /// Whether a result that no waiting test accounts for counts. A harness may repeat its results
    /// in a summary, and may run more than it was asked for.
    fn is_news(&self, name: &TestName, outcome: Outcome) -> bool {
        let was_red = |position: &usize| self.outcomes[*position].is_some_and(Outcome::is_red);
        let copies = self.known.listed.borrow().copies.get(name).copied();
        match self.positions.get(name) {
            Some(_)
                if self.results_of_copies.get(name).map(Vec::len) <= copies && copies.is_some() =>
            {
                false
            }
            Some(positions) => outcome.is_red() && !positions.iter().any(was_red),
            None => !self.known.listed.borrow().names.contains(name),
        }
    }

    fn running(&self) -> Option<usize> {
        self.position_of(self.started.as_ref()?)
    }

    fn take_start(&mut self, printed: &str, events: &mut Vec<Event>) {
        if let Some(position) = self.running() {
            self.leave_without_result(position, events);
        }
        self.started = Some(printed.into());
        events.push(Event::Test(match self.running() {
            Some(position) => TestEvent::Started(position),
            None => TestEvent::Progress,
        }));
    }

    fn take_result(
        &mut self,
        name: TestName,
        outcome: Outcome,
        message: String,
        events: &mut Vec<Event>,
    ) {
        self.has_had_a_failure |= !matches!(outcome, Outcome::Pass | Outcome::Skip);
        self.known.take_result(&name, outcome);
        let position = self.position_of(&name);
        if self.known.listed.borrow().copies.contains_key(&name) {
            let results = self.results_of_copies.entry(name.clone()).or_default();
            results.push((outcome, message.clone()));
        }
        let mut output = self.output.take();
        if let Some(position) = position.filter(|_| outcome.is_red()) {
            output.extend(self.logged_of(position));
        }
        let report = Report::with_outcome(outcome, message);
        if let Some(position) = position {
            self.finish(position, outcome);
            events.push(Event::finished(Some(position), report, output));
            self.guess_start(events);
        } else if self.is_news(&name, outcome) {
            events.push(Event::Test(TestEvent::Unlisted {
                name,
                report,
                output,
            }));
        } else {
            events.push(Event::Message(UserMessage::Log(output)));
            events.push(Event::Test(TestEvent::Progress));
        }
    }

    fn logged_of(&self, position: usize) -> Option<String> {
        let listed = self.known.listed.borrow();
        let argument = |position| {
            self.tests
                .get(position)
                .map(|name| listed.argument_for(name))
        };
        let folder = Self::own_files(&self.folder);
        let excerpt = logs::excerpt(&folder, argument(position)?, argument(position + 1))?;
        Some(format!("\nfrom the harness's own log:\n{excerpt}\n"))
    }

    fn finish(&mut self, position: usize, outcome: Outcome) {
        self.has_given_a_result = true;
        self.outcomes[position] = Some(outcome);
        self.near_misses.remove(&position);
        while let Some(Some(_)) = self.outcomes.get(self.first_unfinished) {
            self.first_unfinished += 1;
        }
    }

    fn leave_without_result(&mut self, position: usize, events: &mut Vec<Event>) {
        // A harness that runs one test for each word has run this one in the place of its twin.
        let printed = self
            .known
            .listed
            .borrow()
            .printed(&self.tests[position])
            .clone();
        let is_only_copy = self.positions[&printed].len() == 1;
        let results = self
            .results_of_copies
            .get(&printed)
            .filter(|_| is_only_copy);
        if let Some([(outcome, message)]) = results.map(Vec::as_slice) {
            let report = Report::with_outcome(*outcome, message.clone());
            self.finish(position, *outcome);
            return events.push(Event::finished(Some(position), report, String::new()));
        }
        let mut reason = "the harness printed no result for it".to_owned();
        if let Some(line) = self.near_misses.get(&position) {
            reason += &format!(" that `end` matches with its name, but printed: {line}");
        } else if self.known.mute_exits.get().is_some() {
            reason += &format!("; {}", self.unmatched.in_words(" | "));
        }
        self.finish(position, Outcome::NotRun);
        let report = Report::with_status(Status::NotRun, reason);
        events.push(Event::finished(Some(position), report, self.output.take()));
    }

    /// For a process that has exited with a `status`. The error is for whoever wrote `end`.
    fn check_pattern(&self, status: i32) -> Result<(), String> {
        let Some(count) = self.known.mute_exits.get() else {
            return Ok(());
        };
        if self.unmatched.is_empty() {
            return Ok(());
        }
        self.known.mute_exits.set(Some(count + 1));
        let has_run_several = status == 0 && self.tests.len() > 1;
        if !has_run_several && count + 1 < MOST_MUTE_EXITS {
            return Ok(());
        }
        Err(format!(
            "`end` matches no line of the harness, which {}; {}",
            Termination::Exited(status),
            self.unmatched.in_words("\n  ")
        ))
    }

    /// Whether the process's exit with this `status` needs no further explanation.
    fn take_exit(&mut self, status: i32, events: &mut Vec<Event>) -> bool {
        let is_explained = status == 0 || self.has_had_a_failure;
        if self.is_done() || (self.has_given_a_result && self.running().is_none()) {
            return is_explained;
        }
        let knows_starts = self.known.harness.start.is_some();
        let has_passed_over_all = match knows_starts {
            true => self.started.is_none() || self.tests.len() == 1,
            false => self.tests.len() == 1,
        };
        if !is_explained || !has_passed_over_all {
            return false;
        }
        for position in self.first_unfinished..self.tests.len() {
            self.leave_without_result(position, events);
        }
        true
    }
}

impl Decoder for Follower {
    fn output(&mut self, bytes: &[u8], events: &mut Vec<Event>) {
        match self.known.harness.stdout_only {
            true => self.output.push(bytes),
            false => self.read(bytes, events),
        }
    }

    fn message(&mut self, bytes: &[u8], events: &mut Vec<Event>) -> Result<(), String> {
        self.read(bytes, events);
        Ok(())
    }

    fn exited(&mut self, termination: &Termination, events: &mut Vec<Event>) -> bool {
        if let Termination::NotStarted(error) = termination {
            events.push(Event::Run(RunEvent::Rejected(error.clone())));
        }
        // A crash may have cut the last line short.
        let Some(status) = termination.code().filter(|_| !termination.is_crash()) else {
            return false;
        };
        let last_line = self.lines.finish();
        self.take_line(&last_line, events);
        if let Err(error) = self.check_pattern(status) {
            events.push(Event::Run(RunEvent::Invalid(error)));
        }
        if !self.take_exit(status, events) {
            return false;
        }
        let known = &self.known;
        if self.is_unfiltered && self.is_done() {
            known.unlisted.set(Unlisted::Done);
        }
        let was_suspect = known.suspects.borrow_mut().remove(&self.tests[0]);
        let most = known.most_tests.get().saturating_mul(2);
        known.most_tests.set(if was_suspect { 1 } else { most });
        let rest = self.output.take();
        events.push(Event::Message(UserMessage::Log(rest)));
        true
    }

    fn position(&mut self) -> Position {
        let known = &self.known;
        let knows_starts = known.harness.start.is_some();
        let phase = match self.running() {
            _ if self.is_done() => Phase::Exit,
            None if knows_starts && !self.has_given_a_result => Phase::StartUp,
            _ => Phase::Call,
        };
        let is_a_guess =
            !knows_starts && !self.is_done() && (self.tests.len() > 1 || self.is_unfiltered);
        if is_a_guess {
            let suspect = self.tests[self.first_unfinished].clone();
            known.suspects.borrow_mut().insert(suspect);
        }
        let is_foreign = |name: &&TestName| !self.positions.contains_key(*name);
        let report = Report {
            inner_test: self
                .started
                .as_ref()
                .filter(is_foreign)
                .map(ToString::to_string),
            ..Report::default()
        };
        Position {
            is_a_guess,
            report,
            ..Position::new(phase, self.output.take())
        }
    }
}
