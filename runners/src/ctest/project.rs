//! Reads what a project tells ctest through files in its build folder, which the listing leaves out.

use std::fs::read_to_string;

use camino::{Utf8Path, Utf8PathBuf};
use regex::Regex;

use super::detect::TEST_FILE;

/// What `include(CTest)` writes when the project has chosen no limit.
const DEFAULT_TIMEOUT: f64 = 1500.0;

/// The file that the project has named in `CTEST_RESOURCE_SPEC_FILE`.
pub(super) fn resource_file(build_folder: &Utf8Path) -> Option<Utf8PathBuf> {
    let setting = r#"(?m)^set\(CTEST_RESOURCE_SPEC_FILE "(.+)"\)"#;
    let path = find(&build_folder.join(TEST_FILE), setting)?;
    Some(build_folder.join(path))
}

/// The seconds that the project has given in `DART_TESTING_TIMEOUT`.
pub(super) fn timeout(build_folder: &Utf8Path) -> Option<f64> {
    let file = build_folder.join("DartConfiguration.tcl");
    let seconds = find(&file, r"(?m)^TimeOut: *([0-9.]+)")?.parse().ok()?;
    (seconds > 0.0 && seconds != DEFAULT_TIMEOUT).then_some(seconds)
}

/// The file, if any, that has ctest run commands around the tests or set variables for all of them.
pub(super) fn file_with_own_steps(build_folder: &Utf8Path) -> Option<Utf8PathBuf> {
    let step = r#"(?im)^\s*(?:set|list)\s*\(\s*(?:APPEND\s+)?(CTEST_CUSTOM_(?:PRE|POST)_TEST\s+"?[^\s")]|ENV\{)"#;
    ["CTestCustom.cmake", "CTestCustom.ctest", TEST_FILE]
        .into_iter()
        .map(|name| build_folder.join(name))
        .find(|file| find(file, step).is_some())
}

/// The first group of the first match of `pattern` in the `file`.
fn find(file: &Utf8Path, pattern: &str) -> Option<String> {
    let text = read_to_string(file).ok()?;
    let found = Regex::new(pattern)
        .expect("a fixed pattern")
        .captures(&text)?;
    Some(found[1].to_owned())
}
