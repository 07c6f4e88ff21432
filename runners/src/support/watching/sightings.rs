//! Remembers how a script has started each ctest or nextest, so that a diagnostic run can start that
//! harness without the script.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

use shardwatch_watchdog::{Glimpse, ProcessId};

use crate::command_line::line::Line;

/// Tells the observer in each Python where to reach the line's session.
pub(crate) const FOLLOW: &str = "SHARDWATCH_FOLLOW";

/// Its copies share what they have seen.
#[derive(Clone, Default)]
pub(crate) struct Sightings(Rc<RefCell<Seen>>);

#[derive(Default)]
struct Seen {
    processes: HashSet<ProcessId>,
    lines: Vec<Line>,
}

impl Sightings {
    /// For a `harness` that has no stand-in. `adapt` makes a steered line of what it was started
    /// with, if it can.
    pub(crate) fn add(&self, harness: &Glimpse, adapt: impl FnOnce(Line) -> Option<Line>) {
        let is_new = self.0.borrow_mut().processes.insert(harness.id);
        if is_new && let Some(line) = line_of(harness).and_then(adapt) {
            self.add_line(line);
        }
    }

    pub(crate) fn add_line(&self, mut line: Line) {
        // That session is over by the time of a diagnostic run.
        line.variables.retain(|(name, _)| name != FOLLOW);
        self.0.borrow_mut().lines.push(line);
    }

    /// The oldest first.
    pub(crate) fn lines(&self) -> Vec<Line> {
        self.0.borrow().lines.clone()
    }
}

fn line_of(harness: &Glimpse) -> Option<Line> {
    let origin = harness.origin();
    let variables = origin
        .variables()
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
    let variables = variables.collect();
    let mut words = origin.words;
    *words.first_mut()? = origin.program?.to_str()?.into();
    Some(Line {
        variables,
        ..Line::new(words, origin.folder?.try_into().ok()?)
    })
}
