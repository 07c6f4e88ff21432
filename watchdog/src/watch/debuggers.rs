//! Gets from outside debuggers what our own unwinder could not: Python's frames in a process that
//! runs no plugin of ours, and native stacks where the keeper was refused.

use std::env::consts::EXE_SUFFIX;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use super::helper::run_once;
use super::host::Host;
use crate::process::facts::{Process, ProcessId};
use crate::process::spec::Spec;
use crate::process::stack::{Frame, NativeStacks, Thread};
use crate::time::clock::Instant;
use crate::time::stop::Stop;

struct Debugger {
    program: &'static str,
    /// The process id follows.
    args: &'static [&'static str],
    /// Matches a thread's heading, with its `id`.
    thread: &'static str,
    /// Matches a frame, with `function`, `file` and `line`, each optional.
    frame: &'static str,
}

const DEBUGGERS: [Debugger; 3] = [
    Debugger {
        program: "py-spy",
        args: &["dump", "--full-filenames", "--pid"],
        thread: r"^Thread (?<id>\d+)?",
        frame: r"^ {4}(?:0x[0-9a-f]+|(?<function>.+?)) \((?<file>[^()]*?)(?::(?<line>\d+))?\)$",
    },
    Debugger {
        program: "gdb",
        // It must not fetch or run anything. `--readnever` would be quicker, and loses the unwind tables.
        args: &[
            "-nx",
            "-batch",
            "-iex",
            "set auto-load off",
            "-iex",
            "set debuginfod enabled off",
            "-iex",
            "set width 0",
            "-iex",
            "set print frame-arguments none",
            "-ex",
            "thread apply all -ascending -c bt 100",
            "-p",
        ],
        thread: r"^Thread \d+ .*?(?:LWP|process) (?<id>\d+)",
        frame: r"^#\d+ +(?:0x[0-9a-f]+ in )?(?:\?\?|(?<function>.+?)) \([^()]*\)(?: (?:from|at) (?<file>.+?)(?::(?<line>\d+))?)?$",
    },
    Debugger {
        program: "eu-stack",
        args: &["-m", "-n", "100", "-p"],
        thread: r"^TID (?<id>\d+)",
        frame: r"^#\d+ +0x[0-9a-f]+(?: (?<function>.*?))??(?: - (?<file>\S+))?$",
    },
];

const FOR_PYTHON: [usize; 1] = [0];
const FOR_NATIVE_CODE: [usize; 2] = [1, 2];

/// These debuggers read only what Linux has.
fn lacks_native_stacks(process: &Process) -> bool {
    cfg!(target_os = "linux") && matches!(process.stacks, Some(Err(_)))
}

fn lacks_python_stacks(process: &Process) -> bool {
    let mut frames = process.threads().iter().flat_map(|thread| &thread.frames);
    process.python.is_empty() && frames.any(|frame| frame.function.starts_with("_PyEval_EvalFrame"))
}

pub(crate) fn could_add_to(process: &Process) -> bool {
    lacks_native_stacks(process) || lacks_python_stacks(process)
}

pub(crate) async fn add_to(process: &mut Process, host: &Host, deadline: Instant, stop: &Stop) {
    let pid = process.id;
    let ask = |debuggers| first_answer(debuggers, host, pid, deadline, stop);
    if lacks_native_stacks(process)
        && let Some(stacks) = ask(&FOR_NATIVE_CODE[..]).await
    {
        process.stacks = Some(Ok(stacks));
    }
    if lacks_python_stacks(process)
        && let Some(stacks) = ask(&FOR_PYTHON[..]).await
    {
        process.python = stacks.threads;
        process
            .python
            .sort_by_key(|thread| thread.id != Some(process.id.0));
    }
}

/// The stacks from the first of these `debuggers` that is installed and answers.
async fn first_answer(
    debuggers: &[usize],
    host: &Host,
    pid: ProcessId,
    deadline: Instant,
    stop: &Stop,
) -> Option<NativeStacks> {
    let installed: Vec<_> = debuggers
        .iter()
        .filter_map(|&index| Some((index, locate(DEBUGGERS[index].program)?)))
        .collect();
    for (tried, (index, path)) in installed.iter().enumerate() {
        let debugger = &DEBUGGERS[*index];
        let left = deadline.remaining();
        if left < Duration::from_millis(50) || stop.get().is_some() {
            break;
        }
        // One that never answers must leave time for the next.
        let limit = if tried + 1 < installed.len() {
            left / 2
        } else {
            left
        };
        let command = Spec::new([path.to_string_lossy()], "/".as_ref())
            .args(debugger.args.iter().copied())
            .args([pid.to_string()]);
        let ran = run_once(host, &command, limit, stop).await;
        let threads = ran
            .map(|ran| parse(*index, &ran.stdout))
            .unwrap_or_default();
        if !threads.is_empty() {
            return Some(NativeStacks {
                debugger: Some(debugger.program.into()),
                threads,
                ..NativeStacks::default()
            });
        }
    }
    None
}

/// On the `PATH`, or beside us, where `pip install 'shardwatch[stacks]'` puts py-spy.
fn locate(program: &str) -> Option<PathBuf> {
    let beside = || {
        std::env::current_exe()
            .ok()
            .map(|own| own.with_file_name(format!("{program}{EXE_SUFFIX}")))
            .filter(|path| path.is_file())
    };
    which::which(program).ok().or_else(beside)
}

fn parse(debugger: usize, lines: &[String]) -> Vec<Thread> {
    static PATTERNS: LazyLock<Vec<[Regex; 2]>> = LazyLock::new(|| {
        DEBUGGERS
            .iter()
            .map(|tool| {
                [tool.thread, tool.frame].map(|text| Regex::new(text).expect("a fixed pattern"))
            })
            .collect()
    });
    let [heading, frame] = &PATTERNS[debugger];
    let mut threads: Vec<Thread> = Vec::new();
    for line in lines {
        if let Some(found) = heading.captures(line) {
            let id = found.name("id").and_then(|id| id.as_str().parse().ok());
            threads.push(Thread {
                title: line.trim_end_matches(':').into(),
                id,
                ..Thread::default()
            });
        } else if let (Some(found), Some(thread)) = (frame.captures(line), threads.last_mut()) {
            let part = |name| found.name(name).map_or("", |part| part.as_str());
            thread.frames.push(Frame {
                function: part("function").into(),
                file: part("file").into(),
                line: part("line").parse().ok(),
                ..Frame::default()
            });
        }
    }
    threads.retain(|thread| !thread.frames.is_empty());
    threads
}
