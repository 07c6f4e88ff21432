//! What passes between a policy, which decides, and the supervisor, which acts.
//!
//! A policy has no clock, no processes and no files. It is told what has happened, and answers with
//! effects. `Schedule` is the policy for a lane, and `Follow` for a line that is run as typed.

use std::rc::Rc;

use shardwatch_gpu_probes::Failure;
use shardwatch_reports::Name;
use shardwatch_reports::record::{Finished, Record};
use shardwatch_runners::{Directive, Event, Findings, MemberId, Position, Request, UnitId};
use shardwatch_watchdog::clock::Instant;
use shardwatch_watchdog::{Breach, Leftovers, Reason};

use crate::lane::config::Variables;
use crate::verdict::{Attempt, TroubleKind};

/// A place for one worker, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SlotId(pub usize);

/// A position in the run's list of usable devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DeviceIndex(pub usize);

pub(crate) trait Policy {
    /// The first input is `Begin`, and none follows the effect `Over`.
    fn on(&mut self, now: Instant, input: Input) -> Vec<Effect>;
}

#[expect(clippy::large_enum_variant, reason = "most inputs are replies")]
pub(crate) enum Input {
    Begin,
    /// The run must wind up. This comes before any reply that the stop has caused.
    Stop,
    /// The framework's controller wants no further test, for this reason.
    Halt(String),
    /// The time of a `WakeAt` has come.
    Wake,
    Reply(SlotId, Reply),
    Probed(ProbeOrder, Result<ProbePassed, Failure>),
    /// Where devices can be measured at all, these keep coming, with or without figures.
    Measured(Reading),
}

/// Effects are carried out in order, so a result is on disk before its process is ended.
pub(crate) enum Effect {
    Record(Record),
    /// Put a result into words, and record it.
    Conclude(Box<Conclusion>),
    /// For a unit's log: output that belongs to no test.
    Log(UnitId, String),
    /// For the console: what the framework says about the whole run.
    Say(String),
    /// A unit has no more to run.
    UnitDone(UnitId),
    /// A slot has one operation at a time, and each gets one reply.
    Do(SlotId, Operation),
    /// For one member of a slot that has no operation under way. It gets no reply.
    ToMember(SlotId, MemberId, MemberOrder),
    /// A followed line has listed these units, by shard.
    Planned(Vec<Vec<Name>>),
    Probe(ProbeOrder),
    WakeAt(Instant),
    /// The suite has given a test a limit that the default `lane-timeout` would undercut.
    LiftLaneTimeout,
    /// Cut every wait short.
    Stop(Reason),
    /// Trouble of ours or the user's. The run is to end with the first such error.
    Error(anyhow::Error),
    /// No process is left, and nothing more will happen.
    Over,
}

pub(crate) enum Operation {
    /// The reply is `Underway`, `Answered`, `NearMemoryLimit` or `Failed`. A new process sees
    /// `devices`, and has `env` on top of the lane's.
    Request {
        request: Request,
        devices: Vec<DeviceIndex>,
        env: Rc<Variables>,
    },
    /// The reply is `Event`, `Deadline`, `Breach` or `Stopped`.
    Listen { until: Instant },
    /// Take evidence on the slot's tree, or on one `member` of it. The reply is `Evidence`.
    Investigate {
        kind: TroubleKind,
        member: Option<MemberId>,
        /// Take none unless the process is on its way out.
        only_in_exit: bool,
    },
    /// End the slot's tree. The reply is `Ended`.
    End(Shutdown),
}

pub(crate) enum MemberOrder {
    Tell(Directive),
    /// Kill it, and all that it has started.
    Kill,
    /// Kill the harness that has started this job, and that still waits for it.
    KillHarness,
    /// It is about to run tests, so the processes that are there now are none of theirs.
    RememberOthers,
    /// Kill what has come since then and has lost its parent, such as a crashed test's server.
    KillOrphans,
}

/// What comes before a tree is ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shutdown {
    AtOnce,
    /// It gets a moment to exit.
    Politely,
    /// If its stuck test can be broken off, it gets a moment to tear down and exit.
    AfterInterrupt,
    /// Its command has exited, and what that started may serve other units until the run ends.
    WithTheRun,
}

#[expect(clippy::large_enum_variant, reason = "most replies are events")]
pub(crate) enum Reply {
    /// A process has the request. If it had to wait for a controller, that wait is over.
    Underway,
    /// No process took the request, and these events are all that comes of it.
    Answered(Vec<Event>),
    /// The request could not be made, and the run is stopping for that.
    Failed,
    /// The process that was to leave its unit is near `max-memory`, and has not been asked to.
    NearMemoryLimit,
    Event(Event),
    Deadline {
        /// Set if the stacks of a crash are just being taken: when that process will have died.
        crash_ends_by: Option<Instant>,
    },
    Breach(Breach),
    Stopped(Reason),
    Evidence(Option<Box<Evidence>>),
    Ended(Leftovers),
    /// The kernel has killed some process for want of memory. This comes just before the reply
    /// with a failure or with evidence, and is no reply itself.
    OomKill,
}

/// What was found out about a process that hung or died.
pub(crate) struct Evidence {
    pub position: Position,
    pub findings: Findings,
    /// The events that came meanwhile. Only a process in step with us has none.
    pub late_events: Vec<Event>,
}

/// It comes back with the probe's answer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ProbeOrder {
    pub device: DeviceIndex,
    /// The slot whose trouble called for it. With none, no worker is running.
    pub slot: Option<SlotId>,
    /// Other workers are on the device, and may be holding its memory.
    pub has_neighbours: bool,
    pub ordered_at: Instant,
}

/// How a device has passed a probe.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ProbePassed {
    AtOnce,
    /// It was of no use at first, so it may not have been when tests skipped on it.
    AfterRecovery,
}

/// The devices' memory at one moment.
#[derive(Default)]
pub(crate) struct Reading {
    pub began: Instant,
    /// By device. A lane without devices has one.
    pub devices: Vec<Option<DeviceMemory>>,
    /// One for each device of each worker.
    pub holdings: Vec<(SlotId, Holding)>,
    /// Whether the machine has room for one more busy process, if that has just been looked at.
    pub has_headroom: Option<bool>,
}

/// In bytes.
#[derive(Clone, Copy)]
pub(crate) struct DeviceMemory {
    pub total: u64,
    /// What is in use, and is none of our workers'.
    pub foreign: u64,
}

/// What a worker holds of a device's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Holding {
    /// Memory that could be any of several workers' is shared evenly among them here.
    pub bytes: u64,
    pub at_most: u64,
}

impl Holding {
    pub(crate) fn exactly(bytes: u64) -> Self {
        Self {
            bytes,
            at_most: bytes,
        }
    }

    pub(crate) fn max(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.max(other.bytes),
            at_most: self.at_most.max(other.at_most),
        }
    }
}

/// A result, and the attempt that it came from.
pub(crate) struct Conclusion {
    /// Its detail, its line and its stack are still to be filled in.
    pub finished: Finished,
    pub attempt: Attempt,
    /// Another attempt will follow.
    pub retrying: bool,
}
