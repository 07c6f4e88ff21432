//! Cuts output into lines, and takes the marks that only we have asked for off their ends.

use std::sync::LazyLock;

use regex::bytes::Regex;

/// A line that has not ended after this many bytes is cut.
const LONGEST_LINE: usize = 1 << 20;
const VERDICT_START: &str = ":test-result: ";

static VERDICT: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!("{VERDICT_START}(?:(PASS|FAIL|XFAIL|SKIP) )?(.*)")));
static SECTION_END: LazyLock<Regex> = LazyLock::new(|| pattern(r"(^\d+|\d)(\.\d{3}) s: (.*)"));
/// The end of an unfinished line that may yet become a mark.
static START_OF_MARK: LazyLock<Regex> = LazyLock::new(|| {
    let parts = Vec::from_iter((1..VERDICT_START.len()).map(|length| &VERDICT_START[..length]));
    let section_end = r"\d+(\.\d{0,3}( (s(:( .*)?)?)?)?)?";
    pattern(&format!(
        "({}|{VERDICT_START}.*|{section_end})$",
        parts.join("|")
    ))
});

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?-u){text}")).expect("a fixed pattern")
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Pass,
    Fail,
    Xfail,
    Skip,
}

/// Each has the name of its test or section. A test is its own outermost section.
pub(super) enum Mark {
    /// Catch2 writes this in parts, of which only the first is sure to be whole.
    Verdict(Option<Verdict>, String),
    SectionEnd(String),
}

pub(super) struct Line {
    /// What comes before the mark. That has no line end.
    pub text: Vec<u8>,
    pub mark: Option<Mark>,
}

pub(super) struct Lines {
    /// The line itself has asked for durations of so many seconds or more.
    shortest_duration: Option<f64>,
    unfinished: Vec<u8>,
    /// How much of `unfinished` has been shown.
    shown_length: usize,
    /// What a person is to see next.
    pub shown: Vec<u8>,
}

impl Lines {
    pub(super) fn new(shortest_duration: Option<f64>) -> Self {
        Self {
            shortest_duration,
            unfinished: Vec::new(),
            shown_length: 0,
            shown: Vec::new(),
        }
    }

    /// Takes a `piece` that has no line end before its last byte, while this `test` runs.
    pub(super) fn push(&mut self, piece: &[u8], test: Option<&str>) -> Option<Line> {
        self.unfinished.extend_from_slice(piece);
        if !piece.ends_with(b"\n") && self.unfinished.len() < LONGEST_LINE {
            let held = START_OF_MARK.find_at(&self.unfinished, self.shown_length);
            self.show_up_to(held.map_or(self.unfinished.len(), |held| held.start()));
            return None;
        }
        let length = self.unfinished.len();
        let (text_length, shown_length, mark) = if !self.unfinished.contains(&b':') {
            (length, length, None)
        } else if let Some((start, mark)) = self.verdict() {
            (start, start, Some(mark))
        } else if let Some((start, seconds, name)) = self.section_end(test) {
            let is_wanted = self.shortest_duration.is_some_and(|least| seconds >= least);
            let shown_length = if is_wanted { length } else { start };
            (start, shown_length, Some(Mark::SectionEnd(name)))
        } else {
            (length, length, None)
        };
        self.show_up_to(shown_length);
        let mut text = self.take_unfinished();
        text.truncate(text_length);
        Some(Line { text, mark })
    }

    pub(super) fn take_unfinished(&mut self) -> Vec<u8> {
        self.shown_length = 0;
        std::mem::take(&mut self.unfinished)
    }

    fn show_up_to(&mut self, end: usize) {
        let end = end.max(self.shown_length);
        self.shown.extend(&self.unfinished[self.shown_length..end]);
        self.shown_length = end;
    }

    fn verdict(&self) -> Option<(usize, Mark)> {
        let found = VERDICT.captures(&self.unfinished)?;
        let verdict = found.get(1).map(|word| match word.as_bytes() {
            b"PASS" => Verdict::Pass,
            b"XFAIL" => Verdict::Xfail,
            b"SKIP" => Verdict::Skip,
            _ => Verdict::Fail,
        });
        let mark = Mark::Verdict(verdict, name_of(&found[2]));
        Some((found.get(0)?.start(), mark))
    }

    /// Where it starts, its seconds and its name.
    fn section_end(&self, test: Option<&str>) -> Option<(usize, f64, String)> {
        let found = SECTION_END.captures(&self.unfinished)?;
        let start = found.get(0)?.start();
        let seconds = name_of(&[&found[1], &found[2]].concat()).parse().ok()?;
        let name = name_of(&found[3]);
        // Within a line, a test may well say how long something of its own took.
        (start == 0 || Some(name.as_str()) == test).then_some((start, seconds, name))
    }
}

fn name_of(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim().into()
}
