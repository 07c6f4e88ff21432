//! Finds secrets in a text, whole or in part.
//!
//! Output is cut, wrapped and escaped on its way, by us and by test frameworks. So each fragment of
//! a secret is looked for, and fragments that overlap are one find.

use std::collections::BTreeSet;
use std::ops::Range;

use aho_corasick::AhoCorasick;

/// A shorter part of a secret tells little, and would be found in innocent text.
const FRAGMENT_BYTES: usize = 12;

pub(super) struct Finder(AhoCorasick);

impl Finder {
    pub(super) fn new<'a>(secrets: impl Iterator<Item = &'a str>) -> Self {
        let mut fragments = BTreeSet::new();
        for secret in secrets {
            let length = secret.len().min(FRAGMENT_BYTES);
            let windows = secret.as_bytes().windows(length);
            // Indentation and rules, as in a key file, are in much else too.
            let is_telling = |window: &&[u8]| {
                length == secret.len() || window.iter().any(|byte| *byte != window[0])
            };
            fragments.extend(windows.filter(is_telling));
        }
        Self(AhoCorasick::new(fragments).expect("the secrets are far below the automaton's limit"))
    }

    /// In order, and without overlaps.
    pub(super) fn find(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut finds: Vec<Range<usize>> = Vec::new();
        // They come in the order of their ends.
        for fragment in self.0.find_overlapping_iter(text) {
            let mut start = fragment.start();
            while let Some(overlapped) = finds.pop_if(|last| last.end > start) {
                start = start.min(overlapped.start);
            }
            finds.push(start..fragment.end());
        }
        finds
    }
}
