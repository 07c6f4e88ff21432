//! The stacks of a process that hung or died, and which of their frames explain it.
//!
//! Choosing them takes knowing each framework's own frames, which say nothing about a test.

use std::collections::HashSet;

use shardwatch_watchdog::{Frame, ProcessId, Snapshot, Thread};

/// Parts of the paths of Python files that run tests and are no part of them.
const PYTHON_MACHINERY: [&str; 9] = [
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
/// Parts of the names of native functions above which a stack holds only a runtime or a harness.
const RUNTIME_FUNCTIONS: [&str; 5] = [
    "__rust_begin_short_backtrace",
    "FnOnce::call_once",
    "__libc_start",
    "start_thread",
    "HandleExceptionsInMethod",
];
/// How the functions start that lead from Python into native code.
const BINDING_FUNCTIONS: [&str; 4] = ["nanobind::", "nb_", "pybind11::", "ffi_"];

#[derive(Default)]
pub struct Findings {
    pub snapshot: Snapshot,
    /// The process that runs the tests, where that is known, and its Python threads.
    pub main: Option<ProcessId>,
    pub python: Vec<Thread>,
}

/// The frames that explain a hang or a crash, innermost first.
#[derive(Default)]
pub struct Telling<'a> {
    /// The title of the process that the native frames are from, unless that goes without saying.
    pub process: Option<String>,
    pub native: Vec<&'a Frame>,
    /// Why there are no native frames, and what to do about it.
    pub complaint: Option<&'a str>,
    /// Only the suite's own.
    pub python: Vec<&'a Frame>,
}

impl Findings {
    /// What to call `python`, once `is_worth_showing` has been applied to its frames.
    pub const PYTHON_TITLE: &str = "Python stacks, without pytest's frames";

    pub fn is_worth_showing(frame: &Frame) -> bool {
        !frame.is_python() || is_the_suites(frame)
    }

    pub fn telling(&self) -> Telling<'_> {
        let processes = self.snapshot.by_interest(self.main);
        let main = processes
            .iter()
            .find(|process| Some(process.id) == self.main);
        let mut python = python_thread(&self.python).or_else(|| python_thread(main?.threads()));
        let mut telling = Telling::default();
        if let Some(process) = processes.first() {
            let is_obvious = self
                .main
                .map_or(processes.len() == 1, |main| main == process.id);
            telling.process = (!is_obvious).then(|| process.title());
            let threads = process.threads();
            let thread = process
                .busiest_thread()
                .or_else(|| libtest_thread(threads))
                .or(process.main_thread())
                .or(threads.first());
            telling.native = thread.map(native_frames).unwrap_or_default();
            if let Some(Err(complaint)) = &process.stacks {
                telling.complaint = Some(complaint);
            }
            python = python.or(python_thread(threads));
        }
        if let Some(thread) = python {
            telling.python = thread
                .frames
                .iter()
                .filter(|frame| is_the_suites(frame))
                .collect();
        }
        telling
    }
}

/// The thread that libtest started for the test. Its main thread only waits for that one.
fn libtest_thread(threads: &[Thread]) -> Option<&Thread> {
    let is_harness = |thread: &Thread| {
        thread
            .frames
            .iter()
            .any(|frame| frame.function.contains("run_tests_console"))
    };
    if !threads.iter().any(is_harness) {
        return None;
    }
    threads
        .iter()
        .filter(|thread| !is_harness(thread))
        .min_by_key(|thread| thread.id)
}

/// The first thread that is in the suite's code. When the main one only waits for others to end,
/// one of those.
fn python_thread(threads: &[Thread]) -> Option<&Thread> {
    let is_at_work = |thread: &&Thread| {
        thread
            .frames
            .iter()
            .any(|frame| is_the_suites(frame) && !frame.file.ends_with("/threading.py"))
    };
    let crashed = threads
        .iter()
        .filter(|thread| thread.title.starts_with("Current"))
        .find(is_at_work);
    let waiting = threads
        .iter()
        .find(|thread| thread.frames.iter().any(is_the_suites));
    crashed.or(threads.iter().find(is_at_work)).or(waiting)
}

fn is_the_suites(frame: &Frame) -> bool {
    // xdist starts its workers from a string.
    let is_bootstrap = frame.file == "<string>" && frame.function == "<module>";
    frame.is_python()
        && !is_bootstrap
        && !PYTHON_MACHINERY
            .iter()
            .any(|part| frame.file.contains(part))
}

/// The named frames below the interpreter or the runtime, with each function once.
fn native_frames(thread: &Thread) -> Vec<&Frame> {
    let is_interpreter = |frame: &Frame| {
        let library = frame.file.rsplit('/').next().unwrap_or_default();
        library.starts_with("libpython")
            || ["Py", "_Py"]
                .iter()
                .any(|start| frame.function.starts_with(start))
    };
    let is_runtime = |frame: &Frame| {
        RUNTIME_FUNCTIONS
            .iter()
            .any(|name| frame.function.contains(name))
    };
    let is_binding = |frame: &Frame| {
        BINDING_FUNCTIONS
            .iter()
            .any(|start| frame.function.starts_with(start))
    };
    let inner = thread
        .frames
        .iter()
        .take_while(|frame| !frame.is_python() && !is_interpreter(frame) && !is_runtime(frame));
    let mut named: Vec<_> = inner
        .filter(|frame| !frame.function.is_empty() && !is_binding(frame))
        .collect();
    // Recursion repeats the same few functions.
    let mut seen = HashSet::new();
    named.retain(|frame| seen.insert(frame.short_name()));
    named
}
