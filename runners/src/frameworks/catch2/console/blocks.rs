//! Tells the console reporter's blocks of lines from what tests print.
//!
//! The blocks hold names and failures, which a rule about a test's output must not find.

use std::collections::VecDeque;

use shardwatch_reports::text;
use shardwatch_watchdog::Capture;

use super::assertion::Assertion;

/// A header is known by its last line, so as many lines as one may have are held back.
const LONGEST_HEADER: usize = 32;
const DASHES: &str = "--------------------";
const DOTS: &str = "....................";

/// How the reporter's lines start that belong to no block.
const LONE_LINES: [&str; 4] = [
    "Filters: ",
    "~~~~~~~~~~~~~~~~~~~~",
    "Run with -? for options",
    "assertions: ",
];
const TOTALS: [&str; 3] = ["test cases: ", "All tests passed", "No tests ran"];

pub(super) enum Block {
    RunStart,
    Assertion(Assertion),
    FatalSignal,
    Totals,
}

pub(super) struct Blocks {
    /// Those that the latest header names.
    pub sections: Vec<String>,
    assertion: Option<Assertion>,
    held: VecDeque<Vec<u8>>,
    output: Capture,
}

impl Blocks {
    pub(super) fn new(output: Capture) -> Self {
        Self {
            sections: Vec::new(),
            assertion: None,
            held: VecDeque::new(),
            output,
        }
    }

    /// Returns the block that this `line` completes.
    pub(super) fn push(&mut self, line: Vec<u8>) -> Option<Block> {
        let words = plain(&line);
        // This must be found even where a thread has printed into the block.
        if words.contains("due to a fatal error condition") {
            return Some(Block::FatalSignal);
        }
        if let Some(assertion) = &mut self.assertion {
            // An empty line within a message is indented.
            if words.is_empty() {
                return self.assertion.take().map(Block::Assertion);
            }
            assertion.push(words);
            return None;
        }
        self.assertion = Assertion::starting_with(&words);
        let ends_header = words.starts_with(DOTS) && self.take_header();
        let is_lone = LONE_LINES.iter().any(|start| words.starts_with(start))
            || words.ends_with(" host application.");
        if ends_header || is_lone || self.assertion.is_some() {
            return None;
        }
        if words.starts_with("Randomness seeded to: ") {
            return Some(Block::RunStart);
        }
        if TOTALS.iter().any(|start| words.starts_with(start)) {
            self.held
                .pop_back_if(|divider| plain(divider).starts_with("===="));
            return Some(Block::Totals);
        }
        self.held.push_back(line);
        self.release_all_but(LONGEST_HEADER);
        None
    }

    /// What tests have printed since the last call.
    pub(super) fn take_output(&mut self) -> String {
        self.release_all_but(0);
        self.output.take()
    }

    /// Before its dots, a header has dashes, the names of the test and its sections, dashes and a
    /// place. Says whether the held lines end so.
    fn take_header(&mut self) -> bool {
        let mut lines = Vec::from_iter(self.held.iter().map(|line| plain(line)));
        let is_rule = |line: &String| line.ends_with(DASHES);
        lines.pop();
        if lines.pop_if(|line| is_rule(line)).is_none() {
            return false;
        }
        let Some(start) = lines.iter().rposition(is_rule) else {
            return false;
        };
        self.sections.clear();
        for line in &lines[start + 1..] {
            let indentation = line.len() - line.trim_start().len();
            match self.sections.last_mut() {
                _ if indentation == 2 => self.sections.push(line.trim().into()),
                Some(section) => *section += &format!(" {}", line.trim()),
                None => {}
            }
        }
        self.held.truncate(start);
        // The test may have left a line unfinished.
        self.held
            .push_back(lines[start].trim_end_matches('-').into());
        true
    }

    fn release_all_but(&mut self, kept: usize) {
        let released = self.held.len().saturating_sub(kept);
        for line in self.held.drain(..released) {
            self.output.push(&line);
        }
    }
}

/// The line without its colours and its end.
fn plain(line: &[u8]) -> String {
    let line = String::from_utf8_lossy(line);
    text::plain(line.trim_end_matches(['\r', '\n'])).into()
}
