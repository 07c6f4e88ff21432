//! Keeps the processes that a unit has started for other units, until the run ends.

use std::time::Duration;

use futures_util::future::join_all;
use shardwatch_reports::record::{Note, NoteKind};
use shardwatch_watchdog::{Leftovers, Stop};

use super::worker::Worker;

#[derive(Default)]
pub(in crate::supervise) struct Services<'a>(Vec<Worker<'a>>);

impl<'a> Services<'a> {
    pub(in crate::supervise) fn keep(&mut self, worker: Worker<'a>) {
        self.0.push(worker);
    }

    /// Reads their output. This never ends, and is safe to cancel.
    pub(in crate::supervise) async fn drain_output(&mut self) {
        join_all(self.0.iter_mut().map(Worker::ignore_output)).await;
        std::future::pending().await
    }

    /// Returns notes on what was still running.
    pub(in crate::supervise) async fn end(self, grace: Duration, stop: &Stop) -> Vec<Note> {
        let mut notes = Vec::new();
        for leftovers in join_all(self.0.into_iter().map(|worker| worker.end(grace, stop))).await {
            notes.extend(notes_on_leftovers(&leftovers, "a set-up"));
        }
        notes
    }
}

/// For a tree that belongs to no slot, but to `owner`.
pub(in crate::supervise) fn notes_on_leftovers(leftovers: &Leftovers, owner: &str) -> Vec<Note> {
    let mut notes = Vec::new();
    for leak in &leftovers.leaks {
        let text = format!("killed {leak}, left running by {owner}");
        notes.push(Note::new(NoteKind::Leak, text));
    }
    for survivor in &leftovers.survivors {
        let text = format!("abandoned after SIGKILL, from {owner}: {survivor}");
        notes.push(Note::new(NoteKind::Unkillable, text));
    }
    notes
}
