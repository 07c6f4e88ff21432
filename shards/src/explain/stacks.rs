//! Lists every thread of every process, with equal stacks shown once.

use camino::Utf8Path;
use indexmap::IndexMap;
use shardwatch_runners::Findings;
use shardwatch_watchdog::{Frame, Process, Thread};

use super::frames::show;
use super::paragraphs::{paragraphs, titled};

pub(super) fn in_full(findings: &Findings, root: &Utf8Path) -> String {
    let processes = findings.processes();
    let python = fold(&processes, |process| &process.python);
    let native = fold(&processes, Process::threads);
    let has_ranks = findings.has_ranks();
    let name = |process: &Process| match process.rank {
        Some(rank) if has_ranks => format!("pid {} (rank {rank})", process.id),
        _ => format!("pid {}", process.id),
    };
    let mut parts = Vec::new();
    for (process, stacks) in python {
        let title = if Some(process.id) == findings.main && !has_ranks {
            Findings::PYTHON_TITLE.into()
        } else {
            format!("Python stacks of {}", name(process))
        };
        parts.push(titled(&title, &show_stacks(&stacks, root)));
    }
    for (process, stacks) in native {
        let debugger = process.native().and_then(|stacks| stacks.debugger.as_ref());
        let source = debugger
            .map(|name| format!(", from {name}"))
            .unwrap_or_default();
        let title = format!("stacks of {}{source}", name(process));
        parts.push(titled(&title, &show_stacks(&stacks, root)));
    }
    paragraphs(parts)
}

/// A thread, and how many others in the tree are in the same place.
struct Stack<'a> {
    thread: &'a Thread,
    alike: usize,
}

/// Each stack goes to the first process that has it.
fn fold<'a>(
    processes: &[&'a Process],
    threads_of: fn(&Process) -> &[Thread],
) -> Vec<(&'a Process, Vec<Stack<'a>>)> {
    let place = |frame: &'a Frame| {
        (
            &frame.function,
            &frame.file,
            frame.line,
            frame.offset.or(frame.address),
        )
    };
    let mut stacks: IndexMap<Vec<_>, (usize, Stack<'a>)> = IndexMap::new();
    for (position, process) in processes.iter().enumerate() {
        for thread in threads_of(process) {
            stacks
                .entry(thread.frames.iter().map(place).collect())
                .and_modify(|(_, stack)| stack.alike += 1)
                .or_insert((position, Stack { thread, alike: 0 }));
        }
    }
    let mut folded: Vec<_> = processes
        .iter()
        .map(|process| (*process, Vec::new()))
        .collect();
    for (position, stack) in stacks.into_values() {
        folded[position].1.push(stack);
    }
    folded
}

fn show_stacks(stacks: &[Stack<'_>], root: &Utf8Path) -> String {
    let mut lines = Vec::new();
    for Stack { thread, alike } in stacks {
        lines.push(match alike {
            0 => format!("{}:", thread.title),
            _ => format!("{}, and {alike} more like it:", thread.title),
        });
        let frames: Vec<_> = thread
            .frames
            .iter()
            .filter(|frame| Findings::is_worth_showing(frame))
            .collect();
        for run in frames.chunk_by(|frame, next| frame == next) {
            let frame = run[0];
            if frame.omitted > 0 {
                lines.push(format!("  … {} more frames", frame.omitted));
            }
            let address = frame
                .address
                .map(|address| format!("{address:#014x}  "))
                .unwrap_or_default();
            lines.push(format!("  {address}{}", show(frame, root)));
            if run.len() > 1 {
                lines.push(format!("  … {} more like it", run.len() - 1));
            }
        }
    }
    lines.join("\n")
}
