//! The tests that a nextest line would run, and the filtersets that choose some of them.

use std::fmt::Write;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use serde::Deserialize;

use super::project::Project;
use crate::api::{ListedTest, Listing, Treatment};

/// nextest's parser recurses for each, and one argument may hold only 128 KiB.
const NAMES_PER_FILTERSET: usize = 100;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Listed {
    rust_suites: IndexMap<String, ListedBinary>,
}

#[derive(Deserialize)]
struct ListedBinary {
    #[serde(default)]
    testcases: IndexMap<String, ListedCase>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct ListedCase {
    ignored: bool,
    filter_match: FilterMatch,
}

#[derive(Deserialize)]
struct FilterMatch {
    status: String,
}

pub(super) struct Plan {
    binaries: Vec<Binary>,
}

struct Binary {
    id: String,
    tests: Vec<PlannedTest>,
    /// The line's filters leave none of its tests out.
    is_whole: bool,
}

struct PlannedTest {
    name: String,
    is_skipped: bool,
}

impl Plan {
    /// If the listing `has_skipped_tests`, it was asked for ignored tests that the line will not run.
    pub(super) fn new(json: &str, has_skipped_tests: bool) -> Result<Self> {
        let listed: Listed = serde_json::from_str(json).context("cannot read nextest's list")?;
        let mut binaries = Vec::new();
        for (id, ListedBinary { mut testcases }) in listed.rust_suites {
            let count = testcases.len();
            testcases.retain(|_, case| case.filter_match.status == "matches");
            let planned = |(name, case): (String, ListedCase)| PlannedTest {
                name,
                is_skipped: case.ignored && has_skipped_tests,
            };
            binaries.push(Binary {
                id,
                is_whole: testcases.len() == count,
                tests: testcases.into_iter().map(planned).collect(),
            });
        }
        Ok(Self { binaries })
    }

    pub(super) fn listing(&self, project: &Project) -> Listing {
        let mut tests = Vec::new();
        for binary in &self.binaries {
            tests.extend(binary.tests.iter().map(|test| ListedTest {
                key: project.key(&binary.id, &test.name),
                markers: Vec::new(),
                skip_reason: test.is_skipped.then(|| "ignored".into()),
            }));
        }
        Listing::of(tests)
    }

    /// Those whose union is the tests that are to run. `None` if the line's own filters say that.
    pub(super) fn filtersets(&self, treatments: &[Treatment]) -> Option<Vec<String>> {
        let mut treatments = treatments.iter();
        let mut filtersets = Vec::new();
        let mut is_narrowed = false;
        for binary in &self.binaries {
            let mut names = Vec::new();
            let mut has_all = true;
            for (test, treatment) in binary.tests.iter().zip(&mut treatments) {
                match treatment {
                    Treatment::Run => names.push(format!("test(={})", escaped(&test.name))),
                    _ => has_all &= test.is_skipped,
                }
            }
            is_narrowed |= !has_all;
            let of_binary = format!("binary_id(={})", escaped(&binary.id));
            if has_all && binary.is_whole && !names.is_empty() {
                filtersets.push(of_binary);
                continue;
            }
            let narrowed = |names: &[String]| format!("{of_binary} & ({})", names.join("|"));
            filtersets.extend(names.chunks(NAMES_PER_FILTERSET).map(narrowed));
        }
        is_narrowed.then_some(filtersets)
    }
}

fn escaped(name: &str) -> String {
    let mut text = String::new();
    for character in name.chars() {
        if character.is_alphanumeric() || "_:-".contains(character) {
            text.push(character);
        } else {
            let _ = write!(text, "\\u{{{:x}}}", u32::from(character));
        }
    }
    text
}
