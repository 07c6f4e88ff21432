//! Reads the list of a doctest executable's tests.

use std::collections::HashMap;

use roxmltree::Document;

use super::options::Arguments;
use crate::model::TestName;
use crate::support::listing::Refusal;
use crate::support::test_cases::Identity;
use crate::support::xml;

#[derive(Default)]
pub(super) struct Listing {
    /// Its `main` does not let us choose XML.
    pub has_own_reporter: bool,
    /// Those that are not to be skipped, each with its number for `--first` and `--last`.
    pub tests: HashMap<TestName, (usize, Identity)>,
}

impl Listing {
    /// Takes in what a listing has printed, and returns the names.
    pub(super) fn read(
        &mut self,
        printed: &str,
        arguments: &Arguments,
    ) -> Result<Vec<String>, Refusal> {
        let listed = if self.has_own_reporter {
            of_console(printed).ok_or(Refusal::NotAListing)?
        } else if let Some(listed) = of_xml(printed) {
            listed
        } else if of_console(printed).is_some() {
            // This list does not say which tests are skipped, so they must be left out of it.
            self.has_own_reporter = true;
            return Err(Refusal::AskAgain);
        } else {
            return Err(Refusal::NotAListing);
        };
        let mut number = 0;
        let mut chosen = Vec::new();
        for test in listed {
            let runs = arguments.runs_skipped || !test.is_skipped;
            number += usize::from(runs);
            if arguments.numbers.contains(&number) {
                chosen.push((runs.then_some(number), test.identity));
            }
        }
        let names = Vec::from_iter(chosen.iter().map(|(_, identity)| identity.name.clone()));
        let named = TestName::distinct(names.clone()).into_iter().zip(chosen);
        self.tests = named
            .filter_map(|(name, (number, identity))| Some((name, (number?, identity))))
            .collect();
        Ok(names)
    }
}

struct Listed {
    identity: Identity,
    is_skipped: bool,
}

fn of_xml(printed: &str) -> Option<Vec<Listed>> {
    let document = Document::parse(xml::cut_out(printed, "doctest")?).ok()?;
    let mut listed = Vec::new();
    for test in document
        .descendants()
        .filter(|node| node.has_tag_name("TestCase"))
    {
        let identity = Identity {
            name: test.attribute("name").unwrap_or_default().into(),
            line: test.attribute("line").map(String::from),
            ..Identity::default()
        };
        listed.push(Listed {
            identity,
            is_skipped: test.attribute("skipped") == Some("true"),
        });
    }
    Some(listed)
}

/// The names stand between two rules, and their count follows.
fn of_console(printed: &str) -> Option<Vec<Listed>> {
    let is_rule = |line: &&str| line.len() > 70 && line.bytes().all(|byte| byte == b'=');
    let (_, rest) = printed.split_once("listing all test case names")?;
    let names = rest
        .lines()
        .skip_while(|line| !is_rule(line))
        .skip(1)
        .take_while(|line| !is_rule(line));
    let listed: Vec<_> = names
        .map(|name| Listed {
            identity: Identity {
                name: name.into(),
                ..Identity::default()
            },
            is_skipped: false,
        })
        .collect();
    let (_, count) = rest.rsplit_once("passing the current filters: ")?;
    (count.lines().next()?.trim().parse() == Ok(listed.len())).then_some(listed)
}
