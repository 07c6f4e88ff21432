//! Gathers the effects of the input that is being handled, and knows whether the run is ending.

use std::time::Duration;

use shardwatch_reports::record::{Note, NoteKind, Record};
use shardwatch_watchdog::Reason;
use shardwatch_watchdog::clock::Instant;

use crate::protocol::Effect;

pub(crate) struct Outbox {
    /// The instant from which the journal counts, and that of the input.
    origin: Instant,
    now: Instant,
    effects: Vec<Effect>,
    /// Something has happened that an idle slot may have been waiting for.
    has_wake_up: bool,
    course: Course,
}

#[derive(Clone, Copy, PartialEq)]
enum Course {
    Running,
    /// No further test starts. Running tests finish, and processes exit in good order.
    Halted,
    /// Running tests are cut short too.
    Stopping,
}

impl Outbox {
    pub(crate) fn new(origin: Instant) -> Self {
        Self {
            origin,
            now: origin,
            effects: Vec::new(),
            has_wake_up: true,
            course: Course::Running,
        }
    }

    pub(crate) fn set_time(&mut self, now: Instant) {
        self.now = now;
    }

    pub(crate) fn now(&self) -> Instant {
        self.now
    }

    pub(crate) fn journal_time(&self) -> f64 {
        rounded_seconds(self.now.since(self.origin))
    }

    pub(crate) fn push(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub(crate) fn record(&mut self, record: Record) {
        self.push(Effect::Record(record));
    }

    pub(crate) fn note(&mut self, kind: NoteKind, text: String) {
        self.record(Record::Note(Note::new(kind, text)));
    }

    pub(crate) fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// Has every idle slot look for something to do.
    pub(crate) fn wake_slots(&mut self) {
        self.has_wake_up = true;
    }

    pub(crate) fn take_wake_up(&mut self) -> bool {
        std::mem::take(&mut self.has_wake_up)
    }

    /// Winds the run down because the suite asks for that, as after too many failures.
    pub(crate) fn halt(&mut self, reason: String) {
        if self.course == Course::Running {
            self.course = Course::Halted;
            self.wake_slots();
            self.record(Record::Stopped { reason });
        }
    }

    /// Ends the run early, and has every wait cut short.
    pub(crate) fn stop(&mut self, reason: String) {
        self.take_stop();
        self.push(Effect::Stop(Reason::plain(reason)));
    }

    /// The run has been stopped from outside.
    pub(crate) fn take_stop(&mut self) {
        self.course = Course::Stopping;
        self.wake_slots();
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.course == Course::Stopping
    }

    /// Whether no further test may start.
    pub(crate) fn is_winding_up(&self) -> bool {
        self.course != Course::Running
    }
}

/// To the microsecond, which keeps the journal short.
pub(crate) fn rounded_seconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e6
}
