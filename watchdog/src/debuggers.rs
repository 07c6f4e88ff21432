//! Gets native stacks from the first debugger that is installed and answers.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use crate::clock::Instant;
use crate::helper::run_once;
use crate::host::Host;
use crate::process::ProcessId;
use crate::spec::Spec;
use crate::stack::{Frame, NativeStacks, Thread};
use crate::stop::Stop;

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
        args: &["dump", "--native", "--full-filenames", "--pid"],
        thread: r"^Thread (?<id>\d+)?",
        frame: r"^ {4}(?:0x[0-9a-f]+|(?<function>.+?)) \((?<file>[^()]*?)(?::(?<line>\d+))?\)$",
    },
    Debugger {
        program: "gdb",
        // Without debug information gdb answers in a second or two, and it must not fetch or run
        // anything.
        args: &[
            "-nx",
            "-batch",
            "--readnever",
            "-iex",
            "set auto-load off",
            "-iex",
            "set debuginfod enabled off",
            "-iex",
            "set width 0",
            "-ex",
            "thread apply all -ascending -c bt 100",
            "-p",
        ],
        thread: r"^Thread \d+ .*?(?:LWP|process) (?<id>\d+)",
        frame: r"^#\d+ +(?:0x[0-9a-f]+ in )?(?:\?\?|(?<function>.+?)) \(\)(?: from (?<file>.+))?$",
    },
    Debugger {
        program: "eu-stack",
        args: &["-m", "-n", "100", "-p"],
        thread: r"^TID (?<id>\d+)",
        frame: r"^#\d+ +0x[0-9a-f]+(?: (?<function>.*?))??(?: - (?<file>\S+))?$",
    },
];

/// A process's native stacks. The error says why there are none, and what to do about it.
pub(crate) async fn stacks(
    host: &Host,
    pid: ProcessId,
    deadline: Instant,
    stop: &Stop,
) -> Result<NativeStacks, String> {
    let installed: Vec<_> = DEBUGGERS
        .iter()
        .enumerate()
        .filter_map(|(at, tool)| Some((at, locate(tool.program)?)))
        .collect();
    let mut complaints = Vec::new();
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
        let command =
            Spec::new([path.to_string_lossy()], "/".as_ref()).args(debugger.args.iter().copied());
        let complaint = match run_once(host, &command.args([pid.to_string()]), limit, stop).await {
            Ok(ran) => match parse(*index, &ran.stdout) {
                threads if threads.is_empty() => ran.complaint(),
                threads => {
                    return Ok(NativeStacks {
                        debugger: debugger.program,
                        threads,
                    });
                }
            },
            Err(error) => format!("{error:#}"),
        };
        complaints.push(format!(
            "{} {}",
            debugger.program,
            complaint.lines().next().unwrap_or_default()
        ));
    }
    let untried = DEBUGGERS
        .iter()
        .enumerate()
        .filter(|(at, _)| installed.iter().all(|(index, _)| index != at));
    let untried: Vec<_> = untried.map(|(_, debugger)| debugger.program).collect();
    complaints.extend(
        (!untried.is_empty()).then(|| format!("install {} to get them", untried.join(" or "))),
    );
    Err(format!(
        "no native stacks: {}",
        if complaints.is_empty() {
            "no time was left".into()
        } else {
            complaints.join("; ")
        }
    ))
}

/// On the `PATH`, or beside us, where `pip install 'shardwatch[stacks]'` puts py-spy.
fn locate(program: &str) -> Option<PathBuf> {
    let beside = || {
        std::env::current_exe()
            .ok()
            .map(|own| own.with_file_name(program))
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
                frames: Vec::new(),
            });
        } else if let (Some(found), Some(thread)) = (frame.captures(line), threads.last_mut()) {
            let part = |name| found.name(name).map_or("", |part| part.as_str());
            thread.frames.push(Frame {
                function: part("function").into(),
                file: part("file").into(),
                line: part("line").parse().ok(),
            });
        }
    }
    threads.retain(|thread| !thread.frames.is_empty());
    threads
}
