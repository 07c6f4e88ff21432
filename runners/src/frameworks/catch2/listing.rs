//! Reads the list of a Catch2 executable's tests.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use roxmltree::{Document, Node};

use crate::model::TestName;
use crate::support::listing::Refusal;
use crate::support::test_cases::Identity;
use crate::support::xml;

pub(super) const MUST_FAIL: &str = "[!shouldfail]";

const NAMES_ONLY: &str = "--list-test-names-only";
/// How a list starts that is meant for people.
const HEADINGS: [&str; 2] = ["All available test cases:", "Matching test cases:"];

/// How an executable is asked for its tests. Each way is tried if the one before it fails.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Way {
    #[default]
    Xml,
    Version2,
    /// For version 3 with a `main` that chooses the reporter.
    Quietly,
}

impl Way {
    pub(super) fn arguments(self) -> &'static [&'static str] {
        match self {
            Self::Xml => &["--list-tests", "--reporter", "xml"],
            Self::Version2 => &[NAMES_ONLY],
            Self::Quietly => &["--list-tests", "--verbosity", "quiet"],
        }
    }
}

#[derive(Default)]
pub(super) struct Listing {
    pub way: Way,
    pub has_own_reporter: Rc<Cell<bool>>,
    /// Its `main` has shown that it passes on Catch2's failing status.
    pub has_telling_status: Rc<Cell<bool>>,
    /// A process could not be followed by its console.
    pub needs_xml: Rc<Cell<bool>>,
    /// Some test's name may choose others too.
    pub has_ambiguous_names: bool,
    pub tests: HashMap<TestName, Identity>,
}

/// Version 2 exits with the number of its tests.
pub(super) fn is_success(status: i32, printed: &str) -> bool {
    let count = i32::try_from(printed.lines().count()).unwrap_or(i32::MAX);
    status == 0 || status == count % 256 || status == count.min(255)
}

impl Listing {
    /// Takes in what a listing has printed, and returns the names.
    pub(super) fn read(&mut self, printed: &str) -> Result<Vec<String>, Refusal> {
        if self.way == Way::Version2
            && printed.contains(&format!("Unrecognised token: {NAMES_ONLY}"))
        {
            self.way = Way::Quietly;
            return Err(Refusal::AskAgain);
        }
        if let Some((_, complaint)) = printed.split_once("Error(s) in input:") {
            let complaint = complaint.trim().lines().next().unwrap_or_default();
            return Err(Refusal::BadArguments(format!(
                "Catch2 rejects its arguments: {complaint}"
            )));
        }
        let tests = if self.way != Way::Xml {
            printed
                .lines()
                .filter(|line| !line.is_empty())
                .map(of_line)
                .collect()
        } else if let Some(tests) = of_xml(printed) {
            tests
        } else if HEADINGS.iter().any(|heading| printed.contains(heading)) {
            self.way = Way::Version2;
            return Err(Refusal::AskAgain);
        } else {
            return Err(Refusal::NotAListing);
        };
        let names: Vec<_> = tests.iter().map(|test| test.name.clone()).collect();
        // Catch2 ignores case, and takes a `*` at either end for a wildcard.
        let mut seen = HashSet::new();
        self.has_ambiguous_names = names.iter().any(|name| {
            name.starts_with('*') || name.ends_with('*') || !seen.insert(name.to_lowercase())
        });
        self.tests = TestName::distinct(names.clone())
            .into_iter()
            .zip(tests)
            .collect();
        Ok(names)
    }
}

/// A name that starts with `#` is printed in quotes.
fn of_line(line: &str) -> Identity {
    let unquoted = line
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .filter(|name| name.starts_with('#'));
    Identity {
        name: unquoted.unwrap_or(line).into(),
        ..Identity::default()
    }
}

fn of_xml(printed: &str) -> Option<Vec<Identity>> {
    let document = Document::parse(xml::cut_out(printed, "MatchingTests")?).ok()?;
    let text_of = |test: Node<'_, '_>, name: &str| {
        Some(
            test.descendants()
                .find(|node| node.has_tag_name(name))?
                .text()?
                .to_owned(),
        )
    };
    let tests = document.root_element().children().filter(Node::is_element);
    tests
        .map(|test| {
            Some(Identity {
                name: text_of(test, "Name")?,
                line: text_of(test, "Line"),
                must_fail: text_of(test, "Tags").is_some_and(|tags| tags.contains(MUST_FAIL)),
            })
        })
        .collect()
}
