//! Decides from a program's file whether it and its children are traced.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use shardwatch_unwinder::traits_of;

use crate::sys::Pid;

/// They run another program as their child, and do not care who traces that.
const WRAPPERS: [&str; 19] = [
    "ash",
    "bash",
    "busybox",
    "cargo",
    "cmake",
    "ctest",
    "dash",
    "flock",
    "hydra_pmi_proxy",
    "micromamba",
    "mpiexec.hydra",
    "orterun",
    "pixi",
    "prte",
    "sh",
    "time",
    "timeout",
    "uv",
    "zsh",
];
/// They stand between the kernel and a program, so the stacks would be theirs. The loader hides what it
/// starts, which may check for leaks.
const CHECKERS: [&str; 5] = [
    "compute-sanitizer",
    "ld-linux",
    "memcheck-",
    "qemu-",
    "valgrind",
];

/// Those that do not call `ptrace` from their own file.
const DEBUGGERS: [&str; 3] = ["eu-stack", "lldb", "py-spy"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Plain,
    Wrapper,
    /// It must not be traced. LeakSanitizer would fail a run that passes.
    Checker,
    /// It may want to trace a process that we do.
    Debugger,
}

/// The programs that have been looked at, by device, inode and time of change.
#[derive(Default)]
pub(super) struct Programs(HashMap<[i64; 4], Kind>);

impl Programs {
    /// What the program is that the process runs.
    pub(super) fn kind_of(&mut self, pid: Pid) -> Kind {
        let path = format!("/proc/{pid}/exe");
        let Ok(file) = fs::metadata(&path) else {
            return Kind::Plain;
        };
        if preloads_a_leak_checker(pid) {
            return Kind::Checker;
        }
        let identity = [
            file.dev() as i64,
            file.ino() as i64,
            file.ctime(),
            file.ctime_nsec(),
        ];
        *self.0.entry(identity).or_insert_with(|| examine(&path))
    }
}

fn examine(path: &str) -> Kind {
    let name = name_of(path);
    let traits = traits_of(Path::new(path)).unwrap_or_default();
    if WRAPPERS.contains(&name.as_str()) {
        Kind::Wrapper
    } else if traits.checks_leaks || CHECKERS.iter().any(|start| name.starts_with(start)) {
        Kind::Checker
    } else if traits.calls_ptrace || DEBUGGERS.iter().any(|start| name.starts_with(start)) {
        Kind::Debugger
    } else {
        Kind::Plain
    }
}

/// The name of the file that a link in `/proc` leads to.
pub(super) fn name_of(link: &str) -> String {
    let target = fs::read_link(link).unwrap_or_default();
    target
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

fn preloads_a_leak_checker(pid: Pid) -> bool {
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    let mut variables = environment.split(|byte| *byte == 0);
    let preloaded = variables.find_map(|variable| variable.strip_prefix(b"LD_PRELOAD="));
    let preloaded = String::from_utf8_lossy(preloaded.unwrap_or_default());
    preloaded.contains("asan") || preloaded.contains("lsan")
}
