//! Remembers how a script has started each ctest or nextest, so that a diagnostic run can start that
//! harness without the script.

use std::cell::RefCell;
use std::rc::Rc;

use indexmap::IndexMap;
use shardwatch_watchdog::{Glimpse, ProcessId};

use crate::command_line::line::Line;

/// Tells the observer in each Python where to reach the line's session.
pub(crate) const FOLLOW: &str = "SHARDWATCH_FOLLOW";

/// Its copies share what they have seen.
#[derive(Clone, Default)]
pub(crate) struct Sightings(Rc<RefCell<IndexMap<ProcessId, Option<Line>>>>);

impl Sightings {
    /// `adapt` makes a steered line of what the `harness` was started with, if it can.
    pub(crate) fn add(&self, harness: &Glimpse, adapt: impl FnOnce(Line) -> Option<Line>) {
        let mut seen = self.0.borrow_mut();
        seen.entry(harness.id)
            .or_insert_with(|| adapt(line_of(harness)?));
    }

    /// The oldest first.
    pub(crate) fn lines(&self) -> Vec<Line> {
        self.0.borrow().values().flatten().cloned().collect()
    }
}

fn line_of(harness: &Glimpse) -> Option<Line> {
    let origin = harness.origin();
    let variables = origin
        .variables()
        // That session is over by the time of a diagnostic run.
        .filter(|(name, _)| *name != FOLLOW)
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
    let variables = variables.collect();
    let mut words = origin.words;
    *words.first_mut()? = origin.program?.to_str()?.into();
    Some(Line {
        variables,
        ..Line::new(words, origin.folder?.try_into().ok()?)
    })
}
