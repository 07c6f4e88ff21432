//! Reads the list of an executable's tests.

use std::collections::HashSet;
use std::fs::File;
use std::io::BufReader;

use camino::Utf8Path;
use serde::Deserialize;

use crate::support::listing::Refusal;

/// What GoogleTest's own `main` prints first.
pub(super) const USUAL_MAIN: &str = "Running main() from";

/// What `--gtest_list_tests` writes when it is given `--gtest_output=json`.
#[derive(Deserialize)]
struct Listing {
    testsuites: Vec<Suite>,
}

#[derive(Deserialize)]
struct Suite {
    name: String,
    #[serde(default)]
    testsuite: Vec<Test>,
}

#[derive(Deserialize)]
struct Test {
    name: String,
}

/// The tests in `file`, which no log line can get into. A wrapper that runs the executable
/// elsewhere leaves no file, and then they are read from what was `printed`.
pub(super) fn read(
    file: &Utf8Path,
    printed: &str,
    is_filtered: bool,
) -> Result<Vec<String>, Refusal> {
    if printed.contains("This program contains tests written using Google Test") {
        return Err(Refusal::BadArguments(
            "GoogleTest does not know one of the --gtest_ flags that were passed".into(),
        ));
    }
    if let Some(tests) = from_file(file) {
        return Ok(tests);
    }
    let tests = from_text(printed);
    // Silence may be a filter that matches nothing. But any program can exit 0, and it must not
    // pass for an empty suite.
    let said_more = printed
        .lines()
        .any(|line| !line.trim().is_empty() && !line.starts_with(USUAL_MAIN));
    let gave_up_early = printed.trim().is_empty() && !is_filtered;
    if tests.is_empty() && (said_more || gave_up_early) {
        Err(Refusal::NotAListing)
    } else {
        Ok(tests)
    }
}

/// Whether some test was printed twice, as it is if several ranks answer.
pub(super) fn repeats_a_test(printed: &str) -> bool {
    let mut seen = HashSet::new();
    !from_text(printed).into_iter().all(|test| seen.insert(test))
}

pub(super) fn from_file(file: &Utf8Path) -> Option<Vec<String>> {
    let listing: Listing = serde_json::from_reader(BufReader::new(File::open(file).ok()?)).ok()?;
    let mut tests = Vec::new();
    for suite in listing.testsuites {
        tests.extend(
            suite
                .testsuite
                .iter()
                .map(|test| format!("{}.{}", suite.name, test.name)),
        );
    }
    Some(tests)
}

fn from_text(printed: &str) -> Vec<String> {
    let mut suite = None;
    let mut tests = Vec::new();
    for line in printed
        .lines()
        .map(|line| line.split("  # ").next().unwrap_or(line))
    {
        match (line.strip_prefix("  "), suite) {
            (Some(name), Some(suite)) if !name.is_empty() && !name.contains(' ') => {
                tests.push(format!("{suite}{name}"))
            }
            (None, _) if line.ends_with('.') && !line.contains(' ') => suite = Some(line),
            _ => {}
        }
    }
    tests
}
