//! One supervised process: its events in order, or why no more will come.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;

use super::audits::Unproved;
use super::state::Owner;
use crate::clock::{self, Instant};
use crate::runners::{Decoder, Event, Events, Launch};
use crate::stop::Stop;
use crate::trouble::TroubleKind;
use crate::watchdog::{Exit, Heard, Keepers, Meter, Tree};

pub(super) struct Worker<'a> {
    pub tree: Tree<'a>,
    pub decoder: Box<dyn Decoder>,
    meter: Meter,
    events: Events,
    exit: Option<Exit>,
    /// The deadline for which the pipes have had their last look.
    looked: Option<Instant>,
    /// Every unit that it has been handed, the latest last.
    pub history: Vec<Owner>,
    /// Its last test was torn down for a successor that it did not get to run.
    pub left_open: bool,
    /// It has given a red result that no retry will follow.
    pub had_red: bool,
    pub unproved: Unproved,
}

pub(super) enum Interruption {
    Deadline,
    Other(TroubleKind),
}

impl<'a> Worker<'a> {
    pub(super) fn start(keepers: &'a Keepers, launch: Launch, meter: Meter) -> Result<Self> {
        let Launch {
            command,
            channel,
            decoder,
            events,
        } = launch;
        let tree = Tree::spawn(keepers, &command, channel)?;
        Ok(Self {
            tree,
            decoder,
            meter,
            events,
            exit: None,
            looked: None,
            history: Vec::new(),
            left_open: false,
            had_red: false,
            unproved: Unproved::default(),
        })
    }

    pub(super) fn has_run(&self, unit: usize) -> bool {
        self.history.iter().any(|owner| owner.index == unit)
    }

    pub(super) fn exited_cleanly(&self) -> bool {
        self.exit == Some(Exit::Code(0))
    }

    /// Why the process never got to its tests, if that was none of their doing and may not happen
    /// again.
    pub(super) fn false_start(&self) -> Option<String> {
        match self.exit.as_ref()? {
            Exit::NoRoom(why) => Some(why.clone()),
            _ => self
                .decoder
                .lost_its_files()
                .then(|| "its temporary files were removed as it started".into()),
        }
    }

    /// The units before the latest.
    pub(super) fn earlier_units(&self) -> Vec<Rc<str>> {
        self.history
            .iter()
            .rev()
            .skip(1)
            .rev()
            .map(|owner| owner.name.clone())
            .collect()
    }

    /// Output does not count as an event, so it never puts the deadline off.
    pub(super) async fn next(
        &mut self,
        deadline: Instant,
        stop: &Stop,
        mut echo: impl FnMut(&[u8]),
    ) -> Result<Event, Interruption> {
        loop {
            if let Some(event) = self.events.pop_front() {
                return Ok(event);
            } else if let Some(exit) = self.exit.clone() {
                return Err(Interruption::Other(TroubleKind::Died(exit)));
            } else if let Some(reason) = stop.get() {
                return Err(Interruption::Other(TroubleKind::Stopped(reason)));
            } else if self.looked == Some(deadline) {
                return Err(Interruption::Deadline);
            }
            if Instant::now() >= self.meter.due
                && let Some(breach) = self.meter.check(&self.tree).await
            {
                return Err(Interruption::Other(TroubleKind::Breach(breach)));
            }
            let heard = tokio::select! {
                biased;
                heard = self.tree.listen() => Some(heard),
                _ = stop.wait() => None,
                () = clock::sleep_until(deadline.min(self.meter.due)) => None,
            };
            // We may be the ones who were held up, so the pipes get a last look before anyone is
            // blamed.
            let is_last = Instant::now() >= deadline || stop.get().is_some();
            if let Some(heard) = heard.or_else(|| is_last.then(|| self.tree.heard())) {
                echo(&heard.output);
                self.take_in(heard)
                    .map_err(|how| Interruption::Other(TroubleKind::Garbled(how)))?;
            }
            self.looked = is_last.then_some(deadline);
        }
    }

    fn take_in(&mut self, heard: Heard) -> Result<(), String> {
        self.decoder
            .feed(&heard.output, &heard.messages, &mut self.events)?;
        if let Some(exit) = heard.exit.filter(|_| self.exit.is_none()) {
            let exit = self.decoder.true_exit(exit);
            self.decoder.exited(&exit, &mut self.events);
            self.exit = Some(exit);
        }
        Ok(())
    }

    /// The events that have come in while nobody was listening.
    pub(super) fn catch_up(&mut self) -> Events {
        let heard = self.tree.heard();
        let _ = self.take_in(heard);
        std::mem::take(&mut self.events)
    }

    /// Waits briefly for a process whose results no longer count to exit.
    pub(super) async fn winds_up_within(&mut self, limit: Duration) {
        let deadline = Instant::now() + limit;
        let never = Stop::default();
        while self.next(deadline, &never, |_| {}).await.is_ok() {}
    }
}
