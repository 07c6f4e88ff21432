//! Takes the evidence on a tree that has hung or died, before it is ended.

use shardwatch_runners::{Dump, Findings, MemberId, Position};
use shardwatch_watchdog::clock::Instant;
use shardwatch_watchdog::{Branch, Process, ProcessId, Scope, Snapshot, Stop, Termination, Tree};

use crate::supervise::lane_run::LaneRun;
use crate::verdict::TroubleKind;

/// How many forked copies of a Python process are asked for their stacks, one after another.
const MOST_COPIES: usize = 64;

/// What to find out about a worker, and within what limits.
pub(in crate::supervise) struct EvidenceRequest<'a> {
    pub run: &'a LaneRun<'a>,
    pub kind: TroubleKind,
    pub member: Option<MemberId>,
    pub only_in_exit: bool,
    pub stop: &'a Stop,
}

/// Looks at the tree, or at the part `below`. Its first `old_crashes` came in earlier tests.
pub(in crate::supervise) async fn take(
    tree: &mut Tree<'_>,
    below: Option<Branch>,
    position: &Position,
    old_crashes: usize,
    request: &EvidenceRequest<'_>,
) -> Findings {
    let limit = request.run.lane.timeouts.evidence;
    let dump = position.dump.as_ref();
    let main = dump.map(|dump| dump.process);
    let scope = Scope { below, main };
    let mut findings = Findings {
        main,
        ..Findings::default()
    };
    match &request.kind {
        TroubleKind::Stopped(reason) if !reason.wants_evidence => {}
        TroubleKind::Hang(_) | TroubleKind::FileTimeout { .. } | TroubleKind::Stopped(_) => {
            let deadline = Instant::now() + limit;
            // The others may be waiting for one that has crashed.
            findings.crashes = tree.crashes[old_crashes..].to_vec();
            findings.snapshot = Snapshot::take(tree, scope, deadline, request.stop).await;
            if let Some(dump) = dump {
                ask_python(&mut findings.snapshot, dump, deadline, request.stop).await;
            }
            findings
                .snapshot
                .ask_py_spy(request.run.host, deadline, request.stop)
                .await;
        }
        TroubleKind::Breach(_) => {
            findings.snapshot = Snapshot::glance(tree, scope).await;
            if let Some(dump) = dump {
                ask_python(&mut findings.snapshot, dump, Instant::now(), request.stop).await;
            }
        }
        TroubleKind::Died(termination) if termination.is_crash() => {
            findings
                .crashes
                .extend(fatal_crash(tree, dump, termination));
            // The crash pipe serves only Python, and misses a crash in two threads at once.
            let has_stacks = findings
                .crashes
                .iter()
                .any(|crash| !crash.threads().is_empty());
            findings.needs_tracing =
                tree.could_be_traced && termination.is_a_fault() && !has_stacks;
            if findings.crashes.iter().all(|crash| crash.stacks.is_none()) {
                findings.untraced = tree.untraced.clone();
            }
        }
        // A wrapper may have turned a crash into a status.
        TroubleKind::Died(_) => findings.crashes = tree.crashes[old_crashes..].to_vec(),
        TroubleKind::Poisoned | TroubleKind::Garbled(_) => {}
    }
    let has_died = matches!(request.kind, TroubleKind::Died(_));
    let deadline = Instant::now() + limit;
    if has_died && position.on_ranks.is_some() && !tree.members().is_empty() {
        findings.snapshot = Snapshot::take(tree, scope, deadline, request.stop).await;
    }
    for (rank, dump) in &position.rank_dumps {
        add_rank(&mut findings, *rank, dump, deadline, request.stop).await;
    }
    findings
}

/// Adds a rank's Python stacks, whether it lives, has crashed or has been ended.
async fn add_rank(
    findings: &mut Findings,
    rank: usize,
    dump: &Dump,
    deadline: Instant,
    stop: &Stop,
) {
    let Findings {
        snapshot, crashes, ..
    } = findings;
    let mut known = crashes.iter_mut().chain(&mut snapshot.processes);
    match known.find(|process| process.id == dump.process) {
        Some(process) if process.python.is_empty() => {
            if process.has_crashed() {
                process.python = dump.final_stacks();
            } else if Instant::now() < deadline && stop.get().is_none() {
                process.python = dump.request(process.id).await;
            }
            process.rank = Some(rank);
        }
        Some(process) => process.rank = Some(rank),
        None => {
            let mut process = dump.remains();
            process.rank = Some(rank);
            if process.has_crashed() {
                crashes.push(process);
            } else if !process.python.is_empty() {
                snapshot.processes.push(process);
            }
        }
    }
}

/// The process of `dump` is always asked, and its copies until the `deadline`. Inside a container,
/// the id that a process tells us is not one of ours, and so is not in the snapshot.
async fn ask_python(snapshot: &mut Snapshot, dump: &Dump, deadline: Instant, stop: &Stop) {
    let mut copies: Vec<ProcessId> = Vec::new();
    for process in &mut snapshot.processes {
        let is_copy = process
            .parent
            .is_some_and(|parent| copies.contains(&parent))
            && copies.len() <= MOST_COPIES
            && Instant::now() < deadline
            && stop.get().is_none();
        if (process.id == dump.process || is_copy) && dump.serves(process) {
            copies.push(process.id);
            process.python = dump.request(process.id).await;
        }
    }
}

/// The crash that has ended the command.
fn fatal_crash(tree: &Tree<'_>, dump: Option<&Dump>, termination: &Termination) -> Option<Process> {
    let mut latest_first = tree.crashes.iter().rev();
    let Some(dump) = dump else {
        let is_the_one = |crash: &&Process| {
            crash
                .fault()
                .is_none_or(|fault| fault.signal.as_ref() == termination.signal())
        };
        return latest_first.find(is_the_one).cloned();
    };
    let caught = latest_first.find(|crash| crash.id == dump.process).cloned();
    let mut crash = caught.unwrap_or_else(|| Process::crashed(dump.process, String::new(), None));
    crash.python = dump.stacks_at(termination);
    Some(crash)
}
