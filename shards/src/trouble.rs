//! An attempt whose process did not get to say how it ended, and the evidence on why.

use std::rc::Rc;
use std::time::Duration;

use shardwatch_reports::record::{Ending, Phase};

use crate::Host;
use crate::config::Lane;
use crate::os::{self, Pid};
use crate::runners::faulthandler::Dump;
use crate::stop::{Reason, Stop};
use crate::watchdog::{Breach, Exit, Members, Snapshot, Thread};

pub(crate) struct Trouble {
    pub kind: TroubleKind,
    pub phase: Phase,
    pub in_test: bool,
    /// What was being started or set up.
    pub need: Option<String>,
    pub snapshot: Snapshot,
    /// The process that runs the tests, where that is known, and its Python threads.
    pub main: Option<Pid>,
    pub python: Vec<Thread>,
    /// The other units that the process had run.
    pub before: Vec<Rc<str>>,
}

#[derive(Clone, Debug)]
pub(crate) enum TroubleKind {
    /// `limit` is the name of the setting.
    Hang {
        limit: &'static str,
        after: Duration,
    },
    /// The unit's time was up when its latest test or phase had run for `own_time`, which is within
    /// its own limit.
    FileTimeout {
        after: Duration,
        own_time: Duration,
    },
    /// A test had a failure that poisons its process, and was then slow to tear down.
    Poisoned,
    Died(Exit),
    Breach(Breach),
    /// The process broke the protocol.
    Garbled(String),
    /// The run is stopping, through no fault of the test.
    Stopped(Reason),
}

impl Trouble {
    /// Takes the evidence that suits `kind`, while the processes are still there.
    pub(crate) async fn investigate(
        kind: TroubleKind,
        phase: Phase,
        members: &Members<'_>,
        dump: Option<&Dump>,
        (host, lane, stop): (&Host, &Lane, &Stop),
    ) -> Self {
        let main = dump.map(|dump| dump.pid);
        let snapshot = match &kind {
            TroubleKind::Hang { .. }
            | TroubleKind::FileTimeout { .. }
            | TroubleKind::Stopped(Reason {
                wants_evidence: true,
                ..
            }) => Snapshot::take(&host.keepers, members, main, lane.evidence_timeout, stop).await,
            TroubleKind::Breach(_) => Snapshot::glance(members).await,
            _ => Snapshot::default(),
        };
        let python = match (dump, &kind) {
            (Some(dump), TroubleKind::Died(exit)) if exit.is_crash() => dump.last_words(),
            // Inside a container, the id that a process tells us is not one of ours.
            (Some(dump), _) if !snapshot.processes.is_empty() && members().contains(&dump.pid) => {
                dump.request().await
            }
            _ => Vec::new(),
        };
        Self {
            kind,
            phase,
            in_test: false,
            need: None,
            snapshot,
            main,
            python,
            before: Vec::new(),
        }
    }

    pub(crate) fn signal(&self) -> Option<i32> {
        if let TroubleKind::Died(exit) = &self.kind {
            exit.signal()
        } else {
            None
        }
    }

    /// Whether the process died of SIGKILL, as the kernel's OOM killer would have it.
    pub(crate) fn was_killed_outright(&self) -> bool {
        self.signal() == Some(os::SIGKILL)
            || matches!(self.kind, TroubleKind::Died(Exit::KeeperDied))
    }

    pub(crate) fn ending(&self) -> Ending {
        Ending {
            phase: self.phase,
            signal: self.signal().map(os::signal_name),
        }
    }
}
