//! The tables that apply to some tests only: overrides, expectations and classification.

mod expect;
mod id_list;
mod pattern;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Deserializer};
use shardwatch_reports::Outcome;
use shardwatch_runners::{TestName, UnitId, device_errors, sanitizers};

pub(crate) use self::expect::Expect;
use self::pattern::Pattern;
use super::values::{self, MAX_RETRIES};

/// An `[[override]]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Override {
    test: Option<Pattern>,
    pub marker: Option<String>,
    #[serde(default, deserialize_with = "values::duration")]
    test_timeout: Option<Duration>,
    #[serde(default, deserialize_with = "values::duration")]
    file_timeout: Option<Duration>,
    #[serde(default, deserialize_with = "values::count::<_, _, 0, MAX_RETRIES>")]
    retries: Option<usize>,
    alone: Option<bool>,
    #[serde(default, deserialize_with = "values::count::<_, _, 1, 1024>")]
    pub devices: Option<usize>,
    #[serde(default, deserialize_with = "values::env")]
    env: Vec<(String, String)>,
}

impl Override {
    pub(super) fn mistake(&self, has_devices: bool) -> Option<&'static str> {
        match (&self.test, &self.marker) {
            _ if self.devices.is_some() && !has_devices => {
                Some("`devices` in an override needs the lane's [devices] table")
            }
            (None, None) => Some("an override needs `test` or `marker`"),
            (_, Some(marker)) if marker.is_empty() || marker.contains([' ', '@', '(']) => {
                Some("`marker` is one bare name, as in marker = \"slow\"")
            }
            _ => None,
        }
    }

    fn matches(&self, unit: &UnitId, name: Option<&str>, markers: &[String]) -> bool {
        self.is_among(markers)
            && self
                .test
                .as_ref()
                .is_none_or(|test| test.matches(unit, name))
    }

    /// Whether it could apply to some test of a unit whose tests have these `markers` between them.
    fn reaches_into(&self, unit: &UnitId, markers: &[String]) -> bool {
        self.is_among(markers)
            && self
                .test
                .as_ref()
                .is_none_or(|test| test.reaches_into(unit))
    }

    fn is_among(&self, markers: &[String]) -> bool {
        self.marker
            .as_ref()
            .is_none_or(|marker| markers.contains(marker))
    }

    fn name(&self) -> String {
        let test = self.test.as_ref().map(|test| format!("`{test}`"));
        let marker = self
            .marker
            .as_ref()
            .map(|marker| format!("the marker `{marker}`"));
        let parts: Vec<_> = test.into_iter().chain(marker).collect();
        format!("the override for {}", parts.join(" with "))
    }
}

/// A `[[classify]]` table.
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

/// What the lane makes of a test that a backend cannot serve.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum RefusedPolicy {
    Skip,
    Fail,
}

/// All of a lane's settings about how tests are judged, and about only some tests.
#[derive(Clone)]
pub(crate) struct Rules {
    pub retries: Option<usize>,
    /// With `None`, only the lane's own rules give `refused`.
    pub refused: Option<RefusedPolicy>,
    pub min_tests: usize,
    pub(super) overrides: Vec<Override>,
    pub(super) expect: Vec<Expect>,
    pub classify: Vec<Classify>,
}

/// Environment variables, by name.
pub(crate) type Variables = BTreeMap<String, String>;

/// What applies to one test, or to a bare unit. Of several overrides, the last wins.
pub(crate) struct TestRules<'a> {
    /// Only if an override sets it.
    pub test_timeout: Option<Duration>,
    pub retries: usize,
    pub alone: bool,
    /// How many devices it gets to itself.
    pub devices: Option<usize>,
    /// What overrides add to the lane's.
    pub env: Variables,
    pub expect: Vec<&'a Expect>,
    /// Positions in `Rules::names`.
    pub matched: Vec<usize>,
}

impl Rules {
    pub(crate) fn for_test(
        &self,
        unit: &UnitId,
        name: Option<&TestName>,
        markers: &[String],
    ) -> TestRules<'_> {
        let name = name.map(|name| &**name);
        let mut rules = TestRules {
            test_timeout: None,
            retries: self.retries.unwrap_or(0),
            alone: false,
            devices: None,
            env: Variables::new(),
            expect: Vec::new(),
            matched: Vec::new(),
        };
        for (index, rule) in self.overrides.iter().enumerate() {
            if rule.matches(unit, name, markers) {
                rules.env.extend(rule.env.iter().cloned());
                rules.test_timeout = rule.test_timeout.or(rules.test_timeout);
                rules.retries = rule.retries.unwrap_or(rules.retries);
                rules.alone = rule.alone.unwrap_or(rules.alone);
                rules.devices = rule.devices.or(rules.devices);
                rules.matched.push(index);
            }
        }
        let mut first_name = self.overrides.len();
        for rule in &self.expect {
            let matching = rule.matching(unit, name);
            if !matching.is_empty() {
                rules.expect.push(rule);
            }
            let positions = matching.into_iter().map(|entry| first_name + entry);
            rules.matched.extend(positions);
            first_name += rule.names().len();
        }
        rules
    }

    /// Whether some test of the unit is expected to take its process down.
    pub(crate) fn expects_to_lose_a_process(&self, unit: &UnitId) -> bool {
        self.expect
            .iter()
            .any(|rule| rule.run && rule.covers_a_lost_process() && rule.reaches_into(unit))
    }

    /// Whether an override says where, or with which variables, some test runs.
    pub(crate) fn places_tests(&self) -> bool {
        let places = |rule: &Override| {
            rule.alone == Some(true) || rule.devices.is_some() || !rule.env.is_empty()
        };
        self.overrides.iter().any(places)
    }

    /// A test that runs alone sees every device, for which `usize::MAX` stands.
    pub(super) fn devices_for_one_test(&self) -> usize {
        let of_rule = |rule: &Override| match rule.alone {
            Some(true) => usize::MAX,
            _ => rule.devices.unwrap_or(1),
        };
        self.overrides.iter().map(of_rule).max().unwrap_or(1)
    }

    pub(crate) fn has_retries(&self) -> bool {
        let of_overrides = self.overrides.iter().map(|rule| rule.retries);
        of_overrides
            .chain([self.retries])
            .any(|count| count > Some(0))
    }

    pub(crate) fn asks_for_a_status(&self) -> bool {
        self.classify.iter().any(|rule| rule.exit_code.is_some())
    }

    /// Whether some test of the unit is not to be run.
    pub(crate) fn quarantines_some_of(&self, unit: &UnitId) -> bool {
        self.expect
            .iter()
            .any(|rule| !rule.run && rule.reaches_into(unit))
    }

    /// The unit's `file-timeout`, if an override sets it.
    pub(super) fn file_timeout_of(&self, unit: &UnitId, markers: &[String]) -> Option<Duration> {
        let applying = self
            .overrides
            .iter()
            .filter(|rule| rule.reaches_into(unit, markers));
        applying.rev().find_map(|rule| rule.file_timeout)
    }

    /// Each `test-timeout` that an override may give to a test of the unit.
    pub(super) fn test_timeouts_in(
        &self,
        unit: &UnitId,
        markers: &[String],
    ) -> impl Iterator<Item = Duration> {
        self.overrides
            .iter()
            .filter(move |rule| rule.reaches_into(unit, markers))
            .filter_map(|rule| rule.test_timeout)
    }

    /// Each limit that an override gives.
    pub(super) fn timeouts(&self) -> impl Iterator<Item = Duration> {
        self.overrides
            .iter()
            .flat_map(|rule| [rule.test_timeout, rule.file_timeout])
            .flatten()
    }

    /// The outcome of the first rule that names this exit status and has no other condition.
    pub(crate) fn for_status_alone(&self, status: i32) -> Option<Outcome> {
        let names_it = |rule: &&Classify| {
            rule.exit_code.map(i32::from) == Some(status)
                && rule.output.is_none()
                && rule.exception.is_none()
        };
        self.classify.iter().find(names_it).map(Classify::outcome)
    }

    /// For judging what is no test, and so can be neither refused nor skipped.
    pub(crate) fn without_classification(&self) -> Self {
        Self {
            classify: Vec::new(),
            refused: None,
            ..self.clone()
        }
    }

    /// Takes away every retry. In a bisection, one would only repeat a trial.
    pub(crate) fn forbid_retries(&mut self) {
        self.retries = Some(0);
        for rule in &mut self.overrides {
            rule.retries = None;
        }
    }

    pub(crate) fn shorten_test_timeouts(&mut self, longest: Duration) {
        for rule in &mut self.overrides {
            rule.test_timeout = rule.test_timeout.map(|limit| limit.min(longest));
        }
    }

    /// The overrides and then the expectations, as a person would name them.
    pub(crate) fn names(&self) -> Vec<String> {
        let overrides = self.overrides.iter().map(Override::name);
        let expectations = self.expect.iter().flat_map(Expect::names);
        overrides.chain(expectations).collect()
    }

    /// What must be noticed in a test's output even if it is too long to keep.
    pub(crate) fn watched_output(&self) -> Rc<[Regex]> {
        let markers = self
            .expect
            .iter()
            .flat_map(|rule| rule.between.iter().flatten());
        let markers = markers.filter_map(|marker| Regex::new(&regex::escape(marker)).ok());
        self.classify
            .iter()
            .filter_map(|rule| rule.output.clone())
            .chain(markers)
            .chain(Regex::new(&device_errors::fault_pattern()).ok())
            .chain(sanitizers::patterns().filter_map(|pattern| Regex::new(pattern).ok()))
            .collect()
    }
}
