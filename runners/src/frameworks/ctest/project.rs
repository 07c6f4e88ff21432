//! Reads what a project tells ctest through files in its build folder, which the listing leaves out.

use std::collections::{HashMap, HashSet};
use std::fs::read_to_string;

use anyhow::{Result, bail};
use camino::{Utf8Path, Utf8PathBuf};
use regex::Regex;

use super::detect::TEST_FILE;
use crate::paths::files;

/// What `include(CTest)` writes when the project has chosen no limit.
const DEFAULT_TIMEOUT: f64 = 1500.0;
const CUSTOM_FILES: [&str; 2] = ["CTestCustom.cmake", "CTestCustom.ctest"];
/// Patterns for the start of a statement that sets something, and for a command around the tests
/// as what it sets.
const SETTING: &str = r"(?im)^\s*(?:set|list)\s*\(\s*(?:APPEND\s+)?";
const COMMAND_AROUND_TESTS: &str = r#"CTEST_CUSTOM_(?:PRE|POST)_TEST\s+"?[^\s")]"#;

/// CMake writes whole paths into a build folder, so ctest finds few programs in one that has moved.
/// `commands` are those of its tests, each empty if its program is missing.
pub(super) fn refuse_moved(build_folder: &Utf8Path, commands: &[&Vec<String>]) -> Result<()> {
    let missing = commands.iter().filter(|command| command.is_empty());
    let heading = r"(?m)^# Build directory: (.+?)\r?$";
    if missing.count() * 2 >= commands.len().max(1)
        && let Some(old_path) = find(&build_folder.join(TEST_FILE), heading)
        && !Utf8Path::new(&old_path).exists()
    {
        bail!(
            "{build_folder} was built at {old_path} and has been moved, so ctest cannot find its \
             programs; put it back at that path, or build it here"
        );
    }
    Ok(())
}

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

/// Whether ctest runs commands of the project's before or after the tests. An older one does so even
/// when it only lists them.
pub(super) fn has_commands_around_tests(build_folder: &Utf8Path) -> bool {
    let command = format!("{SETTING}({COMMAND_AROUND_TESTS})");
    let has_one = |name: &&str| find(&build_folder.join(name), &command).is_some();
    CUSTOM_FILES.iter().any(has_one)
}

/// The file, if any, that has ctest run commands around the tests or set variables for all of them.
pub(super) fn file_with_own_steps(build_folder: &Utf8Path) -> Option<Utf8PathBuf> {
    let step = format!(r"{SETTING}({COMMAND_AROUND_TESTS}|ENV\{{)");
    let step = Regex::new(&step).expect("a fixed pattern");
    let custom = CUSTOM_FILES.map(|name| build_folder.join(name));
    let is_custom =
        |file: &Utf8PathBuf| read_to_string(file).is_ok_and(|text| step.is_match(&text));
    let found = custom.into_iter().find(is_custom);
    found.or_else(|| find_script(build_folder, |text| step.is_match(text)))
}

/// Whether some test exists only in some configurations. The JSON listing may leave those out.
pub(super) fn has_unavailable_tests(build_folder: &Utf8Path) -> bool {
    find_script(build_folder, |text| text.contains("NOT_AVAILABLE")).is_some()
}

/// Whether listing the tests may do more than read, as a script that discovers some does.
pub(super) fn may_discover_tests(build_folder: &Utf8Path) -> bool {
    let has_own_code = |text: &str| text.contains("include(") || text.contains("execute_process");
    find_script(build_folder, has_own_code).is_some()
}

/// By a test's name: the seconds of its `TIMEOUT`, as CMake writes that. Of those for several
/// configurations, the most.
pub(super) fn own_timeouts(build_folder: &Utf8Path) -> HashMap<String, f64> {
    let name = r#"(?:\[=*\[(.*?)\]=*\]|"(.*?)"|(\S+))"#;
    let seconds = r#"(?:"|\[=*\[)?([0-9.]+)"#;
    let setting = format!(r"set_tests_properties\(\s*{name}\s+PROPERTIES.*?\sTIMEOUT\s+{seconds}");
    let setting = Regex::new(&setting).expect("a fixed pattern");
    let mut timeouts = HashMap::new();
    for (_, text) in scripts(build_folder) {
        for found in setting.captures_iter(&text) {
            let (_, [name, seconds]) = found.extract();
            let most: &mut f64 = timeouts.entry(name.into()).or_default();
            *most = most.max(seconds.parse().unwrap_or_default());
        }
    }
    timeouts
}

/// The first script whose text `is_wanted`.
fn find_script(build_folder: &Utf8Path, is_wanted: impl Fn(&str) -> bool) -> Option<Utf8PathBuf> {
    let mut scripts = scripts(build_folder).into_iter();
    scripts
        .find(|(_, text)| is_wanted(text))
        .map(|(path, _)| path)
}

/// The scripts from which ctest learns its tests, each with its text.
fn scripts(build_folder: &Utf8Path) -> Vec<(Utf8PathBuf, String)> {
    let reference = r#"(?im)^\s*(include|subdirs)\s*\(\s*"?([^"$)\n]+)"#;
    let reference = Regex::new(reference).expect("a fixed pattern");
    let mut scripts = Vec::new();
    let mut waiting = vec![build_folder.join(TEST_FILE)];
    let mut seen = HashSet::new();
    while let Some(script) = waiting.pop() {
        let Ok(text) = read_to_string(&script) else {
            continue;
        };
        for found in reference.captures_iter(&text) {
            let mut path = script.with_file_name(&found[2]);
            if found[1].eq_ignore_ascii_case("subdirs") {
                path.push(TEST_FILE);
            }
            let path = files::clean(&path);
            if seen.insert(path.clone()) {
                waiting.push(path);
            }
        }
        scripts.push((script, text));
    }
    scripts
}

/// The first group of the first match of `pattern` in the `file`.
fn find(file: &Utf8Path, pattern: &str) -> Option<String> {
    let text = read_to_string(file).ok()?;
    let found = Regex::new(pattern)
        .expect("a fixed pattern")
        .captures(&text)?;
    Some(found[1].to_owned())
}
