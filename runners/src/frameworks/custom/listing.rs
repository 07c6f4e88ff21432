//! Reads a harness's list of tests as it is printed, since that can have millions of lines.

use std::collections::HashMap;
use std::rc::Rc;

use shardwatch_reports::record::Phase;
use shardwatch_watchdog::{Capture, Termination};

use super::known::{Known, Listed};
use super::lines::{PlainLines, Unmatched};
use crate::api::{Answer, Event, ListingEvent, Position, ProcessFolder, RunEvent, TestEvent};
use crate::model::{Absence, TestName, Traits};
use crate::support::batch::Decoder;

const MOST_TESTS: usize = 5_000_000;

pub(super) struct Listing {
    known: Rc<Known>,
    lines: PlainLines,
    found: Found,
    stderr: Capture,
    _folder: ProcessFolder,
}

#[derive(Default)]
struct Found {
    in_order: Vec<TestName>,
    listed: Listed,
    /// By a name that is listed several times, and an argument: how often so far.
    twins: HashMap<(TestName, String), usize>,
    unmatched: Unmatched,
}

impl Found {
    fn take_line(&mut self, line: &str, known: &Known) {
        let harness = &known.harness;
        let captures = harness.listed.as_ref().map(|listed| listed.captures(line));
        let group = |name| Some(captures.as_ref()?.as_ref()?.name(name)?.as_str());
        let printed = match captures {
            None => line.trim(),
            Some(_) => group("name").unwrap_or_default(),
        };
        if printed.is_empty() {
            return self.unmatched.add(line);
        }
        let original = match &harness.rename {
            Some((pattern, with)) => TestName::from(&*pattern.replace_all(printed, with)),
            None => printed.into(),
        };
        let mut name = original.clone();
        while !self.listed.names.insert(name.clone()) {
            let copy = self.listed.copies.entry(original.clone()).or_insert(1);
            *copy += 1;
            name = format!("{original} #{copy}").into();
        }
        let argument = group("argument").unwrap_or(printed);
        if name != original {
            let is_twin_of_first = self.listed.argument_for(&original) == argument;
            let key = (original.clone(), argument.to_owned());
            let twins = self.twins.entry(key).or_insert(is_twin_of_first.into());
            self.listed.twins_before.insert(name.clone(), *twins);
            *twins += 1;
            self.listed.originals.insert(name.clone(), original);
        }
        if *name != *argument {
            self.listed.arguments.insert(name.clone(), argument.into());
        }
        self.in_order.push(name);
    }
}

impl Listing {
    pub(super) fn new(known: Rc<Known>, folder: ProcessFolder) -> Self {
        Self {
            known,
            lines: PlainLines::default(),
            found: Found::default(),
            stderr: Capture::unwatched(),
            _folder: folder,
        }
    }

    /// With a preset, that is what the harness has come to. Otherwise it is a mistake in the keys.
    fn lack_of_tests(&mut self) -> Event {
        for line in self.stderr.take().lines() {
            self.found.unmatched.add(line);
        }
        let unmatched = &self.found.unmatched;
        if self.known.harness.preset.is_some() {
            let why = format!("it lists no test; {}", unmatched.in_words(" | "));
            return Event::Answer(Answer::Absent(Absence::Missing(why)));
        }
        Event::Run(RunEvent::Invalid(format!(
            "`list` names no test on its standard output, or `listed` matches none; {}",
            unmatched.in_words("\n  ")
        )))
    }
}

impl Decoder for Listing {
    fn output(&mut self, bytes: &[u8], _events: &mut Vec<Event>) {
        self.stderr.push(bytes);
    }

    fn message(&mut self, bytes: &[u8], events: &mut Vec<Event>) -> Result<(), String> {
        let count = self.found.in_order.len();
        self.lines.push(bytes, |_, line| {
            if let Some(line) = line {
                self.found.take_line(line, &self.known);
            }
        });
        if self.found.in_order.len() > MOST_TESTS {
            return Err(format!("listed more than the limit of {MOST_TESTS} tests"));
        }
        if self.found.in_order.len() > count {
            events.push(Event::Test(TestEvent::Progress));
        }
        Ok(())
    }

    fn exited(&mut self, termination: &Termination, events: &mut Vec<Event>) -> bool {
        if let Termination::NotStarted(error) = termination {
            events.push(Event::Run(RunEvent::Rejected(error.clone())));
        }
        if *termination != Termination::SUCCESS {
            return false;
        }
        self.found.take_line(&self.lines.finish(), &self.known);
        if self.found.in_order.is_empty() {
            events.push(self.lack_of_tests());
            return true;
        }
        let Found {
            in_order, listed, ..
        } = std::mem::take(&mut self.found);
        self.known.listed.replace(listed);
        events.push(Event::Listing(ListingEvent::Listed {
            tests: in_order,
            module: None,
            traits: Traits {
                is_indivisible: self.known.harness.list_is_partial,
                ..Traits::default()
            },
        }));
        events.push(Event::Answer(Answer::Opened));
        true
    }

    fn position(&mut self) -> Position {
        let mut output = self.stderr.take();
        if !self.found.unmatched.is_empty() {
            output.insert_str(0, &(self.found.unmatched.in_words("\n") + "\n"));
        }
        Position::new(
            Phase::Collection,
            format!("the command in `list`:\n{output}"),
        )
    }
}
