//! Words the state of a test's devices, and what their dumps show.

use bytesize::ByteSize;
use shardwatch_gpu_probes::dump::{KernelFault, Kernels, Place, RunningKernel};
use shardwatch_gpu_probes::{DeviceEvidence, DeviceProcess, DeviceState};
use shardwatch_reports::text;
use shardwatch_watchdog::readable_name;

const MOST_IN_A_HEADLINE: usize = 2;
const MOST_LISTED: usize = 4;
const LONGEST_NAME: usize = 120;

/// Clauses for a result's message, and lines for its evidence.
#[derive(Clone, Default)]
pub(crate) struct Words {
    pub clauses: Vec<String>,
    pub lines: Vec<String>,
}

/// Only the message of a hang says how busy the devices are.
pub(super) fn of_states(evidence: &DeviceEvidence, is_hang: bool) -> Words {
    let mut words = Words::default();
    if let Some(seconds) = evidence.silent_seconds {
        let seconds = text::seconds(seconds);
        let clause = format!("NVIDIA's driver has not answered for {seconds}");
        words.clauses.push(clause);
    }
    if is_hang {
        words.clauses.extend(loads(evidence));
    }
    for state in &evidence.states {
        let troubles = troubles(state).into_iter();
        let device = format!("device {}", state.index);
        words
            .clauses
            .extend(troubles.map(|trouble| format!("{device} {trouble}")));
        if state.silence.is_none() {
            words.lines.push(state_line(state, evidence));
        }
    }
    if let Some(account) = &evidence.collectives {
        words.lines.push("NCCL says:".into());
        let lines = account.lines().map(|line| format!("  {line}"));
        words.lines.extend(lines.take(3 * MOST_LISTED));
    }
    words
}

fn loads(evidence: &DeviceEvidence) -> Vec<String> {
    let known = evidence.states.iter();
    let known: Vec<_> = known.filter(|state| state.busy_percent.is_some()).collect();
    let busy = known.iter().filter(|state| state.busy_percent > Some(0));
    let describe =
        |state: &&DeviceState| format!("device {} is {}", state.index, load(state, evidence));
    match known.len() {
        _ if busy.clone().next().is_some() => busy.take(MOST_IN_A_HEADLINE).map(describe).collect(),
        0 | 1 => known.iter().map(describe).collect(),
        count => vec![format!("all {count} devices are idle")],
    }
}

/// As in `100% busy with this test's process`.
fn load(state: &DeviceState, evidence: &DeviceEvidence) -> String {
    let is_own = |process: &&DeviceProcess| evidence.own_processes.contains(&process.id);
    let mut suspects: Vec<_> = state.processes.iter().collect();
    if suspects.iter().any(|process| process.is_working) {
        suspects.retain(|process| process.is_working);
    }
    let whose = match suspects.iter().copied().filter(is_own).count() {
        _ if suspects.is_empty() || !evidence.are_ids_comparable => "",
        0 => " with another process",
        count if count == suspects.len() => " with this test's process",
        _ => "",
    };
    match state.busy_percent {
        None => "of unknown load".into(),
        Some(0) => "idle".into(),
        Some(percent) => format!("{percent}% busy{whose}"),
    }
}

fn troubles(state: &DeviceState) -> Vec<String> {
    let mut xids = state.xids.clone();
    xids.sort_unstable();
    xids.dedup();
    let xids: Vec<_> = xids.into_iter().map(xid_in_words).collect();
    let errors = (!xids.is_empty()).then(|| format!("had {}", text::some_of(&xids, MOST_LISTED)));
    let needs = state.needs.as_ref().map(|what| format!("asks for {what}"));
    let silence = state.silence.as_ref();
    let silence = silence.map(|why| format!("does not tell its state ({why})"));
    [errors, needs, silence].into_iter().flatten().collect()
}

/// The commonest, as NVIDIA's catalogue of them explains them.
fn xid_in_words(xid: u64) -> String {
    let meaning = match xid {
        13 => "a kernel's exception",
        31 => "a page fault",
        43 => "it stopped a process's work",
        48 | 94 | 95 => "a memory error",
        74 => "an NVLink error",
        79 => "it fell off the bus",
        119 | 120 => "its firmware failed",
        _ => return format!("Xid {xid}"),
    };
    format!("Xid {xid} ({meaning})")
}

fn state_line(state: &DeviceState, evidence: &DeviceEvidence) -> String {
    let mut line = format!(
        "device {} is {}; {} of {} in use",
        state.index,
        load(state, evidence),
        ByteSize(state.used_bytes),
        ByteSize(state.total_bytes)
    );
    let mut processes: Vec<_> = state.processes.iter().collect();
    processes.sort_by_key(|process| std::cmp::Reverse(process.bytes));
    let holders = processes.iter().map(|process| holder(process, evidence));
    let holders: Vec<_> = holders.collect();
    if !holders.is_empty() {
        line += &format!(": {}", text::some_of(&holders, MOST_LISTED));
    }
    line
}

/// As in `2.0 GiB by pid 41 (this test's, working)`.
fn holder(process: &DeviceProcess, evidence: &DeviceEvidence) -> String {
    let size = process.bytes.map(ByteSize);
    let size = size.map_or("some".into(), |size| size.to_string());
    let remark = match (
        evidence.own_processes.contains(&process.id),
        process.is_working,
    ) {
        (true, true) => " (this test's, working)",
        (true, false) => " (this test's)",
        (false, true) => " (working)",
        (false, false) => "",
    };
    format!("{size} by pid {}{remark}", process.id)
}

pub(super) fn of_dumps(evidence: &DeviceEvidence) -> Words {
    let mut words = Words::default();
    for (_, kernels) in &evidence.dumps {
        let Words { clauses, lines } = match kernels {
            Ok(kernels) => of_kernels(kernels),
            Err(why) => Words {
                clauses: Vec::new(),
                lines: vec![format!("the device's dump cannot be read: {why}")],
            },
        };
        if words.clauses.is_empty() {
            words.clauses = clauses;
        }
        words.lines.extend(lines);
    }
    words
}

fn of_kernels(kernels: &Kernels) -> Words {
    if let Some(fault) = &kernels.fault {
        return of_fault(fault);
    }
    let Some(first) = kernels.running.first() else {
        return Words {
            clauses: Vec::new(),
            lines: vec!["the device's dump shows no running kernel".into()],
        };
    };
    let mut clause = format!("in kernel {}", name(&first.name));
    if let Some((place, _)) = first.warps.first() {
        clause += &source_after_a_comma(place);
    }
    let listed = kernels.running.iter().take(MOST_LISTED);
    Words {
        clauses: vec![clause],
        lines: listed.flat_map(where_warps_stand).collect(),
    }
}

fn of_fault(fault: &KernelFault) -> Words {
    let function = &fault.place.function;
    let kernel = fault.kernel.as_ref().unwrap_or(function);
    let source = source_after_a_comma(&fault.place);
    let clause = format!("{} in kernel {}{source}", fault.exception, name(kernel));
    let mut line = clause.clone();
    if function != kernel && !function.is_empty() {
        line += &format!(", in {}", name(function));
    }
    for (what, index) in [("block", fault.block), ("thread", fault.thread)] {
        line.extend(index.map(|[x, y, z]| format!(", {what} ({x},{y},{z})")));
    }
    let mut lines = vec![line];
    if fault.place.source.is_none() && !function.is_empty() {
        lines.push("for its line, compile it with line information, as by nvcc -lineinfo".into());
    }
    Words {
        clauses: vec![clause],
        lines,
    }
}

fn where_warps_stand(kernel: &RunningKernel) -> Vec<String> {
    let mut heading = format!("kernel {}", name(&kernel.name));
    if let Some((present, all)) = kernel.blocks {
        heading += &format!(", with {present} of {all} blocks on the device");
    }
    let mut lines = vec![heading + ":"];
    for (place, count) in kernel.warps.iter().take(MOST_LISTED) {
        let warps = text::counted(*count, "warp");
        let source = source_after_a_comma(place);
        lines.push(format!("  {warps} in {}{source}", name(&place.function)));
    }
    if let Some(more @ 1..) = kernel.warps.len().checked_sub(MOST_LISTED) {
        lines.push(format!(
            "  and some in {}",
            text::counted(more, "other place")
        ));
    }
    lines
}

fn source_after_a_comma(place: &Place) -> String {
    let Some((path, line)) = &place.source else {
        return String::new();
    };
    let file = path.rsplit('/').next().unwrap_or(path);
    format!(", {}:{line}", text::one_line(file))
}

fn name(function: &str) -> String {
    if function.is_empty() {
        return "?".into();
    }
    text::one_line(&text::shorten(&readable_name(function), LONGEST_NAME)).into_owned()
}
