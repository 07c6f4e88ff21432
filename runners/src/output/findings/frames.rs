//! Tells the frames that say something about a test from those of runtimes, bindings and harnesses.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;
use shardwatch_reports::text;
use shardwatch_watchdog::{Frame, Thread};

/// Parts of the paths of Python files that run tests and are no part of them.
const PYTHON_MACHINERY: [&str; 15] = [
    "/_pytest/",
    "/unittest/case.py",
    "/unittest/main.py",
    "/unittest/runner.py",
    "/unittest/suite.py",
    "/observer/sitecustomize.py",
    "/pluggy/",
    "/shardwatch_pytest/",
    "/pytest/__main__.py",
    "/runpy.py",
    "/xdist/",
    "/execnet/",
    "<frozen ",
    "/bin/pytest",
    "/pytest.exe/",
];
/// Parts of the names of native functions above which a stack holds only a runtime or a harness.
const RUNTIME_FUNCTIONS: [&str; 13] = [
    "__rust_begin_short_backtrace",
    "__libc_start",
    "start_thread",
    "_pthread_start",
    "BaseThreadInitThunk",
    "RtlUserThreadStart",
    "invoke_main",
    "HandleExceptionsInMethod",
    "HandleSehExceptionsInMethod",
    "testing::Test::Run",
    "RunContext::invokeActiveTestCase",
    "TestCaseHandle::invoke",
    "doctest::Context::run",
];
/// How the functions start that lead from Python into native code.
const BINDING_FUNCTIONS: [&str; 4] = ["nanobind::", "nb_", "pybind11::", "ffi_"];
/// How the names of the libraries start that do so.
const BINDING_LIBRARIES: [&str; 3] = ["libffi", "ffi-", "_ctypes."];
/// In small letters.
const SYSTEM_LIBRARIES: [&str; 19] = [
    "libc.",
    "libc-",
    "libc++",
    "libstdc++",
    "libpthread",
    "libgcc_s",
    "libm.",
    "ld-linux",
    "ld-musl",
    "[vdso]",
    "libsystem_",
    "dyld",
    "ntdll.",
    "kernel32.",
    "kernelbase.",
    "ucrtbase",
    "msvcrt.",
    "msvcp",
    "vcruntime",
];
/// How the functions of standard libraries start, which may be compiled into any binary.
const SYSTEM_FUNCTIONS: [&str; 9] = [
    "std::",
    "core::",
    "alloc::",
    "<std::",
    "<core::",
    "<alloc::",
    "__gthread",
    "__gnu_cxx",
    "__rustc::",
];
/// Parts of the names of functions that wait for a lock, as opposed to an event.
const LOCK_FUNCTIONS: [&str; 12] = [
    "pthread_mutex_lock",
    "pthread_mutex_timedlock",
    "pthread_rwlock_",
    "pthread_spin_lock",
    "lll_lock_wait",
    "_contended",
    "mtx_lock",
    "flock",
    "lockf",
    "psynch_mutexwait",
    "EnterCriticalSection",
    "AcquireSRWLock",
];
const LONGEST_NAME: usize = 120;

/// The function's name, without parameters and with long template arguments left out.
pub fn short_name(frame: &Frame) -> String {
    static NOISE: LazyLock<Regex> = LazyLock::new(|| {
        let noise = r"\(anonymous namespace\)::|\[[0-9a-f]{12,16}\]|::h[0-9a-f]{16}$|\[abi:\w+\]|\([^()]+\)( const)?$";
        Regex::new(noise).expect("a fixed pattern")
    });
    let mut name = NOISE.replace_all(&frame.function, "").into_owned();
    if name.len() > LONGEST_NAME / 2 && !name.starts_with('<') {
        name = without_template_arguments(&name);
    }
    text::shorten(&name, LONGEST_NAME).into_owned()
}

fn without_template_arguments(name: &str) -> String {
    let mut short = String::new();
    let mut depth = 0_usize;
    for character in name.chars() {
        match character {
            '<' if !short.trim_end_matches('<').ends_with("operator") => {
                if depth == 0 {
                    short += "<…>";
                }
                depth += 1;
            }
            '>' if depth > 0 => depth -= 1,
            _ if depth == 0 => short.push(character),
            _ => {}
        }
    }
    short
}

pub fn is_python(frame: &Frame) -> bool {
    frame.address.is_none() && (frame.file.ends_with(".py") || frame.file.starts_with('<'))
}

pub(super) fn is_the_suites(frame: &Frame) -> bool {
    // xdist starts its workers from a string.
    let is_bootstrap = frame.file == "<string>" && frame.function == "<module>";
    is_python(frame)
        && !is_bootstrap
        && !PYTHON_MACHINERY
            .iter()
            .any(|part| frame.file.contains(part))
}

fn starts_with_any(text: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| text.starts_with(start))
}

/// An outside debugger gives the library in place of the file.
fn library(frame: &Frame) -> &str {
    let path = if frame.library.is_empty() {
        &frame.file
    } else {
        &frame.library
    };
    path.rsplit('/').next().unwrap_or_default()
}

/// Whether the frame is a language's own, and so only ever does what it is told.
pub(super) fn is_system(frame: &Frame) -> bool {
    starts_with_any(&library(frame).to_lowercase(), &SYSTEM_LIBRARIES)
        || starts_with_any(&frame.function, &SYSTEM_FUNCTIONS)
        || ["/include/c++/", "/rustc/", "/rustlib/src/"]
            .iter()
            .any(|part| frame.file.contains(part))
        || frame.file.ends_with("/threading.py")
}

pub(super) fn waits_for_a_lock(thread: &Thread) -> bool {
    let mut innermost = thread
        .frames
        .iter()
        .take_while(|frame| is_system(frame) || frame.function.contains("_lock"));
    innermost.any(|frame| {
        LOCK_FUNCTIONS
            .iter()
            .any(|part| frame.function.contains(part))
    })
}

/// The relevant frames below the interpreter or the runtime, with each function once.
pub(super) fn native(frames: &[Frame]) -> Vec<&Frame> {
    let is_interpreter = |frame: &Frame| {
        starts_with_any(
            library(frame),
            &["libpython", "python3", "python.exe", "Python"],
        ) || starts_with_any(&frame.function, &["Py", "_Py"])
    };
    let is_runtime = |frame: &Frame| {
        frame.function == "_start"
            || RUNTIME_FUNCTIONS
                .iter()
                .any(|name| frame.function.contains(name))
    };
    let is_binding = |frame: &Frame| {
        starts_with_any(&frame.function, &BINDING_FUNCTIONS)
            || starts_with_any(library(frame), &BINDING_LIBRARIES)
    };
    let inner: Vec<_> = frames
        .iter()
        .take_while(|frame| !is_interpreter(frame) && !is_runtime(frame))
        .filter(|frame| !is_binding(frame))
        .collect();
    // Of the system's frames, those at the top say what it waits for or dies of.
    let top = inner.iter().take_while(|frame| is_system(frame));
    let named: Vec<_> = top
        .filter(|frame| !frame.function.is_empty() && !frame.is_inlined)
        .collect();
    let mut kept: Vec<&Frame> = named
        .first()
        .into_iter()
        .chain(named.last())
        .map(|frame| **frame)
        .collect();
    kept.extend(inner.iter().filter(|frame| !is_system(frame)));
    // A run of frames without names says no more than its first.
    kept.dedup_by(|frame, before| {
        frame.function.is_empty() && before.function.is_empty() && frame.library == before.library
    });
    // Recursion repeats the same few functions.
    let mut seen = HashSet::new();
    kept.retain(|frame| frame.function.is_empty() || seen.insert(&frame.function));
    kept
}
