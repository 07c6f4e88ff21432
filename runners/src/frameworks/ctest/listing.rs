//! Reads what `ctest --show-only=json-v1` prints.

use std::collections::{BTreeMap, HashMap, VecDeque};

use anyhow::{Context, Result, ensure};
use camino::Utf8PathBuf;
use regex::Regex;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use shardwatch_watchdog::{Host, Spec, Stop, run_when_there_is_room};

use super::invocation::Invocation;
use super::project;
use crate::api::Suite;
use crate::model::{TestName, UnitId};

#[derive(Deserialize)]
struct Listing {
    tests: Vec<Test>,
}

#[derive(Deserialize)]
pub(super) struct Test {
    pub name: String,
    /// It is empty if its program has not been built.
    #[serde(default)]
    pub command: Vec<String>,
    #[serde(default, deserialize_with = "properties")]
    pub properties: Properties,
}

/// CMake's manual describes each.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "SCREAMING_SNAKE_CASE")]
pub(super) struct Properties {
    pub working_directory: Utf8PathBuf,
    pub environment: Vec<String>,
    pub environment_modification: Vec<String>,
    pub required_files: Vec<String>,
    pub labels: Vec<String>,
    pub disabled: bool,
    pub timeout: Option<f64>,
    pub timeout_after_match: Option<TimeoutAfterMatch>,
    pub will_fail: bool,
    pub skip_return_code: Option<i32>,
    pub pass_regular_expression: Vec<String>,
    pub fail_regular_expression: Vec<String>,
    pub skip_regular_expression: Vec<String>,
    /// ctest has added what the fixtures call for.
    pub depends: Vec<String>,
    pub fixtures_setup: Vec<String>,
    pub fixtures_required: Vec<String>,
    pub fixtures_cleanup: Vec<String>,
    pub run_serial: bool,
    pub processors: Option<usize>,
    pub resource_lock: Vec<String>,
    pub resource_groups: Vec<ResourceGroup>,
    pub generated_resource_spec_file: Option<Utf8PathBuf>,
    #[serde(flatten)]
    pub others: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
pub(super) struct TimeoutAfterMatch {
    pub timeout: f64,
    pub regex: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct ResourceGroup {
    pub requirements: Vec<Requirement>,
}

#[derive(Deserialize)]
pub(super) struct Requirement {
    #[serde(rename = ".type")]
    pub resource: String,
    pub slots: usize,
}

fn properties<'de, D: Deserializer<'de>>(from: D) -> Result<Properties, D::Error> {
    #[derive(Deserialize)]
    struct Property {
        name: String,
        value: Value,
    }
    let listed = Vec::<Property>::deserialize(from)?;
    let by_name: Map<_, _> = listed
        .into_iter()
        .map(|property| (property.name, property.value))
        .collect();
    serde_json::from_value(by_name.into()).map_err(serde::de::Error::custom)
}

pub(super) async fn ask(
    host: &Host,
    suite: &Suite,
    invocation: &Invocation,
    stop: &Stop,
) -> Result<Vec<(UnitId, Test)>> {
    let printed = printed_by(host, suite, &invocation.listing_spec(suite), stop).await?;
    if !project::has_unavailable_tests(&invocation.build_folder) {
        return parse(&printed);
    }
    let plain = printed_by(host, suite, &invocation.question_spec(suite, "-N"), stop).await?;
    let tests = numbered(&plain, &printed)?.into_iter();
    Ok(with_units(tests.map(|(_, test)| test).collect()))
}

/// What ctest prints in answer to a question.
pub(super) async fn printed_by(
    host: &Host,
    suite: &Suite,
    question: &Spec,
    stop: &Stop,
) -> Result<String> {
    // Listing can start each test executable, to discover its tests.
    let ran = run_when_there_is_room(host, question, suite.build_timeout, stop).await?;
    ensure!(
        ran.succeeded(),
        "ctest cannot list its tests: {}",
        ran.complaint()
    );
    let lines = ran.whole_stdout();
    Ok(lines
        .context("cannot read ctest's list of tests")?
        .join("\n"))
}

/// Each test of the `plain` list with its number, and with what the `json` says of it. One that is
/// not built for the configuration is missing there, and ctest fails for it.
pub(super) fn numbered(plain: &str, json: &str) -> Result<Vec<(usize, Test)>> {
    let entry = Regex::new(r"(?m)^ *Test +#([0-9]+): (.*?)(?: \(Disabled\))?\r?$")
        .expect("a fixed pattern");
    let mut described: HashMap<String, VecDeque<Test>> = HashMap::new();
    for test in tests_in(json)? {
        described
            .entry(test.name.clone())
            .or_default()
            .push_back(test);
    }
    let mut tests = Vec::new();
    for found in entry.captures_iter(plain) {
        let (whole, [number, name]) = found.extract();
        let test = described.get_mut(name).and_then(VecDeque::pop_front);
        let unavailable = || Test {
            name: name.into(),
            command: Vec::new(),
            properties: Properties {
                disabled: whole.trim_end().ends_with(" (Disabled)"),
                ..Properties::default()
            },
        };
        tests.push((number.parse()?, test.unwrap_or_else(unavailable)));
    }
    Ok(tests)
}

pub(super) fn parse(printed: &str) -> Result<Vec<(UnitId, Test)>> {
    tests_in(printed).map(with_units)
}

/// A preset or a discovery script may print something around the list.
fn tests_in(printed: &str) -> Result<Vec<Test>> {
    let key = printed
        .find("\"backtraceGraph\"")
        .context("ctest printed no list of tests; it must be 3.14 or later")?;
    let json = &printed[printed[..key].rfind('{').unwrap_or(0)..];
    let listing = Listing::deserialize(&mut serde_json::Deserializer::from_str(json))
        .context("cannot read ctest's list of tests")?;
    Ok(listing.tests)
}

/// Folders may each have a test of the same name.
pub(super) fn with_units(tests: Vec<Test>) -> Vec<(UnitId, Test)> {
    let names = tests
        .iter()
        .map(|test| test.name.replace(char::is_control, " "))
        .collect();
    let units = TestName::distinct(names)
        .into_iter()
        .map(|name| UnitId::from(&*name));
    units.zip(tests).collect()
}
