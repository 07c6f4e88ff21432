//! A lane's `[custom]` table, as it is written. `docs/reference/runners/custom.md` describes each key.

use std::collections::BTreeMap;

use regex::Regex;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use shardwatch_reports::Outcome;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct CustomKeys {
    pub(crate) preset: Option<Preset>,
    #[serde(deserialize_with = "words")]
    pub(crate) list: Option<Vec<String>>,
    pub(crate) listed: Option<Pattern>,
    pub(crate) rename: Option<(Pattern, String)>,
    pub(crate) list_is_partial: Option<bool>,
    #[serde(deserialize_with = "words")]
    pub(crate) arguments: Option<Vec<String>>,
    pub(crate) start: Option<Pattern>,
    pub(crate) end: Option<Pattern>,
    pub(crate) stdout_only: Option<bool>,
    pub(crate) results: BTreeMap<String, Outcome>,
    pub(crate) must_run: Option<Vec<Pattern>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Preset {
    SlangTest,
    Deqp,
    TestBackendOps,
    Piglit,
}

#[derive(Clone, Debug)]
pub(crate) struct Pattern(pub Regex);

impl Pattern {
    pub(crate) fn has_group(&self, name: &str) -> bool {
        self.0.capture_names().any(|group| group == Some(name))
    }
}

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = String::deserialize(from)?;
        Regex::new(&text).map(Self).map_err(Error::custom)
    }
}

/// A list, or a line to split as a shell would.
fn words<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<String>>, D::Error> {
    match toml::Value::deserialize(from)? {
        toml::Value::String(line) => shlex::split(&line)
            .map(Some)
            .ok_or_else(|| Error::custom("it has an unclosed quotation mark")),
        list => list.try_into().map(Some).map_err(Error::custom),
    }
}

impl CustomKeys {
    /// These keys, with those of `base` wherever they are silent.
    pub(crate) fn over(self, base: Self) -> Self {
        Self {
            preset: self.preset,
            list: self.list.or(base.list),
            listed: self.listed.or(base.listed),
            rename: self.rename.or(base.rename),
            list_is_partial: self.list_is_partial.or(base.list_is_partial),
            arguments: self.arguments.or(base.arguments),
            start: self.start.or(base.start),
            end: self.end.or(base.end),
            stdout_only: self.stdout_only.or(base.stdout_only),
            results: base.results.into_iter().chain(self.results).collect(),
            must_run: self.must_run.or(base.must_run),
        }
    }
}
