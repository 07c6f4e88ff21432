//! Reads a run's `results.json` and `junit.xml`, and checks them against each other.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub(crate) struct Test {
    pub id: String,
    pub outcome: String,
    /// All the text and attributes of its JUnit case.
    pub shown: String,
}

pub(crate) fn read(folder: &Path) -> Result<Vec<Test>> {
    let results: Value = serde_json::from_slice(
        &std::fs::read(folder.join("results.json")).context("no results.json")?,
    )?;
    let xml = std::fs::read_to_string(folder.join("junit.xml")).context("no junit.xml")?;
    let junit = roxmltree::Document::parse(&xml)?;
    let cases: Vec<_> = junit
        .descendants()
        .filter(|node| node.has_tag_name("testcase"))
        .collect();
    let entries = results["tests"].as_array().context("no tests")?;
    let mut ids = HashSet::new();
    ensure!(
        cases.len() == entries.len(),
        "junit.xml has {} tests and results.json {}",
        cases.len(),
        entries.len()
    );
    let check = |(entry, case): (&Value, roxmltree::Node<'_, '_>)| {
        let [id, outcome] =
            ["id", "outcome"].map(|field| entry[field].as_str().unwrap_or_default().to_owned());
        ensure!(ids.insert(id.clone()), "{id} is reported twice");
        let element = match outcome.as_str() {
            "pass" | "xpass" | "flaky" => None,
            "skip" | "xfail" | "refused" => Some("skipped"),
            "fail" | "strict-xpass" => Some("failure"),
            _ => Some("error"),
        };
        let marks: Vec<_> = case
            .children()
            .filter(|node| ["error", "failure", "skipped"].contains(&node.tag_name().name()))
            .collect();
        let names = |text: Option<&str>| text.is_some_and(|text| text.starts_with(&outcome));
        ensure!(
            marks.iter().map(|mark| mark.tag_name().name()).eq(element),
            "{id} is {outcome}, and JUnit has {marks:?}"
        );
        ensure!(
            marks.iter().all(|mark| [
                mark.attribute("type"),
                mark.attribute("message"),
                mark.text()
            ]
            .into_iter()
            .all(names)),
            "{id}"
        );
        let texts = case.descendants().flat_map(|node| {
            node.text()
                .into_iter()
                .chain(node.attributes().map(|attribute| attribute.value()))
        });
        Ok(Test {
            id,
            outcome,
            shown: texts.collect::<Vec<_>>().join("\n"),
        })
    };
    entries.iter().zip(cases).map(check).collect()
}
