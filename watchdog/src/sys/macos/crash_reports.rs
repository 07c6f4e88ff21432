//! Finds and reads the report that macOS writes, a moment later, on a process that has crashed.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use serde::Deserialize;
use shardwatch_unwinder::readable_name;

use crate::process::stack::{Fault, Frame, NativeStacks, Thread};
use crate::process::termination::{Signal, Termination};
use crate::sys::Pid;
use crate::sys::news::Taken;
use crate::sys::parse_signal;

/// Below the user's home and, for root's processes, below `/`.
const FOLDER: &str = "Library/Logs/DiagnosticReports";
const REPORTED_SIGNALS: [&str; 7] = [
    "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGSEGV", "SIGSYS", "SIGTRAP",
];
/// In the run's temporary folder, which all its keepers share: a report has failed to come.
const MARK_OF_A_MISS: &str = "no-crash-report";
const POLL: Duration = Duration::from_millis(100);
/// Files are stamped by a coarser clock than ours.
const STAMP_ERROR: Duration = Duration::from_secs(1);

/// The report that is wanted.
pub(super) struct Search {
    signal: Signal,
    /// It is on one of these processes, of which the command is the first, or on a child that was too brief to be seen.
    pids: Vec<Pid>,
    since: SystemTime,
    pub limit: Duration,
}

impl Search {
    /// `None` if the system reports no such ending. The tree that had `pids` `began` then.
    pub(super) fn for_crash(
        termination: &Termination,
        pids: &[Pid],
        began: SystemTime,
        limit: Duration,
    ) -> Option<Self> {
        let signal = termination.signal()?;
        REPORTED_SIGNALS.contains(&&*signal.name).then(|| Self {
            signal: signal.clone(),
            pids: pids.to_vec(),
            since: began - STAMP_ERROR,
            limit,
        })
    }

    /// Newest first.
    fn new_files(&self, folder: &Path) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            if entry.path().extension().is_some_and(|end| end == "ips")
                && let Ok(written) = entry.metadata().and_then(|file| file.modified())
                && written >= self.since
            {
                files.push((written, entry.path()));
            }
        }
        files.sort();
        files.into_iter().rev().map(|(_, path)| path).collect()
    }

    fn wants(&self, report: &Report) -> bool {
        let is_ours = self.pids.contains(&report.pid) || self.pids.contains(&report.parent_pid);
        is_ours && report.exception.signal == self.signal.name
    }
}

/// Waits for the report. If none comes, the answer says so. The system may be writing none, or no
/// more for today, so after one miss the run looks only once for each crash.
pub(super) fn find(search: &Search, scratch: &Path) -> Taken {
    let deadline = Instant::now() + search.limit;
    let mark = scratch.join(MARK_OF_A_MISS);
    let bases = [std::env::home_dir().unwrap_or_default(), "/".into()];
    let folders = bases.map(|base| base.join(FOLDER));
    let mut passed_over = HashSet::new();
    let reason = loop {
        for file in folders.iter().flat_map(|folder| search.new_files(folder)) {
            if passed_over.contains(&file) {
                continue;
            }
            // One that cannot be read may still be being written.
            match std::fs::read(&file).ok().and_then(|bytes| parse(&bytes)) {
                Some(report) if search.wants(&report) => return report.into_taken(),
                Some(_) => drop(passed_over.insert(file)),
                None => {}
            }
        }
        if mark.exists() {
            break "macOS had left an earlier crash without a report, so none was waited for"
                .into();
        } else if Instant::now() >= deadline {
            let _ = std::fs::write(&mark, "");
            break format!("macOS wrote no report in ~/{FOLDER} in time");
        }
        std::thread::sleep(POLL);
    };
    Taken {
        pid: search.pids.first().copied().unwrap_or(0),
        command: String::new(),
        rank: None,
        stacks: Err(reason),
    }
}

/// A path below a home folder is blanked out, as in `/Users/USER/*/name`.
fn without_blanks(path: &str) -> &str {
    path.rsplit_once("/*/").map_or(path, |(_, name)| name)
}

/// The file has a line of JSON as its heading, and then the report.
fn parse(file: &[u8]) -> Option<Report> {
    serde_json::from_slice(&file[memchr::memchr(b'\n', file)?..]).ok()
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Report {
    pid: Pid,
    parent_pid: Pid,
    proc_path: String,
    exception: Exception,
    faulting_thread: usize,
    threads: Vec<ReportedThread>,
    used_images: Vec<Image>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Exception {
    signal: String,
    /// Such as `KERN_INVALID_ADDRESS at 0x0000000000000020`.
    subtype: String,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReportedThread {
    name: String,
    frames: Vec<ReportedFrame>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReportedFrame {
    symbol: String,
    image_index: usize,
    image_offset: u64,
    source_file: Option<String>,
    source_line: Option<u32>,
    inline: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Image {
    base: u64,
    path: String,
}

impl Report {
    /// Its threads are numbered from 0, as Apple's tools show them.
    fn into_taken(self) -> Taken {
        let mut threads = Vec::new();
        for (number, thread) in self.threads.iter().enumerate() {
            threads.push(Thread {
                title: format!("thread {number} \"{}\"", thread.name),
                id: Some(number as i32),
                is_first: number == 0,
                frames: thread.frames.iter().map(|one| self.frame(one)).collect(),
                ..Thread::default()
            });
        }
        let at_fault = threads.get(self.faulting_thread);
        let mut frames = at_fault.into_iter().flat_map(|thread| &thread.frames);
        let fault = Fault {
            thread: self.faulting_thread as i32,
            signal: parse_signal(&self.exception.signal),
            address: self.exception.address(),
            is_stack_overflow: self.exception.message.contains("stack size exceeded"),
            was_handled: frames.any(|frame| frame.is_signal),
        };
        Taken {
            pid: self.pid,
            command: without_blanks(&self.proc_path).into(),
            rank: None,
            stacks: Ok(NativeStacks {
                debugger: Some("the crash report".into()),
                threads,
                fault: Some(fault),
                ..NativeStacks::default()
            }),
        }
    }

    fn frame(&self, frame: &ReportedFrame) -> Frame {
        let image = self.used_images.get(frame.image_index);
        let library = image.map_or("", |image| without_blanks(&image.path));
        let line = frame.source_line.filter(|line| *line != 0);
        let source = line.and(frame.source_file.as_deref());
        Frame {
            function: readable_name(&frame.symbol),
            file: source.unwrap_or(library).into(),
            line: source.and(line),
            library: library.into(),
            address: Some(
                frame
                    .image_offset
                    .wrapping_add(image.map_or(0, |image| image.base)),
            ),
            offset: (!library.is_empty()).then_some(frame.image_offset),
            is_inlined: frame.inline,
            is_signal: frame.symbol == "_sigtramp",
            ..Frame::default()
        }
    }
}

impl Exception {
    fn address(&self) -> Option<u64> {
        let digits = self.subtype.split_once(" at 0x")?.1.split(' ').next()?;
        u64::from_str_radix(digits, 16).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = r#"{"app_name":"tiles","bug_type":"309"}
{
  "pid" : 77, "parentPid" : 70, "procPath" : "\/build\/tiles",
  "exception" : {"type":"EXC_BAD_ACCESS","signal":"SIGSEGV","subtype":"KERN_INVALID_ADDRESS at 0x0000000000000020 -> 0x1"},
  "faultingThread" : 1,
  "threads" : [
    {"id":5000000000,"queue":"com.apple.main-thread","frames":[{"imageOffset":16,"symbol":"main","imageIndex":0}]},
    {"id":5000000001,"name":"upload","triggered":true,"frames":[
      {"imageOffset":8,"symbol":"_sigtramp","imageIndex":1},
      {"imageOffset":32,"symbol":"copy_tile(int*)","sourceFile":"tile.cpp","sourceLine":9,"imageIndex":0},
      {"imageOffset":99,"imageIndex":2}]}],
  "usedImages" : [{"base":4096,"path":"\/build\/tiles"},{"base":8192,"path":"\/usr\/lib\/system\/libsystem_platform.dylib"},{"base":0,"size":0}]
}"#;

    #[test]
    fn a_report_gives_the_fault_and_every_thread() {
        let taken = parse(FILE.as_bytes()).unwrap().into_taken();
        assert_eq!((taken.pid, &*taken.command), (77, "/build/tiles"));
        let stacks = taken.stacks.unwrap();
        let fault = stacks.fault.unwrap();
        assert_eq!(fault.signal, parse_signal("SIGSEGV"));
        assert_eq!((fault.address, fault.was_handled), (Some(0x20), true));
        let thread = &stacks.threads[1];
        assert_eq!(thread.id, Some(fault.thread));
        let site = &thread.frames[1];
        assert_eq!(
            (&*site.function, &*site.file),
            ("copy_tile(int*)", "tile.cpp")
        );
        assert_eq!((site.line, site.address), (Some(9), Some(4096 + 32)));
        assert_eq!(thread.frames[2].file, "");
    }

    #[test]
    fn only_a_whole_report_on_our_own_crash_is_wanted() {
        assert!(parse(&FILE.as_bytes()[..FILE.len() - 1]).is_none());
        let report = parse(FILE.as_bytes()).unwrap();
        for (pid, signal, is_wanted) in [
            (77, "SIGSEGV", true),
            (70, "SIGSEGV", true),
            (78, "SIGSEGV", false),
            (77, "SIGABRT", false),
        ] {
            let termination = Termination::killed_by(parse_signal(signal).unwrap());
            let pids = [pid];
            let search = Search::for_crash(&termination, &pids, SystemTime::now(), POLL).unwrap();
            assert_eq!(search.wants(&report), is_wanted, "{pid} {signal}");
        }
    }
}
