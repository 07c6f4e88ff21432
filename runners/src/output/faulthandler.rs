//! Python stacks from `faulthandler`, which works while native code holds the interpreter lock.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use camino::Utf8Path;
use regex::{Captures, Regex};
use serde::Deserialize;
use shardwatch_watchdog::{
    CrashPipe, Frame, Process, ProcessId, Signal, Termination, Thread, ask_for_python_stacks,
    catches_signal, clock, parse_signal, signal_and_wake,
};

use crate::paths::files;

const POLL: Duration = Duration::from_millis(20);
const POLLS: usize = 20;
const MOST_READ: u64 = 2 << 20;
/// The first thing that `faulthandler` writes in a crash.
const ANNOUNCEMENT: &str = "Fatal Python error: ";

/// What it writes on Windows in place of that, at an exception that may yet be dealt with.
const EXCEPTION: &str = "Windows fatal exception: ";
/// How C's `abort` and `raise` end a process on Windows.
const ABORT_STATUS: i32 = 3;
/// How each announcement of a crash goes on, and what it means.
const CAUSES: [(&str, &str); 9] = [
    ("Segmentation", "SIGSEGV"),
    ("Aborted", "SIGABRT"),
    ("Illegal", "SIGILL"),
    ("Bus", "SIGBUS"),
    ("Floating", "SIGFPE"),
    ("access violation", "STATUS_ACCESS_VIOLATION"),
    ("stack overflow", "STATUS_STACK_OVERFLOW"),
    ("int divide by zero", "STATUS_INTEGER_DIVIDE_BY_ZERO"),
    ("page error", "STATUS_IN_PAGE_ERROR"),
];

/// What `unix.py` writes before the folder of a further rank.
const INVITATION: &str = "Listen also in ";

/// A Python process that writes its stacks to `file` when it crashes or gets `signal`.
#[derive(Clone)]
pub struct Dump {
    pub process: ProcessId,
    pub(crate) signal: i32,
    /// The signal that has it break off a test.
    pub(crate) interrupt: Option<i32>,
    pub(crate) file: Rc<File>,
}

/// What such a process says of itself in its first message.
#[derive(Clone, Copy, Deserialize)]
pub(crate) struct Greeting {
    pub pid: ProcessId,
    pub signal: i32,
    /// The signal that has it break off a test, where there is one.
    pub interrupt: Option<i32>,
}

impl Dump {
    pub(crate) fn new(greeting: Greeting, file: Rc<File>) -> Self {
        Self {
            process: greeting.pid,
            signal: greeting.signal,
            interrupt: greeting.interrupt,
            file,
        }
    }

    /// Opens the file for the stacks. It is kept open, since a test may remove it.
    pub(crate) fn open(path: &Utf8Path) -> io::Result<Rc<File>> {
        File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(path)
            .map(Rc::new)
    }

    /// Lets the keeper hold a crashing process for its native stacks. Python is not traced for them,
    /// since plugins attach to their own worker and libraries stop for a debugger.
    pub(crate) fn crash_pipe(folder: &Utf8Path) -> CrashPipe {
        CrashPipe {
            path: folder.join("crashes"),
            announcement: ANNOUNCEMENT.into(),
            copy: folder.join("stacks"),
            invitation: INVITATION.into(),
        }
    }

    /// Whether `process` can be asked for its stacks. A copy that ours has forked can too.
    pub fn serves(&self, process: &Process) -> bool {
        process.id == self.process || catches_signal(process.id, self.signal)
    }

    /// The stacks of `process` now, or none if it blocks the signal. This wakes it, so it comes
    /// after all other evidence.
    pub async fn request(&self, process: ProcessId) -> Vec<Thread> {
        let before = self.length();
        let mut seen = 0;
        ask_for_python_stacks(process, self.signal);
        for _ in 0..POLLS {
            clock::sleep(POLL).await;
            let length = self.length();
            if length > before && std::mem::replace(&mut seen, length) == length {
                break;
            }
        }
        parse(&self.read(before))
    }

    /// Has a worker break off the test that it is stuck in, and says whether it could be told to.
    pub fn interrupt(&self) -> bool {
        if let Some(signal) = self.interrupt {
            signal_and_wake(self.process, signal);
        }
        self.interrupt.is_some()
    }

    /// The stacks when a fatal signal came.
    pub fn final_stacks(&self) -> Vec<Thread> {
        parse(&self.fatal_dump(0))
    }

    /// As `final_stacks`, unless those are of an exception that was dealt with, and so are not
    /// those of the `termination`.
    pub fn stacks_at(&self, termination: &Termination) -> Vec<Thread> {
        let died_of = termination.signal();
        let is_another = died_of.is_some() && self.fatal_signal(0).as_ref() != died_of;
        match is_another && !self.has_announced_a_crash(0) {
            true => Vec::new(),
            false => self.final_stacks(),
        }
    }

    /// Whether it has said, after the first `from` bytes of the file, that it is about to die.
    pub(crate) fn has_announced_a_crash(&self, from: u64) -> bool {
        let from = self.length().saturating_sub(MOST_READ).max(from);
        self.read(from).contains(ANNOUNCEMENT)
    }

    /// What is known of a process that has gone: where it crashed, or was ended by its launcher.
    pub fn remains(&self) -> Process {
        let mut process = Process::crashed(self.process, String::new(), None);
        process.python = self.final_stacks();
        if process.python.is_empty() {
            process = Process::ended(self.process);
            process.python = parse(&self.read(0));
        }
        process
    }

    /// The signal that killed it, if only its parent knows its status. The first `from` bytes of
    /// the file are passed over.
    fn fatal_signal(&self, from: u64) -> Option<Signal> {
        let dump = self.fatal_dump(from);
        if let Some(rest) = dump.strip_prefix("code ") {
            return parse_signal(rest.split_whitespace().next()?);
        }
        parse_signal(CAUSES.iter().find(|(start, _)| dump.starts_with(start))?.1)
    }

    /// How it died, if a crash has begun after the first `from` bytes of the file.
    pub(crate) fn crash_since(&self, from: u64) -> Option<Termination> {
        match self.fatal_signal(from) {
            Some(signal) => Some(Termination::killed_by(signal)),
            None => self
                .has_announced_a_crash(from)
                .then_some(Termination::Lost),
        }
    }

    /// The abort that looks like this plain exit, if it was one.
    pub(crate) fn abort_behind(&self, termination: &Termination) -> Option<Termination> {
        let may_be_one = cfg!(windows) && termination.code() == Some(ABORT_STATUS);
        if may_be_one && self.has_announced_a_crash(0) {
            self.crash_since(0)
        } else {
            None
        }
    }

    fn fatal_dump(&self, from: u64) -> String {
        let text = self.read(self.length().saturating_sub(MOST_READ).max(from));
        let after = |mark: &str| Some(text.rfind(mark)? + mark.len());
        let start = after(ANNOUNCEMENT).max(after(EXCEPTION));
        start.map_or(String::new(), |start| text[start..].to_owned())
    }

    pub(crate) fn length(&self) -> u64 {
        self.file.metadata().map_or(0, |metadata| metadata.len())
    }

    fn read(&self, from: u64) -> String {
        let mut bytes = Vec::new();
        let mut file = &*self.file;
        let _ = file
            .seek(SeekFrom::Start(from))
            .and_then(|_| file.take(MOST_READ).read_to_end(&mut bytes));
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// The main thread, which the dump has last, comes first.
fn parse(dump: &str) -> Vec<Thread> {
    static FRAME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"^  File "(.*)", line ([0-9?]+) in (.*)$"#).expect("a fixed pattern")
    });
    let mut threads: Vec<Thread> = Vec::new();
    for line in dump.lines() {
        // From Python 3.14 on, a dump may end in a section on the C stack, which is no thread.
        let heading = line.strip_suffix(" (most recent call first):");
        if let Some(title) = heading.filter(|title| !title.ends_with("C stack trace")) {
            let digits = title
                .split_once("0x")
                .and_then(|(_, rest)| rest.split(' ').next());
            let address = digits
                .and_then(|digits| u64::from_str_radix(digits, 16).ok())
                .unwrap_or(0);
            threads.push(Thread {
                title: title.into(),
                memory: address..address,
                ..Thread::default()
            });
        } else if let (Some(found), Some(thread)) = (FRAME.captures(line), threads.last_mut()) {
            thread.frames.push(Frame {
                function: unescape(&found[3]),
                file: files::with_slashes(&unescape(&found[1])),
                line: found[2].parse().ok(),
                ..Frame::default()
            });
        }
    }
    threads.reverse();
    threads
}

/// The dump is ASCII, with other characters as `\xfc` or `\u4e2d`. A backslash stands for itself
/// too, as in `build\x64`.
fn unescape(text: &str) -> String {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\\(?:x[0189a-f][0-9a-f]|u[0-9a-f]{4}|U[0-9a-f]{8})").expect("a fixed pattern")
    });
    let character = |found: &Captures<'_>| {
        u32::from_str_radix(&found[0][2..], 16)
            .ok()
            .and_then(char::from_u32)
            .unwrap_or('?')
            .to_string()
    };
    ESCAPE.replace_all(text, character).into_owned()
}
