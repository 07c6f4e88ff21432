//! Cuts a harness's output into lines as a person would see them, for patterns to match.

use shardwatch_reports::text;

/// The rest of a longer line is not matched.
const LONGEST_LINE: usize = 64 << 10;
const MOST_SHOWN: usize = 8;
const LONGEST_SHOWN: usize = 200;

#[derive(Default)]
pub(super) struct PlainLines(Vec<u8>);

impl PlainLines {
    /// Gives `take` each piece of `bytes`, and with it the line that this ends, if it ends one.
    pub(super) fn push(&mut self, bytes: &[u8], mut take: impl FnMut(&[u8], Option<&str>)) {
        for piece in bytes.split_inclusive(|byte| b"\r\n".contains(byte)) {
            let room = LONGEST_LINE - self.0.len();
            self.0.extend(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") || piece.ends_with(b"\r") {
                take(piece, Some(&self.finish()));
            } else {
                take(piece, None);
            }
        }
    }

    /// The line so far, without colours and without its end.
    pub(super) fn finish(&mut self) -> String {
        let raw = String::from_utf8_lossy(&self.0);
        let line = raw.trim_start_matches('\u{feff}');
        let line = text::plain(line.trim_end_matches(['\r', '\n'])).into_owned();
        self.0.clear();
        line
    }
}

/// The first lines that no pattern has matched, to show to whoever wrote those.
#[derive(Default)]
pub(super) struct Unmatched(Vec<String>);

impl Unmatched {
    pub(super) fn add(&mut self, line: &str) {
        if self.0.len() < MOST_SHOWN && !line.trim().is_empty() {
            self.0.push(text::shorten(line, LONGEST_SHOWN).into_owned());
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A sentence's end, with the lines joined by `separator`.
    pub(super) fn in_words(&self, separator: &str) -> String {
        match self.is_empty() {
            true => "it printed nothing".into(),
            false => format!("it began with:{separator}{}", self.0.join(separator)),
        }
    }
}
