//! The file that an expectation's `list` names: one pattern to a line, with `#` comments.

use std::collections::HashSet;

use anyhow::Result;
use camino::Utf8Path;
use shardwatch_reports::record::{test_id, unit_path};

use super::pattern::Pattern;
use super::text_file::read_text;

const MAX_BYTES: u64 = 64 << 20;

/// Lists run to many thousands of ids, so those without a wildcard are looked up.
#[derive(Debug, Default)]
pub(super) struct IdList {
    ids: HashSet<String>,
    /// The units of those `ids` that name a test.
    units: HashSet<String>,
    with_wildcards: Vec<Pattern>,
}

impl IdList {
    pub(super) fn read(path: &Utf8Path) -> Result<Self> {
        Ok(Self::parse(&read_text(path, MAX_BYTES)?))
    }

    fn parse(text: &str) -> Self {
        let mut list = Self::default();
        let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']);
        for id in lines.flat_map(readings) {
            let pattern = Pattern::from(id.to_owned());
            if id.contains('*') {
                list.with_wildcards.push(pattern);
                continue;
            }
            for id in pattern.texts() {
                let unit = id.split_once("::").map(|(unit, _)| unit.to_owned());
                list.units.extend(unit);
                list.ids.insert(id.trim_end_matches('/').to_owned());
            }
        }
        list
    }

    /// See `Pattern::matches`.
    pub(super) fn matches(&self, unit: &str, name: Option<&str>) -> bool {
        let names_it = |unit: &str| {
            let mut folders = unit.match_indices('/').map(|(end, _)| &unit[..end]);
            self.ids.contains(unit)
                || self.ids.contains(&test_id(unit, name))
                || folders.any(|folder| self.ids.contains(folder))
        };
        let mut with_wildcards = self.with_wildcards.iter();
        names_it(unit)
            || names_it(unit_path(unit))
            || with_wildcards.any(|pattern| pattern.matches(unit, name))
    }

    pub(super) fn reaches_into(&self, unit: &str) -> bool {
        let mut with_wildcards = self.with_wildcards.iter();
        self.matches(unit, None)
            || self.units.contains(unit)
            || self.units.contains(unit_path(unit))
            || with_wildcards.any(|pattern| pattern.reaches_into(unit))
    }
}

/// An id may hold ` #` itself, so the line is read up to each place where a comment could begin.
/// A wrong reading names no test.
fn readings(line: &str) -> Vec<&str> {
    let line = line.trim();
    if line.is_empty() || line.starts_with('#') {
        return Vec::new();
    }
    let before_marks = line.match_indices('#').map(|(end, _)| &line[..end]);
    let before_comments = before_marks.filter(|before| before.ends_with(char::is_whitespace));
    before_comments.map(str::trim_end).chain([line]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_matches_as_its_patterns_would() {
        for (text, matches) in [
            ("tests/a.py::t[x #1]", true),
            ("tests/a.py::t[x #1]  # see #2", true),
            ("\u{feff}./tests/a.py\t#12\r\n", true),
            ("# tests/a.py", false),
            ("tests/a.py#1", false),
            ("\n\ntests/\n", true),
            ("test", false),
            ("tests/a.py::t", false),
            ("tests/a.py::t[*  # any", true),
            ("", false),
        ] {
            let list = IdList::parse(text);
            assert_eq!(
                list.matches("tests/a.py", Some("t[x #1]")),
                matches,
                "{text}"
            );
            assert!(list.reaches_into("tests/a.py") || !matches, "{text}");
            assert!(!list.reaches_into("other/a.py"), "{text}");
        }
    }
}
