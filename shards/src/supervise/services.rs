//! Keeps the processes that a unit has started for other units, until the run ends.

use std::time::Duration;

use futures_util::future::join_all;
use shardwatch_reports::record::{Note, NoteKind};
use shardwatch_watchdog::Stop;

use super::worker::Worker;

#[derive(Default)]
pub(super) struct Services<'a>(Vec<Worker<'a>>);

impl<'a> Services<'a> {
    pub(super) fn keep(&mut self, worker: Worker<'a>) {
        self.0.push(worker);
    }

    /// Reads their output. This never ends, and is safe to cancel.
    pub(super) async fn attend(&mut self) {
        join_all(self.0.iter_mut().map(Worker::ignore_output)).await;
        std::future::pending().await
    }

    /// Returns notes on what was still running.
    pub(super) async fn end(self, grace: Duration, stop: &Stop) -> Vec<Note> {
        let mut notes = Vec::new();
        for leftovers in join_all(self.0.into_iter().map(|worker| worker.end(grace, stop))).await {
            for leak in leftovers.leaks {
                notes.push(Note::new(
                    NoteKind::Leak,
                    format!("killed {leak}, left running by a set-up"),
                ));
            }
            for survivor in leftovers.survivors {
                notes.push(Note::new(
                    NoteKind::Unkillable,
                    format!("abandoned after SIGKILL, from a set-up: {survivor}"),
                ));
            }
        }
        notes
    }
}
