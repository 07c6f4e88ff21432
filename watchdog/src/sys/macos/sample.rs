//! Takes the stacks of living processes with Apple's `sample`, and reads its report.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::Sender;
use std::sync::{Arc, LazyLock, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use regex::Regex;
use shardwatch_unwinder::readable_name;

use crate::process::stack::{Frame, NativeStacks, Thread};
use crate::sys::news::{News, Taken};
use crate::sys::posix::control::start_afresh;
use crate::sys::posix::talk::Answer;
use crate::sys::{Pid, ROLE};

/// On Linux, tests put a stand-in on the `PATH`.
const PROGRAM: &str = if cfg!(target_os = "macos") {
    "/usr/bin/sample"
} else {
    "sample"
};
/// Each takes a second.
const MOST_AT_ONCE: usize = 8;
const POLL: Duration = Duration::from_millis(20);

/// Has an answer sent for each of `pids` within `limit`, and returns at once.
pub(super) fn take_all(pids: Vec<Pid>, limit: Duration, scratch: &Path, answer: &Sender<Answer>) {
    let deadline = Instant::now() + limit;
    let threads = pids.len().min(MOST_AT_ONCE);
    let queue = Arc::new(Mutex::new(pids.into_iter()));
    for _ in 0..threads {
        let queue = queue.clone();
        let scratch = scratch.to_owned();
        let answer = answer.clone();
        // With no room for a thread there is no answer, which the runner allows for.
        let _ = thread::Builder::new().spawn(move || {
            while let Some(pid) = queue.lock().ok().and_then(|mut pids| pids.next()) {
                let taken = Taken {
                    pid,
                    command: String::new(),
                    rank: None,
                    stacks: take(pid, deadline, &scratch.join(format!("sample-{pid}"))),
                };
                let _ = answer.send(Answer::News(News::Stacks(taken)));
            }
        });
    }
}

fn take(pid: Pid, deadline: Instant, file: &Path) -> Result<NativeStacks, String> {
    let too_late = || Err("evidence-timeout was reached".into());
    if Instant::now() >= deadline {
        return too_late();
    }
    let mut command = Command::new(PROGRAM);
    // One second, with a look every 10 ms.
    command
        .args([
            &pid.to_string(),
            "1",
            "10",
            "-mayDie",
            "-fullPaths",
            "-file",
        ])
        .arg(file)
        .env_remove(ROLE)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    start_afresh(&mut command);
    let mut child = command
        .spawn()
        .map_err(|error| format!("cannot run `{PROGRAM}`: {error}"))?;
    while matches!(child.try_wait(), Ok(None)) {
        if Instant::now() >= deadline {
            let _ = child.kill();
            let _ = child.wait();
            return too_late();
        }
        thread::sleep(POLL);
    }
    let report = std::fs::read(file).unwrap_or_default();
    let _ = std::fs::remove_file(file);
    let threads = parse(&String::from_utf8_lossy(&report));
    if threads.is_empty() {
        return Err("`sample` could not read it, as with the system's own programs".into());
    }
    Ok(NativeStacks {
        debugger: Some("sample".into()),
        threads,
        ..NativeStacks::default()
    })
}

/// Each thread, with the stack in which it was seen most often.
///
/// The report has a tree of calls for each thread, outermost first, in which the most frequent
/// branch comes first. So that stack is the run of lines that each go deeper than the last.
fn parse(report: &str) -> Vec<Thread> {
    static LINE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^([ +!:|]+)\d+ (.*)$").expect("a fixed pattern"));
    let graph = report.lines().skip_while(|line| *line != "Call graph:");
    let mut threads: Vec<Thread> = Vec::new();
    let mut heading_depth = None;
    // `None` once the thread's first branch has ended.
    let mut last_depth = None;
    for line in graph.skip(1).map_while(|line| LINE.captures(line)) {
        let depth = line[1].len();
        if depth == *heading_depth.get_or_insert(depth) {
            threads.push(thread_of(&line[2]));
            last_depth = Some(depth);
        } else if let Some(thread) = threads.last_mut()
            && last_depth.is_some_and(|last| depth > last)
        {
            thread.frames.push(frame_of(&line[2]));
            last_depth = Some(depth);
        } else {
            last_depth = None;
        }
    }
    threads.retain(|thread| !thread.frames.is_empty());
    for thread in &mut threads {
        thread.frames.reverse();
    }
    threads
}

/// Reads `Thread_81: name` or `Thread_80   DispatchQueue_1: com.apple.main-thread  (serial)`.
fn thread_of(heading: &str) -> Thread {
    let rest = heading.trim_start_matches("Thread_");
    let (id, name) = rest.split_at(rest.find([' ', ':']).unwrap_or(rest.len()));
    let name = name.trim_start_matches([' ', ':']);
    Thread {
        title: format!("thread {id} \"{name}\""),
        id: id.parse().ok(),
        is_first: name.contains("com.apple.main-thread") || name.starts_with("Main Thread"),
        ..Thread::default()
    }
}

/// Reads `function  (in library) + 12  [0x1042]  file.cpp:7`. All but the function may be missing.
fn frame_of(call: &str) -> Frame {
    static CALL: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = concat!(
            r"^(?<function>.*?)(?:  \(in (?<library>.*?)\))?(?:  load address \S+)?(?: \+ \S+)?",
            r"(?:  \[0x(?<address>[0-9a-f]+)[^\]]*\])?(?:  (?<file>\S.*):(?<line>\d+))?$"
        );
        Regex::new(pattern).expect("a fixed pattern")
    });
    let found = CALL.captures(call);
    let part = |name| found.as_ref()?.name(name).map(|part| part.as_str());
    let function = part("function").filter(|name| *name != "???");
    let library = part("library").filter(|name| *name != "<unknown binary>");
    let line = part("line").and_then(|line| line.parse().ok());
    // Code that the compiler has made up is on line 0.
    let line = line.filter(|line| *line != 0);
    let file = line.and(part("file")).or(library);
    Frame {
        function: function.map(readable_name).unwrap_or_default(),
        file: file.unwrap_or_default().into(),
        line,
        library: library.unwrap_or_default().into(),
        address: part("address").and_then(|digits| u64::from_str_radix(digits, 16).ok()),
        is_signal: function == Some("_sigtramp"),
        ..Frame::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPORT: &str = "\
Analysis of sampling tiles (pid 77) every 10 milliseconds

Call graph:
    90 Thread_501   DispatchQueue_1: com.apple.main-thread  (serial)
    + 90 start  (in dyld) + 6000  [0x180]
    +   90 gpu::Queue::wait(int, char const*)  (in tiles) + 52,60  [0x1004,0x1008]  /my src/queue.cpp:41
    +     70 ???  (in Metal)  load address 0x19000 + 0x2f0  [0x192f0]
    +     ! 60 -[_MTLCommandBuffer waitUntilCompleted]  (in Metal) + 8  [0x19400]
    +     ! 10 rare  (in tiles) + 1  [0x1100]
    +     !   10 rarer  (in tiles) + 1  [0x1200]
    +     20 other  (in tiles) + 4  [0x1300]
    90 Thread_502: loader
      90 _RNvCs1234_1k5spins  (in libk.dylib) + 4  [0x2000]  /<compiler-generated>:0
        90 ???  (in <unknown binary>)  [0x7000]

Total number in stack (recursive counted multiple, when >=5):
        5       start  (in dyld) + 6000  [0x180]
";

    #[test]
    fn each_thread_has_its_most_frequent_stack() {
        let threads = parse(REPORT);
        let show = |frame: &Frame| format!("{}|{}|{:?}", frame.function, frame.file, frame.line);
        let stacks: Vec<Vec<_>> = threads
            .iter()
            .map(|thread| thread.frames.iter().map(show).collect())
            .collect();
        assert_eq!(
            stacks,
            [
                &[
                    "-[_MTLCommandBuffer waitUntilCompleted]|Metal|None",
                    "|Metal|None",
                    "gpu::Queue::wait(int, char const*)|/my src/queue.cpp|Some(41)",
                    "start|dyld|None",
                ][..],
                &["||None", "k::spins|libk.dylib|None"],
            ]
        );
        assert_eq!(threads[0].frames[2].address, Some(0x1004));
        assert_eq!((threads[0].id, threads[0].is_first), (Some(501), true));
        assert_eq!(threads[1].title, "thread 502 \"loader\"");
        assert!(!threads[1].is_first);
    }

    #[test]
    fn a_report_that_is_cut_anywhere_gives_no_more_than_the_whole() {
        for end in 0..REPORT.len() {
            let threads = parse(&REPORT[..end]);
            assert!(threads.len() <= 2 && threads.iter().all(|thread| thread.frames.len() <= 4));
        }
    }
}
