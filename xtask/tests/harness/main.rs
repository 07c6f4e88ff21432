//! Runs each file under `cases/` as a test of the real binary. `docs/development.md` describes
//! their format.

mod case;
mod python;
mod report;
mod shell;

use std::path::Path;
use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use python::Pytest;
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
            .with_extension("")
            .display()
            .to_string();
        let case = case::Case::read(entry.path());
        // CI installs everything, so there a missing tool is a failure and not a reason to skip.
        let is_ignored = std::env::var_os("CI").is_none() && !case.has_what_it_needs();
        let versions = Pytest::for_case(&name);
        for &pytest in &versions {
            let case = case.clone();
            let name = if versions.len() > 1 {
                format!("{name}@{pytest}")
            } else {
                name.clone()
            };
            trials.push(
                Trial::test(name, move || {
                    Ok(case.play(pytest).map_err(|error| format!("{error:#}"))?)
                })
                .with_ignored_flag(is_ignored),
            );
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
