//! Lays stacks out as text.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use camino::Utf8Path;
use shardwatch_reports::record::StackFrame;
use shardwatch_reports::text;
use shardwatch_runners::Findings;
use shardwatch_watchdog::{Frame, Thread};

use super::paragraphs::{paragraphs, titled};

const MOST_NATIVE: usize = 20;
const MOST_PYTHON: usize = 8;
/// How many of the outermost frames stay when a stack is too long.
const OUTERMOST: usize = 2;
const MOST_SOURCE_BYTES: u64 = 16 << 20;

/// The frames that explain a hang or a crash.
#[derive(Default)]
pub(super) struct TellingStack {
    pub text: String,
    pub frames: Vec<StackFrame>,
    /// The innermost line among them that is in the unit's file.
    pub line: Option<u32>,
}

/// The innermost native frames of the most telling process, and then the suite's own Python frames.
pub(super) fn telling(findings: &Findings, root: &Utf8Path, unit_file: &Utf8Path) -> TellingStack {
    let telling = findings.telling();
    let native = abridged(&telling.native, MOST_NATIVE);
    let python = abridged(&telling.python, MOST_PYTHON);
    let show = |frame: &Option<&Frame>| frame.map_or("…".into(), |frame| show(frame, root));
    let mut lines = Vec::from_iter(telling.process.map(|title| format!("in {title}:")));
    lines.extend(native.iter().map(show));
    lines.extend(telling.complaint.map(str::to_owned));
    lines.extend(python.iter().map(show));
    let in_unit = telling
        .python
        .iter()
        .find(|frame| Utf8Path::new(&frame.file) == unit_file);
    TellingStack {
        text: lines.join("\n"),
        frames: native
            .iter()
            .chain(&python)
            .flatten()
            .map(|frame| portable(frame, root))
            .collect(),
        line: in_unit.and_then(|frame| frame.line),
    }
}

/// At most `most` frames, with `None` where some are left out.
fn abridged<'a>(frames: &[&'a Frame], most: usize) -> Vec<Option<&'a Frame>> {
    let mut kept: Vec<_> = frames.iter().copied().map(Some).collect();
    if kept.len() > most {
        kept.splice(most - OUTERMOST..frames.len() - OUTERMOST, [None]);
    }
    kept
}

/// Every thread of every process that gave its stacks.
pub(super) fn in_full(findings: &Findings, root: &Utf8Path) -> String {
    let mut parts = vec![titled(
        Findings::PYTHON_TITLE,
        &show_threads(&findings.python, root),
    )];
    for process in findings.snapshot.by_interest(findings.main) {
        if let Some(Ok(stacks)) = &process.stacks {
            let title = format!("stacks of pid {}, from {}", process.id, stacks.debugger);
            parts.push(titled(&title, &show_threads(&stacks.threads, root)));
        }
    }
    paragraphs(parts)
}

/// Threads with the same stack are shown once.
fn show_threads(threads: &[Thread], root: &Utf8Path) -> String {
    let mut lines = Vec::new();
    for (position, thread) in threads.iter().enumerate() {
        let is_alike = |other: &&Thread| other.frames == thread.frames;
        if threads[..position].iter().any(|earlier| is_alike(&earlier)) {
            continue;
        }
        lines.push(
            match threads[position + 1..].iter().filter(is_alike).count() {
                0 => format!("{}:", thread.title),
                alike => format!("{}, and {alike} more like it:", thread.title),
            },
        );
        let frames = thread
            .frames
            .iter()
            .filter(|frame| Findings::is_worth_showing(frame));
        lines.extend(frames.map(|frame| format!("  {}", show(frame, root))));
    }
    lines.join("\n")
}

/// The frame without what differs from one machine to the next.
fn portable(frame: &Frame, root: &Utf8Path) -> StackFrame {
    let path = Utf8Path::new(&frame.file);
    let file = match path.strip_prefix(root) {
        Ok(inside) if frame.line.is_some() => inside.as_str(),
        _ if frame.is_python() => path.as_str(),
        _ => path.file_name().unwrap_or(path.as_str()),
    };
    let function = if frame.function.is_empty() {
        "?".into()
    } else {
        frame.short_name()
    };
    StackFrame {
        function,
        file: file.to_owned(),
        line: frame.line,
    }
}

fn show(frame: &Frame, root: &Utf8Path) -> String {
    let StackFrame {
        function,
        file,
        line,
    } = portable(frame, root);
    let mut shown = format!("{function:<40}  {file}");
    if let Some(line) = line {
        shown += &format!(":{line}");
        if frame.is_python()
            && let Some(source) = source_line(&root.join(&frame.file), line)
        {
            shown += &format!("    {source}");
        }
    }
    shown.trim_end().to_owned()
}

fn source_line(path: &Utf8Path, line: u32) -> Option<String> {
    if !path.is_file() {
        return None;
    }
    let mut lines = BufReader::new(File::open(path).ok()?.take(MOST_SOURCE_BYTES)).split(b'\n');
    let bytes = lines.nth(line.checked_sub(1)? as usize)?.ok()?;
    Some(text::shorten(String::from_utf8_lossy(&bytes).trim(), 120).into_owned())
}
