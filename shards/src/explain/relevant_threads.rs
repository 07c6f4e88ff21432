//! Lays out the few threads that explain a hang or a crash.

use camino::Utf8Path;
use shardwatch_reports::record::StackFrame;
use shardwatch_reports::text;
use shardwatch_runners::{Findings, Group, Role};
use shardwatch_watchdog::{Fault, Frame};

use super::frames::{portable, show};

/// How many native and Python frames the first thread gets, and each later one.
const MOST_OF_THE_FIRST: (usize, usize) = (20, 8);
const MOST_OF_THE_OTHERS: (usize, usize) = (7, 5);
/// How many of the outermost frames stay when a stack is too long.
const OUTERMOST: usize = 2;
const COMMAND_BYTES: usize = 80;

#[derive(Default)]
pub(super) struct RelevantStack {
    pub text: String,
    pub frames: Vec<StackFrame>,
    /// The frame at which the first thread is stuck or has crashed.
    pub site: Option<StackFrame>,
    /// The innermost line among them that is in the unit's file.
    pub line: Option<u32>,
}

pub(super) fn most_relevant(
    findings: &Findings,
    root: &Utf8Path,
    unit_file: &Utf8Path,
) -> RelevantStack {
    let groups = findings.most_relevant();
    let mut most_relevant = RelevantStack::default();
    let mut lines = Vec::new();
    for (position, group) in groups.iter().enumerate() {
        let (most_native, most_python) = if position == 0 {
            MOST_OF_THE_FIRST
        } else {
            MOST_OF_THE_OTHERS
        };
        let frames = [
            abridged(&group.first.native, most_native),
            abridged(&group.first.python, most_python),
        ]
        .concat();
        let heading = heading(group, &groups, findings);
        let indent = if groups.len() > 1 { "  " } else { "" };
        lines.extend(heading);
        for frame in &frames {
            lines.push(format!(
                "{indent}{}",
                frame.map_or("…".into(), |frame| show(frame, root))
            ));
        }
        most_relevant
            .frames
            .extend(frames.iter().flatten().map(|frame| portable(frame, root)));
        let mut all = group.first.native.iter().chain(&group.first.python);
        let in_unit = all.find(|frame| Utf8Path::new(&frame.file) == unit_file);
        most_relevant.line = most_relevant.line.or(in_unit.and_then(|frame| frame.line));
    }
    lines.extend(
        findings
            .complaint()
            .map(|reason| format!("no native stacks: {reason}")),
    );
    most_relevant.text = lines.join("\n");
    most_relevant.site = groups
        .first()
        .and_then(|group| group.first.site())
        .map(|frame| portable(frame, root));
    most_relevant
}

/// Says whose frames follow and why, unless that goes without saying.
fn heading(group: &Group<'_>, groups: &[Group<'_>], findings: &Findings) -> Option<String> {
    let summary = &group.first;
    let process = summary.process;
    let is_alone = groups.len() == 1;
    let is_obvious = findings
        .main
        .map_or(findings.processes().len() == 1, |main| main == process.id);
    let has_been_named = !std::ptr::eq(group, &groups[0])
        && groups.iter().all(|other| other.processes == [process.id]);
    let mut parts = Vec::new();
    if findings.has_ranks() {
        let members = findings
            .processes()
            .into_iter()
            .filter(|other| group.processes.contains(&other.id));
        parts.push(text::ranks(members.filter_map(|member| member.rank)));
    } else if group.processes.len() > 1 {
        let mut ids = group.processes.clone();
        ids.sort();
        let ids: Vec<_> = ids.iter().map(ToString::to_string).collect();
        parts.push(format!(
            "{} processes (pids {})",
            ids.len(),
            text::some_of(&ids, 8)
        ));
    } else if !is_obvious && !has_been_named {
        parts.push(process.title_within(COMMAND_BYTES));
    }
    match summary.title {
        _ if group.threads > group.processes.len() => {
            parts.push(format!("{} threads", group.threads))
        }
        Some(title) if group.threads == 1 => parts.push(title.into()),
        _ if parts.is_empty() && !is_alone => parts.push("the main thread".into()),
        _ => {}
    }
    let fault = process
        .fault()
        .filter(|_| summary.role == Role::Crashed)
        .and_then(describe);
    if parts.is_empty() {
        return fault.map(|fault| format!("{fault}:"));
    }
    let reason = match summary.role {
        Role::Crashed => Some("crashed"),
        Role::Blocked => Some("stopped, or blocked in the kernel"),
        Role::Odd => Some("unlike its siblings"),
        Role::Busy => Some("busy"),
        Role::OnLock => Some("waiting for a lock"),
        Role::Main | Role::Other | Role::Finished => None,
    };
    parts.extend(reason.map(str::to_owned));
    parts.extend(fault);
    Some(format!("in {}:", parts.join(", ")))
}

fn describe(fault: &Fault) -> Option<String> {
    let address = fault.address?;
    let what = if fault.is_stack_overflow {
        "stack overflow"
    } else {
        "bad access"
    };
    Some(format!("{what} at address {address:#x}"))
}

/// At most `most` frames, with `None` where some are left out.
fn abridged<'a>(frames: &[&'a Frame], most: usize) -> Vec<Option<&'a Frame>> {
    let mut kept: Vec<_> = frames.iter().copied().map(Some).collect();
    if kept.len() > most {
        kept.splice(most - OUTERMOST..frames.len() - OUTERMOST, [None]);
    }
    kept
}
