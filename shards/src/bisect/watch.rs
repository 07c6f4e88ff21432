//! Follows the pytest processes below a user's command, and reports in the records that a lane
//! would give.
//!
//! Each of them loads `observer.py` and says what it is doing. Until one does, the command is a
//! black box, and the time limit is for all of it.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::Deserialize;
use shardwatch_reports::Outcome;
use shardwatch_reports::record::{Finished, Phase, Record};

use crate::clock::Instant;
use crate::config::Lane;
use crate::os::{self, Pid, ProcessInfo};
use crate::runners::faulthandler::Dump;
use crate::scheduler::{Observer, Update};
use crate::stop::Stop;
use crate::trouble::{Trouble, TroubleKind};
use crate::verdict::{self, Attempt};
use crate::watchdog::{Capture, Exit, Lines, Tree};
use crate::{Host, discovery};

/// How soon a worker's death is noticed.
const POLL: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
struct Message {
    pid: Pid,
    doing: Doing,
    file: Option<String>,
    test: Option<String>,
    signal: Option<i32>,
    seconds: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Doing {
    StartUp,
    Collection,
    Test,
    /// The current test has a time limit of its own.
    Limit,
    Idle,
    Exit,
}

/// One pytest process.
struct Process {
    slot: usize,
    dump: Dump,
    doing: Doing,
    unit: String,
    test: Option<String>,
    deadline: Instant,
    /// The unit that its last `Began` record named.
    begun: String,
}

impl Process {
    fn is_in_a_file(&self) -> bool {
        matches!(self.doing, Doing::Collection | Doing::Test)
    }
}

/// One run of the command.
pub(super) struct Subject<'a> {
    pub host: &'a Host,
    pub lane: &'a Lane,
    pub stop: &'a Stop,
    /// Where the plugin writes.
    pub folder: &'a Path,
    pub limit: Duration,
}

pub(super) struct Ended {
    /// If the command ended by itself.
    pub exit: Option<Exit>,
    pub output: String,
    pub was_visible: bool,
}

/// Follows `tree` until it exits, hangs or is stopped, and then ends it.
pub(super) async fn watch<'a>(
    subject: Subject<'a>,
    tree: Tree<'a>,
    observer: &'a mut Observer<'_>,
) -> Result<Ended> {
    let origin = Instant::now();
    let processes = HashMap::new();
    let output = Capture::unwatched();
    let mut watch = Watch {
        deadline: origin + subject.limit,
        subject,
        tree,
        observer,
        origin,
        processes,
        slots: 0,
        output,
    };
    let exit = watch.follow().await;
    watch
        .tree
        .end(watch.subject.lane.kill_grace, watch.subject.stop)
        .await;
    Ok(Ended {
        exit: exit?,
        output: watch.output.take(),
        was_visible: watch.slots > 0,
    })
}

struct Watch<'a, 'b> {
    subject: Subject<'a>,
    tree: Tree<'a>,
    observer: &'a mut Observer<'b>,
    origin: Instant,
    /// For the command as a whole, while no process is in a file.
    deadline: Instant,
    processes: HashMap<Pid, Process>,
    slots: usize,
    output: Capture,
}

impl Watch<'_, '_> {
    /// Returns the command's exit, if it came before the trial was stopped.
    async fn follow(&mut self) -> Result<Option<Exit>> {
        let mut lines = Lines::default();
        while self.subject.stop.get().is_none() {
            tokio::select! {
                () = self.tree.stirs() => {}
                _ = self.subject.stop.wait() => {}
                () = tokio::time::sleep(POLL) => {}
            }
            // Looked at before the pipe is, so that all that a dead process said is known.
            let is_dead = |pid: &Pid| ProcessInfo::of(*pid).is_none_or(|info| !info.is_alive());
            let dead: Vec<_> = self.processes.keys().copied().filter(is_dead).collect();
            let heard = self.tree.heard();
            self.output.push(&heard.output);
            for line in lines.push(&heard.messages).map_err(anyhow::Error::msg)? {
                self.hear(serde_json::from_slice(&line)?)?;
            }
            let in_a_file = |watch: &Self, pid: &Pid| {
                watch.processes.get(pid).is_some_and(Process::is_in_a_file)
            };
            if let Some(exit) = heard.exit {
                if let Exit::NotStarted(error) | Exit::NoRoom(error) = &exit {
                    bail!("{error}");
                }
                let victim = self
                    .processes
                    .keys()
                    .copied()
                    .find(|pid| in_a_file(self, pid));
                if victim.is_some_and(|pid| is_dead(&pid)) || exit.is_crash() {
                    self.report(victim, TroubleKind::Died(exit.clone())).await?;
                }
                return Ok(Some(exit));
            }
            for pid in dead {
                // The command's own process is reported with its exit, which says more.
                if in_a_file(self, &pid) && self.processes.len() > 1 {
                    let signal = self.processes[&pid].dump.fatal_signal(0);
                    self.report(
                        Some(pid),
                        TroubleKind::Died(signal.map_or(Exit::Unknown, Exit::Signal)),
                    )
                    .await?;
                } else if !in_a_file(self, &pid) {
                    self.processes.remove(&pid);
                }
            }
            let first_due = self
                .processes
                .iter()
                .filter(|(_, process)| process.is_in_a_file())
                .map(|(pid, process)| (process.deadline, Some(*pid)))
                .min();
            if let (deadline, pid) = first_due.unwrap_or((self.deadline, None))
                && Instant::now() >= deadline
            {
                self.report(
                    pid,
                    TroubleKind::Hang {
                        limit: "--timeout",
                        after: self.subject.limit,
                    },
                )
                .await?;
                // Under xdist the other files still get their turn, which the one that is sought
                // may be among.
                let Some(pid) = pid.filter(|pid| self.tree.members().contains(pid)) else {
                    break;
                };
                os::send(pid, os::SIGKILL);
                self.deadline = Instant::now() + self.subject.limit;
                if self.processes.is_empty() {
                    break;
                }
            }
        }
        Ok(None)
    }

    fn hear(&mut self, message: Message) -> Result<()> {
        let now = Instant::now();
        let at = self.origin.elapsed().as_secs_f64();
        let pid = message.pid;
        self.deadline = now + self.subject.limit;
        if let Some(signal) = message.signal {
            let file = Dump::open(&self.subject.folder.join(format!("stacks-{pid}")))?;
            let dump = Dump { pid, signal, file };
            let (unit, begun) = Default::default();
            self.processes.insert(
                pid,
                Process {
                    slot: self.slots,
                    dump,
                    doing: message.doing,
                    unit,
                    test: None,
                    deadline: now,
                    begun,
                },
            );
            self.slots += 1;
        }
        let Some(process) = self.processes.get_mut(&pid) else {
            return Ok(());
        };
        if message.doing == Doing::Limit {
            process.deadline = now
                + self.subject.limit.max(
                    Duration::try_from_secs_f64(message.seconds.unwrap_or(0.0).min(1e9))
                        .unwrap_or_default(),
                );
            return Ok(());
        }
        let slot = process.slot;
        if process.doing == Doing::Test {
            // Any end but a hang or a crash is all the same to a bisection.
            let finished = Finished {
                at,
                slot,
                name: process.test.take(),
                ..Finished::of_unit(&process.unit, Outcome::Pass, "")
            };
            (self.observer)(Update::Finished {
                finished,
                brief: "",
                retrying: false,
            })?;
        }
        process.doing = message.doing;
        process.test = message.test;
        process.deadline = now + self.subject.limit;
        process.unit = message
            .file
            .map(|file| discovery::relative(&self.subject.lane.root, &file))
            .unwrap_or_default();
        if message.doing == Doing::Test {
            let name = process.test.clone();
            self.begin(pid)?;
            (self.observer)(Update::Record(Record::Started { at, slot, name }))?;
        }
        Ok(())
    }

    fn begin(&mut self, pid: Pid) -> Result<()> {
        let Some(process) = self
            .processes
            .get_mut(&pid)
            .filter(|process| process.begun != process.unit)
        else {
            return Ok(());
        };
        process.begun = process.unit.clone();
        let at = self.origin.elapsed().as_secs_f64();
        let slot = process.slot;
        let unit = process.unit.clone();
        (self.observer)(Update::Record(Record::Began {
            at,
            slot,
            process: slot as u64,
            unit,
            device: None,
        }))
    }

    /// Reports a hang or crash in the process `pid`, or in no file at all.
    async fn report(&mut self, pid: Option<Pid>, kind: TroubleKind) -> Result<()> {
        pid.map_or(Ok(()), |pid| self.begin(pid))?;
        let process = pid.and_then(|pid| self.processes.remove(&pid));
        let phase = match process.as_ref().map(|process| process.doing) {
            Some(Doing::Collection) => Phase::Collection,
            None if self
                .processes
                .values()
                .any(|process| process.doing == Doing::StartUp) =>
            {
                Phase::StartUp
            }
            None if self.slots > 0 => Phase::Exit,
            _ => Phase::Call,
        };
        let dump = process
            .as_ref()
            .or(self.processes.values().max_by_key(|process| process.slot))
            .map(|process| process.dump.clone());
        let Subject {
            host, lane, stop, ..
        } = self.subject;
        // Under xdist the other workers are busy with tests of their own.
        let members = || {
            pid.map_or_else(
                || self.tree.members(),
                |pid| {
                    os::with_descendants(vec![pid])
                        .into_iter()
                        .filter(|pid| self.tree.members().contains(pid))
                        .collect()
                },
            )
        };
        let trouble =
            Trouble::investigate(kind, phase, &members, dump.as_ref(), (host, lane, stop)).await;
        let (slot, unit, name) = process
            .map(|process| (process.slot, process.unit, process.test))
            .unwrap_or_default();
        let ending = trouble.ending();
        let outcome = if matches!(trouble.kind, TroubleKind::Hang { .. }) {
            Outcome::Hang
        } else {
            Outcome::Crash
        };
        let message = verdict::headline(&trouble);
        let output = if self.slots == 0 {
            self.output.take()
        } else {
            String::new()
        };
        let words = verdict::explain(
            &Attempt {
                trouble: Some(trouble),
                output,
                ..Attempt::default()
            },
            &self.subject.lane.root,
            &unit,
        );
        let finished = Finished {
            slot,
            name,
            detail: words.detail,
            ending: Some(ending),
            ..Finished::of_unit(&unit, outcome, &message)
        };
        (self.observer)(Update::Finished {
            finished,
            brief: &words.brief,
            retrying: false,
        })
    }
}
