//! An `[[expect]]` table: tests that are known to go wrong, and how.

use std::sync::Arc;

use anyhow::Result;
use camino::Utf8Path;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use shardwatch_reports::Outcome;
use shardwatch_watchdog::Signal;

use super::id_list::IdList;
use super::pattern::Pattern;
use crate::lane::config::hint::hint;
use crate::lane::config::values;

const RED_OUTCOMES: [Outcome; 7] = [
    Outcome::Crash,
    Outcome::Hang,
    Outcome::Fail,
    Outcome::Error,
    Outcome::Oom,
    Outcome::DeviceFault,
    Outcome::StrictXpass,
];

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Expect {
    test: Option<Pattern>,
    /// The path of a file of ids, and those ids once it has been read.
    list: Option<String>,
    #[serde(skip)]
    listed: Arc<IdList>,
    #[serde(rename = "outcome", default = "any_red", deserialize_with = "outcomes")]
    outcomes: Vec<Outcome>,
    #[serde(default, deserialize_with = "values::signal")]
    pub signal: Option<Signal>,
    pub between: Option<[String; 2]>,
    #[serde(default)]
    reason: String,
    #[serde(default = "yes")]
    pub strict: bool,
    /// Otherwise the test is skipped.
    #[serde(default = "yes")]
    pub run: bool,
}

fn yes() -> bool {
    true
}

fn any_red() -> Vec<Outcome> {
    RED_OUTCOMES.into()
}

fn outcomes<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Outcome>, D::Error> {
    let named = |name: String| {
        let known = RED_OUTCOMES.into_iter().find(|red| red.name() == name);
        known.ok_or_else(|| {
            let hint = hint(&name, &RED_OUTCOMES.map(Outcome::name));
            Error::custom(format!("unknown value `{name}`{hint}"))
        })
    };
    values::list(from)?.into_iter().map(named).collect()
}

impl Expect {
    pub(in crate::lane::config) fn mistake(&self) -> Option<&'static str> {
        if self.test.is_some() == self.list.is_some() {
            Some("an expectation needs either `test` or `list`")
        } else if self.outcomes.is_empty() {
            Some("`outcome` cannot be empty; leave it out for any red one")
        } else if self.signal.is_some() && !self.covers(Outcome::Crash) {
            Some("`signal` needs outcome = \"crash\"")
        } else {
            self.between
                .iter()
                .flatten()
                .any(String::is_empty)
                .then_some("the markers in `between` cannot be empty")
        }
    }

    /// `root` is the configuration's folder.
    pub(in crate::lane::config) fn read_list(&mut self, root: &Utf8Path) -> Result<()> {
        if let Some(path) = &self.list {
            self.listed = Arc::new(IdList::read(&root.join(path))?);
        }
        Ok(())
    }

    pub(crate) fn covers(&self, outcome: Outcome) -> bool {
        self.outcomes.contains(&outcome)
    }

    /// Whether it names a way to go wrong that takes the process down.
    pub(super) fn covers_a_lost_process(&self) -> bool {
        self.outcomes.iter().any(|outcome| outcome.ends_process())
    }

    pub(crate) fn reason(&self) -> String {
        match (self.reason.trim(), &self.list) {
            ("", Some(path)) => format!("listed in {path}"),
            ("", None) => "a known failure".into(),
            (reason, _) => reason.into(),
        }
    }

    /// The positions in `names` of those that match, as `Pattern::matches` has it.
    pub(super) fn matching(&self, unit: &str, name: Option<&str>) -> Vec<usize> {
        match &self.test {
            Some(test) => Vec::from_iter(test.matches(unit, name).then_some(0)),
            None => self.listed.matching(unit, name),
        }
    }

    pub(super) fn reaches_into(&self, unit: &str) -> bool {
        match &self.test {
            Some(test) => test.reaches_into(unit),
            None => self.listed.reaches_into(unit),
        }
    }

    /// It, or each line of its list, as a person would name that.
    pub(super) fn names(&self) -> impl ExactSizeIterator<Item = String> {
        let count = self
            .test
            .as_ref()
            .map_or(self.listed.line_numbers.len(), |_| 1);
        let path = self.list.as_deref().unwrap_or_default();
        (0..count).map(move |entry| match &self.test {
            Some(test) => format!("the expectation for `{test}`"),
            None => format!("line {} of {path}", self.listed.line_numbers[entry]),
        })
    }
}
