//! The file that an expectation's `list` names: one id or pattern to a line, with `#` comments.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use camino::Utf8Path;
use shardwatch_reports::record::{test_id, unit_path};

use super::pattern::Pattern;
use crate::lane::config::text_file::read_text;

const MAX_BYTES: u64 = 64 << 20;

/// Lists run to many thousands of ids, so those without a wildcard are looked up.
#[derive(Debug, Default)]
pub(super) struct IdList {
    /// The number of each line that is an entry. The values below are positions in this.
    pub line_numbers: Vec<usize>,
    ids: HashMap<String, Vec<usize>>,
    /// The units of those `ids` that name a test.
    units: HashSet<String>,
    with_wildcards: Vec<(Pattern, usize)>,
}

impl IdList {
    pub(super) fn read(path: &Utf8Path) -> Result<Self> {
        Ok(Self::parse(&read_text(path, MAX_BYTES)?))
    }

    fn parse(text: &str) -> Self {
        let mut list = Self::default();
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        for (line, number) in text.split(['\n', '\r']).zip(1..) {
            let readings = readings(line);
            for id in &readings {
                list.add(id, list.line_numbers.len());
            }
            if !readings.is_empty() {
                list.line_numbers.push(number);
            }
        }
        list
    }

    fn add(&mut self, id: &str, entry: usize) {
        let pattern = Pattern::from(id.to_owned());
        // A pasted id such as `test_op[a*b]` must not take `test_op[a+b]` with it.
        if id.contains('*') && !id.ends_with(']') {
            return self.with_wildcards.push((pattern, entry));
        }
        for id in pattern.texts() {
            let unit = id.split_once("::").map(|(unit, _)| unit.to_owned());
            self.units.extend(unit);
            let entries = self.ids.entry(id.trim_end_matches('/').to_owned());
            entries.or_default().push(entry);
        }
    }

    /// The entries that match, as `Pattern::matches` has it.
    pub(super) fn matching(&self, unit: &str, name: Option<&str>) -> Vec<usize> {
        let mut entries = Vec::new();
        for unit in [unit, unit_path(unit)] {
            let id = test_id(unit, name);
            let folders = unit.match_indices('/').map(|(end, _)| &unit[..end]);
            let texts = folders.chain([unit, &id]);
            entries.extend(texts.filter_map(|text| self.ids.get(text)).flatten());
        }
        for (pattern, entry) in &self.with_wildcards {
            entries.extend(pattern.matches(unit, name).then_some(entry));
        }
        entries
    }

    pub(super) fn reaches_into(&self, unit: &str) -> bool {
        let mut with_wildcards = self.with_wildcards.iter();
        !self.matching(unit, None).is_empty()
            || self.units.contains(unit)
            || self.units.contains(unit_path(unit))
            || with_wildcards.any(|(pattern, _)| pattern.reaches_into(unit))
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
            ("tests/a.py::t[x*1]", false),
            ("", false),
        ] {
            let list = IdList::parse(text);
            let matching = list.matching("tests/a.py", Some("t[x #1]"));
            assert_eq!(!matching.is_empty(), matches, "{text}");
            assert!(list.reaches_into("tests/a.py") || !matches, "{text}");
            assert!(!list.reaches_into("other/a.py"), "{text}");
        }
    }
}
