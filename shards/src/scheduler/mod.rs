//! Runs units on slots. `State` alone holds what is true of the run; slots ask it for work and tell
//! it what happened.

mod audits;
mod launch;
mod matching;
mod queue;
mod replay;
mod results;
mod seats;
mod serve;
mod skips;
mod slot;
mod state;
mod strikes;
mod worker;

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Result, ensure};
use futures_util::future::join_all;
pub(crate) use replay::Placement;
use shardwatch_reports::record::{Finished, Record};
use tokio::sync::Notify;

use crate::Host;
use crate::clock::Instant;
use crate::config::Lane;
use crate::os::OomKills;
use crate::runners::Runner;
use crate::selection::{Pick, Tests};
use crate::stop::Stop;

/// What a run tells whoever started it.
pub enum Update<'a> {
    Record(Record),
    /// A record too, with what is not journalled. `retrying` means that another attempt will
    /// follow.
    Finished {
        finished: Finished,
        brief: &'a str,
        retrying: bool,
    },
    /// For a unit's log.
    Log {
        unit: &'a str,
        text: &'a str,
        red: bool,
    },
    /// Tests' output as it comes, if that was asked for.
    Output(&'a [u8]),
    /// A unit has no more to run.
    UnitDone(&'a str),
}

/// An error stops the run.
pub(crate) type Observer<'a> = dyn FnMut(Update<'_>) -> Result<()> + 'a;

/// What stays the same throughout a run.
pub(crate) struct Setting<'a> {
    pub host: &'a Host,
    pub lane: &'a Lane,
    pub runner: &'a dyn Runner,
    /// The ids of the usable devices. Without any, slots are not tied to devices.
    pub devices: &'a [String],
    pub stop: &'a Stop,
    /// The instant from which the journal counts.
    pub origin: Instant,
    pub repeat: usize,
    pub fail_fast: bool,
    pub stream_output: bool,
    /// Whether to confirm skips and audit exit statuses after the last test. A bisection's trial
    /// needs neither.
    pub proves_green: bool,
}

struct Shared<'a> {
    setting: &'a Setting<'a>,
    state: RefCell<state::State<'a>>,
    /// Wakes the slots that wait for work or for a device.
    changed: Notify,
    slots: usize,
    watched: Rc<[regex::bytes::Regex]>,
    oom_kills: OomKills,
}

/// Runs `picks` in order or, with `placements`, each where and when its placement says. When this returns, no
/// worker is left.
pub(crate) async fn run<'a>(
    setting: &'a Setting<'a>,
    picks: Vec<Pick>,
    placements: Option<Vec<Placement>>,
    observer: &'a mut Observer<'a>,
) -> Result<()> {
    for pick in picks.iter().filter(|pick| pick.tests != Tests::All) {
        ensure!(
            setting.runner.has_tests(&pick.unit),
            "{} is a single test; name it without `::`",
            pick.unit
        );
    }
    let slots = match &placements {
        Some(placements) => placements
            .iter()
            .map(|placement| placement.slot + 1)
            .max()
            .unwrap_or(0),
        None => jobs(setting.lane, setting.devices.len()),
    };
    let state = RefCell::new(state::State::new(
        setting, picks, slots, placements, observer,
    ));
    let watched = setting.lane.watched_output();
    let shared = Shared {
        setting,
        state,
        changed: Notify::new(),
        slots,
        watched,
        oom_kills: OomKills::find(),
    };
    loop {
        join_all((0..slots).map(|index| slot::Slot::new(&shared, index).work())).await;
        if !setting.proves_green || !plan_what_green_needs(&shared).await {
            break;
        }
    }
    shared.state.into_inner().error.map_or(Ok(()), Err)
}

/// Looks at what is still unproved once every worker has gone, and says whether something must run
/// for it.
async fn plan_what_green_needs(shared: &Shared<'_>) -> bool {
    if shared.setting.stop.get().is_none() {
        skips::probe_devices_with_skips(shared).await;
    }
    if shared.setting.stop.get().is_some() {
        return false;
    }
    let mut state = shared.state.borrow_mut();
    state.plan_withdrawn_skips();
    // Audits come last, since a red result makes them needless.
    if state.queue.is_finished() {
        state.plan_audits();
    }
    !state.queue.is_finished()
}

/// How many workers run at once.
fn jobs(lane: &Lane, devices: usize) -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    match lane.devices.as_ref().filter(|_| devices > 0) {
        Some(settings) => lane
            .jobs
            .unwrap_or(cores)
            .min(devices * settings.jobs_per_device),
        None => lane.jobs.unwrap_or(cores.min(4)),
    }
}
