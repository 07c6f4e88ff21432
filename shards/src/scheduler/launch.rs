//! Hands a request to a slot's worker or starts one for it, and waits when the machine has no room
//! for one.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Error, Result};

use super::slot::Slot;
use super::state::Owner;
use super::worker::Worker;
use crate::clock::{self, Instant};
use crate::probe;
use crate::runners::{Request, Seat};
use crate::stop::Reason;
use crate::watchdog::{self, Limits, Meter, ROOM_POLL};

/// How long a slot waits for room once no other slot is at work, and so none is about to make any.
const PATIENCE: Duration = Duration::from_secs(5);

impl Slot<'_, '_> {
    pub(super) fn hand_over(&mut self, owner: &Owner, request: &Request<'_>) -> Result<()> {
        let setting = self.shared.setting;
        let lane = self.shared.setting.lane;
        let worker = match &mut self.worker {
            Some(worker) => worker.decoder.send(request).map(|()| worker)?,
            None => {
                let mut env = lane.env.clone();
                env.push(("SHARDWATCH_SLOT".into(), self.index.to_string()));
                env.extend(probe::device_env(
                    lane,
                    &self.shared.state.borrow().device_ids(self.index),
                ));
                let keepers = &setting.host.keepers;
                let slots = self.shared.slots;
                let watched = self.shared.watched.clone();
                let seat = Seat {
                    slot: self.index,
                    slots,
                    scratch: keepers.scratch()?,
                    env,
                    watched,
                };
                let meter = Meter::new(
                    Limits {
                        processes: lane.max_processes,
                        bytes: lane.max_memory,
                    },
                    slots,
                );
                self.worker.insert(Worker::start(
                    keepers,
                    setting.runner.launch(request, &seat)?,
                    meter,
                )?)
            }
        };
        if worker
            .history
            .last()
            .is_none_or(|last| last.index != owner.index)
        {
            worker.history.push(owner.clone());
        }
        worker.left_open = false;
        Ok(())
    }

    /// Waits a moment after a worker could not be started, through no fault of its tests. If there
    /// is no hope left, stops the run. `hopeless_since` is the caller's to keep between calls.
    pub(super) async fn wait_for_room(&self, why: &str, hopeless_since: &mut Instant) {
        let stop = self.shared.setting.stop;
        self.state().waiting_for_room.insert(self.index);
        tokio::select! {
            () = clock::sleep(ROOM_POLL) => {}
            _ = stop.wait() => {}
        }
        if self.state().some_slot_is_at_work() {
            *hopeless_since = Instant::now();
        } else if hopeless_since.elapsed() >= PATIENCE {
            stop.set(Reason::plain(format!("no worker could be started: {why}")));
        }
    }
}

/// Whether a start failed because the process table is full, or because a test is just emptying
/// `TMPDIR`.
pub(super) fn may_pass(error: &Error) -> bool {
    let lost_a_file = error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == ErrorKind::NotFound);
    lost_a_file || watchdog::is_lack_of_room(error)
}
