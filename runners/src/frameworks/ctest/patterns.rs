//! Matches CMake's regular expressions against an output of any length, as it comes.

use std::collections::HashMap;
use std::rc::Rc;

use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::util::{start, syntax};

/// Many tests have the same patterns, so each list is compiled once.
#[derive(Default)]
pub(super) struct Compiled(HashMap<Vec<String>, Rc<DFA>>);

/// Whether one of some patterns matches anywhere in an output.
pub(super) struct Search {
    pub patterns: Vec<String>,
    automaton: Rc<DFA>,
    cache: Cache,
    state: LazyStateID,
    /// The position of the first pattern that has matched.
    found: Option<usize>,
}

const NEVER_GIVES_UP: &str = "a lazy automaton gives up only if it is told to";

impl Compiled {
    /// `None` if there are no patterns. The error says which cannot be read.
    pub(super) fn search(&mut self, patterns: &[String]) -> Result<Option<Search>, String> {
        if patterns.is_empty() {
            return Ok(None);
        }
        if !self.0.contains_key(patterns) {
            let translated: Vec<_> = patterns.iter().map(|pattern| translate(pattern)).collect();
            let automaton = DFA::builder()
                .syntax(
                    syntax::Config::new()
                        .unicode(false)
                        .utf8(false)
                        .dot_matches_new_line(true),
                )
                .thompson(thompson::Config::new().utf8(false))
                .build_many(&translated)
                .map_err(|_| format!("its pattern `{}` cannot be read", patterns.join(";")))?;
            self.0.insert(patterns.to_vec(), automaton.into());
        }
        let automaton = self.0[patterns].clone();
        let mut cache = automaton.create_cache();
        let state = automaton
            .start_state(&mut cache, &start::Config::new())
            .expect(NEVER_GIVES_UP);
        Ok(Some(Search {
            patterns: patterns.to_vec(),
            automaton,
            cache,
            state,
            found: None,
        }))
    }
}

impl Search {
    pub(super) fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.found.is_some() {
                return;
            }
            self.state = self
                .automaton
                .next_state(&mut self.cache, self.state, byte)
                .expect(NEVER_GIVES_UP);
            self.note_match();
        }
    }

    /// The output is over.
    pub(super) fn end(&mut self) {
        self.state = self
            .automaton
            .next_eoi_state(&mut self.cache, self.state)
            .expect(NEVER_GIVES_UP);
        self.note_match();
    }

    fn note_match(&mut self) {
        if self.state.is_match() {
            self.found.get_or_insert(
                self.automaton
                    .match_pattern(&self.cache, self.state, 0)
                    .as_usize(),
            );
        }
    }

    /// The pattern that has matched. A match shows one byte after its end.
    pub(super) fn found(&self) -> Option<&str> {
        Some(&self.patterns[self.found?])
    }
}

/// In CMake's dialect a backslash only quotes, braces are plain, and so is all but `-` in brackets.
fn translate(pattern: &str) -> String {
    let plain = |byte: u8| format!(r"\x{byte:02x}");
    let mut translated = String::new();
    let mut bytes = pattern.bytes().peekable();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => translated += &bytes.next().map_or("\\".into(), plain),
            b'^' | b'$' | b'.' | b'*' | b'+' | b'?' | b'|' | b'(' | b')' => {
                translated.push(byte.into())
            }
            b'[' => {
                translated.push('[');
                translated.extend(bytes.next_if_eq(&b'^').map(char::from));
                translated.extend(bytes.next().map(plain));
                while let Some(byte) = bytes.next_if(|byte| *byte != b']') {
                    let is_range = byte == b'-' && bytes.peek() != Some(&b']');
                    translated += &if is_range { "-".into() } else { plain(byte) };
                }
                translated.extend(bytes.next().map(char::from));
            }
            _ => translated += &plain(byte),
        }
    }
    translated
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_mean_to_cmake() {
        for (pattern, output, matches) in [
            (r"\[  SKIPPED \]", "x [  SKIPPED ] y", true),
            (r"\d", "5", false),
            (r"\d", "d", true),
            ("a{2}", "aa", false),
            ("a{2}", "a{2}", true),
            ("one.two", "one\ntwo", true),
            ("^two", "one\ntwo", false),
            ("one$", "one\ntwo", false),
            ("two$", "one\ntwo", true),
            (r"[]\a-c-]x", r"\x", true),
            (r"[]\a-c-]x", "dx", false),
            ("[^a-z]Error|größe", "myError größe", true),
            ("", "", true),
        ] {
            let mut search = Compiled::default()
                .search(&[pattern.into()])
                .unwrap()
                .unwrap();
            for byte in output.bytes() {
                search.push(&[byte]);
            }
            search.end();
            assert_eq!(search.found().is_some(), matches, "{pattern} in {output}");
        }
        assert!(Compiled::default().search(&["(".into()]).is_err());
    }
}
