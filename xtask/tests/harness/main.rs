//! Runs each file under `cases/` as a test of the real binary. `docs/design/development.md`
//! describes their format.

mod case;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod family;
mod python;
mod report;
mod shell;
mod system;

use std::path::Path;
use std::process::ExitCode;

use case::Case;
use libtest_mimic::{Arguments, Trial};
use python::Pytest;
use system::System;
use walkdir::WalkDir;

fn main() -> ExitCode {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases");
    let mut trials = Vec::new();
    for entry in WalkDir::new(&folder)
        .sort_by_file_name()
        .into_iter()
        .map(Result::unwrap)
    {
        if entry
            .path()
            .extension()
            .is_none_or(|extension| extension != "case")
        {
            continue;
        }
        let name = entry
            .path()
            .strip_prefix(&folder)
            .unwrap()
            .with_extension("");
        let name = name.to_string_lossy().replace('\\', "/");
        let case = Case::read(entry.path());
        for &system in System::HERE {
            if case.runs_on(system) {
                trials.extend(trials_of(&name, &case, system));
            }
        }
    }
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert_with(usual_threads);
    libtest_mimic::run(&arguments, trials).exit_code()
}

/// A case spends much of its time waiting for a deadline.
fn usual_threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from) + 1
}

fn trials_of(name: &str, case: &Case, system: System) -> Vec<Trial> {
    // CI installs everything, so there a missing tool is a failure and not a reason to skip.
    let is_ignored = std::env::var_os("CI").is_none() && !case.has_what_it_needs();
    let mut versions = Pytest::for_case(name);
    if system != System::Linux {
        versions.truncate(1);
    }
    let mut trials = Vec::new();
    for &pytest in &versions {
        let case = case.clone();
        let name = match system {
            System::MacosKeeper => format!("{name}@macos-keeper"),
            _ if versions.len() > 1 => format!("{name}@{pytest}"),
            _ => name.to_owned(),
        };
        let play = move || {
            Ok(case
                .play(pytest, system)
                .map_err(|error| format!("{error:#}"))?)
        };
        trials.push(Trial::test(name, play).with_ignored_flag(is_ignored));
    }
    trials
}
