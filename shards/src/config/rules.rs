//! The tables that apply to some tests only: overrides, expectations and classification.

use std::rc::Rc;
use std::time::Duration;

use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Deserializer};
use shardwatch_reports::Outcome;
use shardwatch_reports::record::{test_id, unit_path};

use super::{Lane, values};

/// A unit or a test id, in which `*` is the only wildcard.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "String")]
pub(crate) struct Pattern(String);

impl From<String> for Pattern {
    fn from(text: String) -> Self {
        Self(text.trim().trim_start_matches("./").into())
    }
}

impl Pattern {
    /// A pattern that matches a unit, or a folder above it, matches all of its tests. A source file
    /// stands for each target that is built from it.
    fn matches(&self, unit: &str, name: Option<&str>) -> bool {
        self.matches_id(unit, name)
            || (unit_path(unit) != unit && self.matches_id(unit_path(unit), name))
    }

    fn matches_id(&self, unit: &str, name: Option<&str>) -> bool {
        let is_folder = || {
            unit.strip_prefix(self.0.trim_end_matches('/'))
                .is_some_and(|rest| rest.starts_with('/'))
        };
        wildcard(&self.0, unit)
            || is_folder()
            || (name.is_some() && wildcard(&self.0, &test_id(unit, name)))
    }

    /// Whether the unit could hold a matching test.
    fn reaches_into(&self, unit: &str) -> bool {
        let names_it = |(file, _)| wildcard(file, unit) || wildcard(file, unit_path(unit));
        self.matches(unit, None) || self.0.split_once("::").is_some_and(names_it)
    }
}

fn wildcard(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text
        .strip_prefix(first)
        .and_then(|text| text.strip_suffix(last));
    inner
        .and_then(|inner| {
            middle
                .split('*')
                .try_fold(inner, |rest, part| Some(rest.split_once(part)?.1))
        })
        .is_some()
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Override {
    test: Pattern,
    #[serde(default, deserialize_with = "values::duration")]
    test_timeout: Option<Duration>,
    #[serde(default, deserialize_with = "values::duration")]
    file_timeout: Option<Duration>,
    #[serde(default, deserialize_with = "values::count::<_, _, 0, 1000>")]
    retries: Option<usize>,
    alone: Option<bool>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Expect {
    test: Pattern,
    pub outcome: Expected,
    #[serde(default, deserialize_with = "values::signal")]
    pub signal: Option<i32>,
    pub between: Option<[String; 2]>,
    pub reason: String,
    #[serde(default = "yes")]
    pub strict: bool,
}

fn yes() -> bool {
    true
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Expected {
    Crash,
    Hang,
    Fail,
}

impl Expect {
    pub(super) fn mistake(&self) -> Option<&'static str> {
        if self.reason.trim().is_empty() {
            Some("an expectation needs a `reason`")
        } else if self.signal.is_some() && self.outcome != Expected::Crash {
            Some("`signal` needs outcome = \"crash\"")
        } else {
            self.between
                .iter()
                .flatten()
                .any(String::is_empty)
                .then_some("the markers in `between` cannot be empty")
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Classify {
    #[serde(default)]
    pub when: When,
    pub exception: Option<String>,
    pub exit_code: Option<u8>,
    #[serde(default, deserialize_with = "regex")]
    pub output: Option<Regex>,
    outcome: Classified,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum When {
    #[default]
    Failed,
    Passed,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Classified {
    Refused,
    Skip,
    Fail,
    Oom,
    DeviceFault,
}

fn regex<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Regex>, D::Error> {
    let built = RegexBuilder::new(&String::deserialize(from)?)
        .multi_line(true)
        .crlf(true)
        .build();
    built.map(Some).map_err(serde::de::Error::custom)
}

impl Classify {
    pub(crate) fn outcome(&self) -> Outcome {
        match self.outcome {
            Classified::Refused => Outcome::Refused,
            Classified::Skip => Outcome::Skip,
            Classified::Fail => Outcome::Fail,
            Classified::Oom => Outcome::Oom,
            Classified::DeviceFault => Outcome::DeviceFault,
        }
    }

    pub(super) fn mistake(&self) -> Option<&'static str> {
        if self.exception.is_none() && self.exit_code.is_none() && self.output.is_none() {
            Some("a classify rule needs `exception`, `exit-code` or `output`")
        } else if self.when == When::Passed
            && (self.exception.is_some() || self.exit_code.is_some_and(|code| code != 0))
        {
            Some("a test that passed has no exception or exit code; use `output`")
        } else {
            self.output
                .as_ref()
                .is_some_and(|output| output.as_str().is_empty())
                .then_some("`output` cannot be empty")
        }
    }
}

/// What applies to one test, or to a bare unit. Of several overrides, the last wins.
pub(crate) struct Rules<'a> {
    /// Only if an override sets it.
    pub test_timeout: Option<Duration>,
    pub retries: usize,
    pub alone: bool,
    pub expect: Vec<&'a Expect>,
    /// Positions in `Lane::rule_names`.
    pub matched: Vec<usize>,
}

impl Lane {
    pub(crate) fn rules(&self, unit: &str, name: Option<&str>) -> Rules<'_> {
        let mut rules = Rules {
            test_timeout: None,
            retries: self.retries,
            alone: false,
            expect: Vec::new(),
            matched: Vec::new(),
        };
        for (index, rule) in self.overrides.iter().map(|rule| rule.get_ref()).enumerate() {
            if rule.test.matches(unit, name) {
                rules.test_timeout = rule.test_timeout.or(rules.test_timeout);
                rules.retries = rule.retries.unwrap_or(rules.retries);
                rules.alone = rule.alone.unwrap_or(rules.alone);
                rules.matched.push(index);
            }
        }
        for (index, rule) in self.expect.iter().map(|rule| rule.get_ref()).enumerate() {
            if rule.test.matches(unit, name) {
                rules.expect.push(rule);
                rules.matched.push(self.overrides.len() + index);
            }
        }
        rules
    }

    /// Whether some test of the unit is expected to take its process down.
    pub(crate) fn expects_to_lose_a_process(&self, unit: &str) -> bool {
        let mut rules = self.expect.iter().map(|rule| rule.get_ref());
        rules.any(|rule| rule.outcome != Expected::Fail && rule.test.reaches_into(unit))
    }

    /// A retry would only repeat a trial.
    pub(crate) fn without_retries(&self) -> Self {
        let mut lane = Self {
            retries: 0,
            ..self.clone()
        };
        lane.overrides
            .iter_mut()
            .for_each(|rule| rule.get_mut().retries = None);
        lane
    }

    pub(crate) fn file_timeout_of(&self, unit: &str) -> Duration {
        let overrides = self.overrides.iter().rev().map(|rule| rule.get_ref());
        overrides
            .filter(|rule| rule.test.reaches_into(unit))
            .find_map(|rule| rule.file_timeout)
            .unwrap_or(self.file_timeout)
    }

    pub(crate) fn rule_names(&self) -> Vec<String> {
        let overrides = self
            .overrides
            .iter()
            .map(|rule| format!("the override for `{}`", rule.get_ref().test.0));
        overrides
            .chain(
                self.expect
                    .iter()
                    .map(|rule| format!("the expectation for `{}`", rule.get_ref().test.0)),
            )
            .collect()
    }

    pub(crate) fn classifiers(&self) -> impl Iterator<Item = &Classify> + Clone {
        self.classify.iter().map(|rule| rule.get_ref())
    }

    /// What must be noticed in a test's output even if it is too long to keep.
    pub(crate) fn watched_output(&self) -> Rc<[Regex]> {
        let markers = self
            .expect
            .iter()
            .flat_map(|rule| rule.get_ref().between.iter().flatten());
        let markers = markers.filter_map(|marker| Regex::new(&regex::escape(marker)).ok());
        self.classifiers()
            .filter_map(|rule| rule.output.clone())
            .chain(markers)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_star_is_a_wildcard() {
        for (pattern, matches) in [
            ("tests/test_a.py", true),
            ("./tests/", true),
            ("test", false),
            ("tests/test_a.py::test_p[1]", true),
            ("tests/test_a.py::test_p[12]", false),
            ("tests/test_a.py::test_p", false),
            ("tests/test_?.py", false),
            ("*::test_p*", true),
            ("*a.py*p*]", true),
            ("*[1]*[1]", false),
        ] {
            assert_eq!(
                Pattern::from(pattern.to_owned()).matches("tests/test_a.py", Some("test_p[1]")),
                matches,
                "{pattern}"
            );
        }
    }
}
