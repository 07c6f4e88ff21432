//! Matches names against patterns, in which `?` and a class stand for one character.

use std::path::MAIN_SEPARATOR;
use std::sync::LazyLock;

use anyhow::Result;
use globset::{Glob, GlobSet};
use regex::{Captures, Regex};

/// `globset` is quick with many patterns, but compares bytes. So it gets only those patterns to
/// which that makes no difference.
pub(crate) struct Globs {
    by_bytes: GlobSet,
    by_characters: Vec<Regex>,
}

impl Globs {
    pub(crate) fn new(globs: impl IntoIterator<Item = Glob>) -> Result<Self> {
        let counts_characters = |glob: &Glob| glob.glob().contains(['?', '[']);
        let (counting, others): (Vec<_>, Vec<_>) = globs.into_iter().partition(counts_characters);
        Ok(Self {
            by_bytes: GlobSet::new(others)?,
            by_characters: counting.iter().map(by_characters).collect::<Result<_>>()?,
        })
    }

    /// Whether any of them matches.
    pub(crate) fn is_match(&self, name: &str) -> bool {
        let mut expressions = self.by_characters.iter();
        // `globset` does the same to a name.
        let name = name.replace(MAIN_SEPARATOR, "/");
        self.by_bytes.is_match(&name) || expressions.any(|expression| expression.is_match(&name))
    }
}

/// `globset`'s expression, with each character that it has spelt as bytes put together again.
fn by_characters(glob: &Glob) -> Result<Regex> {
    // The first choice keeps an escaped backslash from being read as the start of a byte.
    static ESCAPES: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\\\\|((?:\\x[0-9a-f]{2})+)").expect("a fixed pattern"));
    let of_bytes = glob.regex().trim_start_matches("(?-u)");
    let of_characters = ESCAPES.replace_all(of_bytes, |found: &Captures<'_>| {
        let Some(escapes) = found.get(1) else {
            return found[0].to_owned();
        };
        let bytes: Vec<u8> = escapes
            .as_str()
            .split(r"\x")
            .filter_map(|digits| u8::from_str_radix(digits, 16).ok())
            .collect();
        String::from_utf8_lossy(&bytes).into_owned()
    });
    Ok(Regex::new(&format!("(?s){of_characters}"))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_mark_or_a_class_is_one_character_however_many_bytes_it_has() {
        for (pattern, name, matches) in [
            ("?.py", "大.py", true),
            ("?.py", "ab.py", false),
            ("[1é].py", "é.py", true),
            ("[1é].py", "è.py", false),
            ("[α-ω].py", "λ.py", true),
            ("[!é].py", "è.py", true),
            ("[!é].py", "é.py", false),
            ("é*.py", "éa.py", true),
        ] {
            let globs = Globs::new([Glob::new(pattern).unwrap()]).unwrap();
            assert_eq!(globs.is_match(name), matches, "{pattern} and {name}");
        }
    }
}
