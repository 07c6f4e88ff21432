//! The `test` key of an override or an expectation.

use std::fmt;

use serde::Deserialize;
use shardwatch_reports::record::{test_id, unit_path};
use shardwatch_runners::files::with_slashes;
use shardwatch_runners::spelling::bare_program;

/// A unit or a test id, in which `*` is the only wildcard.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "String")]
pub(super) struct Pattern {
    typed: Spelling,
    /// The same with `/` and without `.exe`, if on Windows that differs. The typed one still
    /// counts, since a unit's name need not be a path.
    as_an_id: Option<Spelling>,
}

#[derive(Clone, Debug, PartialEq)]
struct Spelling(String);

impl From<String> for Pattern {
    fn from(text: String) -> Self {
        let text = text.trim();
        let typed = Spelling(text.trim_start_matches("./").into());
        let (path, test) = text.split_at(text.find("::").unwrap_or(text.len()));
        let path = with_slashes(bare_program(path).unwrap_or(path));
        let as_an_id = Spelling(format!("{}{test}", path.trim_start_matches("./")));
        Self {
            as_an_id: (as_an_id != typed).then_some(as_an_id),
            typed,
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.typed.0)
    }
}

impl Pattern {
    /// Whether it matches the test, or with no `name` the unit. One that matches a unit, or a
    /// folder above it, matches all of its tests. A source file stands for each target that is
    /// built from it.
    pub(super) fn matches(&self, unit: &str, name: Option<&str>) -> bool {
        self.spellings()
            .any(|spelling| spelling.matches(unit, name))
    }

    /// Whether the unit could hold a matching test.
    pub(super) fn reaches_into(&self, unit: &str) -> bool {
        self.spellings().any(|spelling| spelling.reaches_into(unit))
    }

    /// Each way in which it may be meant.
    pub(super) fn texts(&self) -> impl Iterator<Item = &str> {
        self.spellings().map(|spelling| spelling.0.as_str())
    }

    fn spellings(&self) -> impl Iterator<Item = &Spelling> {
        std::iter::once(&self.typed).chain(&self.as_an_id)
    }
}

impl Spelling {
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
