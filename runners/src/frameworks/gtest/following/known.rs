//! What an executable's processes have shown of it.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;

/// What tells which test is running. Each is tried only once the one before it has failed to.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Source {
    #[default]
    Printer,
    /// This is not the first choice, since with it GoogleTest aborts if `main` runs the suite twice.
    Stream,
    ProcessForEach,
}

#[derive(Default)]
pub(crate) struct Known {
    pub source: Cell<Source>,
    /// It has GoogleTest's own `main`, or has printed a test's name.
    pub has_usual_printer: Cell<bool>,
    pub can_stream: Cell<bool>,
    /// The tests that have hung or crashed.
    pub lost_tests: RefCell<HashSet<String>>,
}

impl Known {
    pub(crate) fn trust_printer(&self) {
        self.has_usual_printer.set(true);
        self.source.set(Source::Printer);
    }

    pub(crate) fn give_up_on_printer(&self) {
        self.source.set(match self.can_stream.get() {
            true => Source::Stream,
            false => Source::ProcessForEach,
        });
    }
}
