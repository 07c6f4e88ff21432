//! Gets Python's frames from py-spy, for a process that runs no plugin of ours.

use std::env::consts::EXE_SUFFIX;
use std::path::PathBuf;
use std::sync::LazyLock;

use regex::Regex;

use super::helper::run_once;
use super::host::Host;
use crate::process::facts::Process;
use crate::process::spec::Spec;
use crate::process::stack::{Frame, Thread};
use crate::time::clock::Instant;
use crate::time::stop::Stop;

static HEADING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^Thread (?<id>\d+)?").expect("a fixed pattern"));
static FRAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^ {4}(?:0x[0-9a-f]+|(?<function>.+?)) \((?<file>[^()]*?)(?::(?<line>\d+))?\)$")
        .expect("a fixed pattern")
});

pub(crate) fn could_add_to(process: &Process) -> bool {
    let mut frames = process.threads().iter().flat_map(|thread| &thread.frames);
    process.python.is_empty() && frames.any(|frame| frame.function.starts_with("_PyEval_EvalFrame"))
}

pub(crate) async fn add_to(process: &mut Process, host: &Host, deadline: Instant, stop: &Stop) {
    let limit = deadline.remaining();
    let Some(program) = locate().filter(|_| !limit.is_zero()) else {
        return;
    };
    let command = Spec::new([program.to_string_lossy()], "/".as_ref())
        .args(["dump", "--full-filenames", "--pid"])
        .args([process.id.to_string()]);
    if let Ok(ran) = run_once(host, &command, limit, stop).await {
        let main_thread = Some(process.id.0);
        process.python = parse(&ran.stdout);
        process
            .python
            .sort_by_key(|thread| thread.id != main_thread);
    }
}

/// On the `PATH`, or beside us, where `pip install 'shardwatch[stacks]'` puts it.
fn locate() -> Option<PathBuf> {
    which::which("py-spy").ok().or_else(|| {
        let own = std::env::current_exe().ok()?;
        Some(own.with_file_name(format!("py-spy{EXE_SUFFIX}"))).filter(|path| path.is_file())
    })
}

fn parse(lines: &[String]) -> Vec<Thread> {
    let mut threads: Vec<Thread> = Vec::new();
    for line in lines {
        if let Some(found) = HEADING.captures(line) {
            threads.push(Thread {
                title: line.trim_end_matches(':').into(),
                id: found.name("id").and_then(|id| id.as_str().parse().ok()),
                ..Thread::default()
            });
        } else if let (Some(found), Some(thread)) = (FRAME.captures(line), threads.last_mut()) {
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
