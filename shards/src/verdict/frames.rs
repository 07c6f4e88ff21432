//! Chooses the frames that explain a hang or crash, and lays stacks out.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use shardwatch_reports::text;

use super::explain::{paragraphs, titled};
use crate::trouble::Trouble;
use crate::watchdog::{Frame, Thread};

const MOST_NATIVE: usize = 20;
const MOST_PYTHON: usize = 8;
const MOST_SOURCE_BYTES: u64 = 16 << 20;

/// The innermost native frames of the most telling process, then the suite's own Python frames, and
/// the innermost line among them that is in the unit's file.
pub(super) fn telling(trouble: &Trouble, root: &Path, unit: &str) -> (String, Option<u32>) {
    let processes = trouble.snapshot.by_interest(trouble.main);
    let threads_of = |pid| {
        let process = processes.iter().find(|process| process.info.pid == pid)?;
        Some(&process.stacks.as_ref()?.as_ref().ok()?.threads[..])
    };
    let mut lines = Vec::new();
    let mut python =
        telling_thread(&trouble.python).or_else(|| telling_thread(threads_of(trouble.main?)?));
    if let Some(process) = processes.first() {
        if trouble.main.is_some_and(|main| main != process.info.pid)
            || (trouble.main.is_none() && processes.len() > 1)
        {
            lines.push(format!("in {}:", process.title()));
        }
        let threads = threads_of(process.info.pid).unwrap_or_default();
        let with_id = |id| threads.iter().find(|thread| thread.id == Some(id));
        // libtest's main thread only waits for the thread that it started for the test.
        let is_harness = |thread: &Thread| {
            thread
                .frames
                .iter()
                .any(|frame| frame.function.contains("run_tests_console"))
        };
        let own_work = || {
            threads
                .iter()
                .filter(|thread| threads.iter().any(is_harness) && !is_harness(thread))
                .min_by_key(|thread| thread.id)
        };
        let thread = process
            .busiest_thread
            .and_then(with_id)
            .or_else(own_work)
            .or(with_id(process.info.pid))
            .or(threads.first());
        lines.extend(native(thread.map_or(&[], |thread| &thread.frames), root));
        lines.extend(
            process
                .stacks
                .as_ref()
                .and_then(|stacks| stacks.as_ref().err())
                .cloned(),
        );
        python = python.or(telling_thread(threads));
    }
    let own: Vec<_> = python.map_or(Vec::new(), |thread| {
        thread
            .frames
            .iter()
            .filter(|frame| is_the_suites(frame))
            .collect()
    });
    lines.extend(abridged(&own, MOST_PYTHON, root));
    let file = root.join(unit);
    (
        lines.join("\n"),
        own.iter()
            .find(|frame| Path::new(&frame.file) == file)
            .and_then(|frame| frame.line),
    )
}

/// The first thread that is in the suite's code. When the main one only waits for others to end,
/// one of those.
fn telling_thread(threads: &[Thread]) -> Option<&Thread> {
    let in_suite = |thread: &&Thread| {
        thread
            .frames
            .iter()
            .any(|frame| is_the_suites(frame) && !frame.file.ends_with("/threading.py"))
    };
    let crashed = threads
        .iter()
        .filter(|thread| thread.title.starts_with("Current") && threads.len() > 1)
        .find(in_suite);
    crashed.or(threads.iter().find(in_suite)).or(threads
        .iter()
        .find(|thread| thread.frames.iter().any(is_the_suites)))
}

fn is_the_suites(frame: &Frame) -> bool {
    let machinery = [
        "/_pytest/",
        "/pluggy/",
        "/shardwatch_pytest/",
        "/pytest/__main__.py",
        "/runpy.py",
        "/xdist/",
        "/execnet/",
        "<frozen ",
        "/bin/pytest",
    ];
    // xdist starts its workers from a string.
    let is_bootstrap = frame.file == "<string>" && frame.function == "<module>";
    frame.is_python() && !is_bootstrap && !machinery.iter().any(|part| frame.file.contains(part))
}

fn native(frames: &[Frame], root: &Path) -> Vec<String> {
    let is_interpreter = |frame: &Frame| {
        let library = frame.file.rsplit('/').next().unwrap_or_default();
        library.starts_with("libpython")
            || ["Py", "_Py"]
                .iter()
                .any(|start| frame.function.starts_with(start))
    };
    let is_runtime = |frame: &Frame| {
        [
            "__rust_begin_short_backtrace",
            "FnOnce::call_once",
            "__libc_start",
            "start_thread",
            "HandleExceptionsInMethod",
        ]
        .iter()
        .any(|name| frame.function.contains(name))
    };
    let inner = frames
        .iter()
        .take_while(|frame| !frame.is_python() && !is_interpreter(frame) && !is_runtime(frame));
    let is_binding = |frame: &Frame| {
        ["nanobind::", "nb_", "pybind11::", "ffi_"]
            .iter()
            .any(|start| frame.function.starts_with(start))
    };
    let mut named: Vec<_> = inner
        .filter(|frame| !frame.function.is_empty() && !is_binding(frame))
        .collect();
    // Recursion repeats the same few functions.
    let mut seen = std::collections::HashSet::new();
    named.retain(|frame| seen.insert(short_name(&frame.function)));
    abridged(&named, MOST_NATIVE, root)
}

/// At most `most` frames, of which two are the outermost.
fn abridged(frames: &[&Frame], most: usize, root: &Path) -> Vec<String> {
    let show = |frames: &[&Frame]| {
        frames
            .iter()
            .map(|frame| show(frame, root))
            .collect::<Vec<_>>()
    };
    match frames.len() <= most {
        true => show(frames),
        false => [
            show(&frames[..most - 2]),
            vec!["…".into()],
            show(&frames[frames.len() - 2..]),
        ]
        .concat(),
    }
}

/// Every thread of every process that gave its stacks. Threads with the same stack are shown once.
pub(super) fn in_full(trouble: &Trouble, root: &Path) -> String {
    let threads = |threads: &[Thread]| {
        let firsts = threads.iter().enumerate().filter(|(at, thread)| {
            threads[..*at]
                .iter()
                .all(|earlier| earlier.frames != thread.frames)
        });
        let shown = firsts.map(|(_, thread)| {
            let twins = threads
                .iter()
                .filter(|other| other.frames == thread.frames)
                .count()
                - 1;
            let twins = if twins > 0 {
                format!(", and {twins} more like it")
            } else {
                String::new()
            };
            let frames = thread
                .frames
                .iter()
                .filter(|frame| !frame.is_python() || is_the_suites(frame));
            frames.fold(format!("{}{twins}:", thread.title), |text, frame| {
                format!("{text}\n  {}", show(frame, root))
            })
        });
        shown.collect::<Vec<_>>().join("\n")
    };
    let native = trouble
        .snapshot
        .by_interest(trouble.main)
        .into_iter()
        .filter_map(|process| {
            let stacks = process.stacks.as_ref()?.as_ref().ok()?;
            Some(titled(
                &format!(
                    "stacks of pid {}, from {}",
                    process.info.pid, stacks.debugger
                ),
                &threads(&stacks.threads),
            ))
        });
    paragraphs(
        [titled(
            "Python stacks, without pytest's frames",
            &threads(&trouble.python),
        )]
        .into_iter()
        .chain(native),
    )
}

fn show(frame: &Frame, root: &Path) -> String {
    let path = Path::new(&frame.file);
    let file = match path.strip_prefix(root) {
        Ok(inside) if frame.line.is_some() => inside,
        _ if frame.is_python() => path,
        _ => path.file_name().map_or(path, Path::new),
    };
    let name = if frame.function.is_empty() {
        "?".into()
    } else {
        short_name(&frame.function)
    };
    let place = frame.line.map_or(file.display().to_string(), |line| {
        format!("{}:{line}", file.display())
    });
    let source = frame
        .line
        .filter(|_| frame.is_python())
        .and_then(|line| source_line(&root.join(path), line));
    format!(
        "{name:<40}  {place}{}",
        source
            .map(|source| format!("    {source}"))
            .unwrap_or_default()
    )
    .trim_end()
    .into()
}

/// Without a C++ parameter list or Rust's hashes.
fn short_name(function: &str) -> String {
    static NOISE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\(anonymous namespace\)::|\[[0-9a-f]{12,16}\]|::h[0-9a-f]{16}$")
            .expect("a fixed pattern")
    });
    let function = NOISE.replace_all(function, "");
    let name = function
        .split('(')
        .next()
        .filter(|name| !name.is_empty())
        .unwrap_or(&function);
    text::shorten(name, 120).into_owned()
}

fn source_line(path: &Path, line: u32) -> Option<String> {
    let file = path.is_file().then(|| std::fs::File::open(path).ok())??;
    let bytes = BufReader::new(file.take(MOST_SOURCE_BYTES))
        .split(b'\n')
        .nth(line.checked_sub(1)? as usize)?
        .ok()?;
    Some(text::shorten(String::from_utf8_lossy(&bytes).trim(), 120).into_owned())
}
