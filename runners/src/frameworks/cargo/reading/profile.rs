//! Reads a profile in nextest's configuration, and says which of its keys we cannot honour.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use camino::Utf8Path;
use toml::{Table, Value};

/// The keys that are applied, or that only shape what nextest prints or packs.
const KNOWN_KEYS: [&str; 12] = [
    "archive",
    "default-filter",
    "fail-fast",
    "failure-output",
    "final-status-level",
    "flaky-result",
    "inherits",
    "junit",
    "retries",
    "status-level",
    "success-output",
    "test-threads",
];
/// With only these, an override changes no result.
const HARMLESS_IN_OVERRIDES: [&str; 6] = [
    "failure-output",
    "filter",
    "junit",
    "platform",
    "priority",
    "success-output",
];
const BUILT_IN: [&str; 2] = ["default", "default-miri"];

/// A profile's settings, over those that it inherits.
pub(crate) struct Profile(Table);

impl Profile {
    /// From the `named` file, or else from the usual one at or above `folder`.
    pub(crate) fn read(folder: &Utf8Path, named: Option<&str>, name: &str) -> Result<Self> {
        Self::in_file(&read_file(folder, named)?, name)
    }

    /// Each profile that can be read from the usual file.
    pub(crate) fn all(folder: &Utf8Path) -> Vec<Self> {
        let file = read_file(folder, None).unwrap_or_default();
        let profiles = file.get("profile").and_then(Value::as_table);
        let names = profiles.into_iter().flat_map(Table::keys);
        names
            .filter_map(|name| Self::in_file(&file, name).ok())
            .collect()
    }

    fn in_file(file: &Table, name: &str) -> Result<Self> {
        let mut settings = Table::new();
        let mut seen = Vec::new();
        let mut name = name;
        while !seen.contains(&name) {
            seen.push(name);
            let own = file
                .get("profile")
                .and_then(|all| all.get(name)?.as_table());
            ensure!(
                own.is_some() || BUILT_IN.contains(&name),
                "nextest has no profile `{name}`"
            );
            for (key, value) in own.into_iter().flatten() {
                match (settings.get_mut(key), value) {
                    // Lists of overrides and of scripts add up.
                    (Some(Value::Array(list)), Value::Array(more)) => list.extend(more.clone()),
                    (Some(_), _) => {}
                    (None, _) => drop(settings.insert(key.clone(), value.clone())),
                }
            }
            let parent = own.and_then(|own| own.get("inherits")?.as_str());
            name = parent.unwrap_or("default");
        }
        Ok(Self(settings))
    }

    /// The value of `retries` or `test-threads`.
    pub(crate) fn number(&self, key: &str) -> Option<i64> {
        let value = self.0.get(key)?;
        value.get("count").unwrap_or(value).as_integer()
    }

    pub(crate) fn fails_flaky_tests(&self) -> bool {
        self.0.get("flaky-result").and_then(Value::as_str) == Some("fail")
    }

    pub(crate) fn has_default_filter(&self) -> bool {
        self.0.contains_key("default-filter")
    }

    pub(crate) fn junit_path(&self) -> Option<&str> {
        self.0.get("junit")?.get("path")?.as_str()
    }

    /// After how long nextest would end a test that no override is for.
    pub(crate) fn test_timeout(&self) -> Option<Duration> {
        time_until_the_end(self.0.get("slow-timeout")?)
    }

    /// The same with those of its overrides, the shortest first.
    pub(crate) fn all_test_timeouts(&self) -> Vec<Duration> {
        let limits = self.values("slow-timeout").filter_map(time_until_the_end);
        Vec::from_iter(BTreeSet::from_iter(limits))
    }

    /// What the profile and its overrides say for `key`.
    pub(crate) fn texts(&self, key: &str) -> impl Iterator<Item = &str> {
        self.values(key).filter_map(Value::as_str)
    }

    fn values(&self, key: &str) -> impl Iterator<Item = &Value> {
        let overrides = self.0.get("overrides").and_then(Value::as_array);
        let of_overrides = overrides
            .into_iter()
            .flatten()
            .filter_map(move |table| table.get(key));
        self.0.get(key).into_iter().chain(of_overrides)
    }

    /// The keys that could change a result, and that are not applied.
    pub(crate) fn unknown_keys(&self) -> impl Iterator<Item = &String> {
        let is_known = |key: &str, value: &Value| match key {
            "slow-timeout" => value.get("on-timeout").and_then(Value::as_str) != Some("pass"),
            "leak-timeout" => value.get("result").and_then(Value::as_str) != Some("fail"),
            "overrides" => {
                let tables = value.as_array().into_iter().flatten();
                let mut keys = tables.filter_map(Value::as_table).flat_map(Table::keys);
                keys.all(|key| HARMLESS_IN_OVERRIDES.contains(&key.as_str()))
            }
            _ => KNOWN_KEYS.contains(&key),
        };
        let unknown = self
            .0
            .iter()
            .filter(move |(key, value)| !is_known(key, value));
        unknown.map(|(key, _)| key)
    }
}

fn read_file(folder: &Utf8Path, named: Option<&str>) -> Result<Table> {
    let usual = || {
        folder
            .ancestors()
            .map(|above| above.join(".config/nextest.toml"))
            .find(|path| path.is_file())
    };
    let Some(path) = named.map(|file| folder.join(file)).or_else(usual) else {
        return Ok(Table::new());
    };
    let cannot_read = || format!("cannot read {path}");
    let text = std::fs::read_to_string(&path).with_context(cannot_read)?;
    text.parse().with_context(cannot_read)
}

fn time_until_the_end(slow_timeout: &Value) -> Option<Duration> {
    let period = humantime::parse_duration(slow_timeout.get("period")?.as_str()?).ok()?;
    let periods = slow_timeout.get("terminate-after")?.as_integer()?;
    period.checked_mul(periods.try_into().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_has_what_it_inherits() {
        let file = r#"
            [profile.default]
            retries = 1
            overrides = [{ filter = "all()", test-group = "gpu" }]
            [profile.base]
            retries = { count = 2, backoff = "fixed" }
            slow-timeout = { period = "10s", terminate-after = 3 }
            [profile.ci]
            inherits = "base"
            overrides = [{ filter = "all()", priority = 5 }]
            leak-timeout = "1s"
            threads-required = 2
        "#;
        let profile = Profile::in_file(&file.parse().unwrap(), "ci").unwrap();
        assert_eq!(profile.number("retries"), Some(2));
        assert_eq!(profile.test_timeout(), Some(Duration::from_secs(30)));
        let unknown: Vec<_> = profile.unknown_keys().collect();
        assert_eq!(unknown, ["overrides", "threads-required"]);
    }
}
