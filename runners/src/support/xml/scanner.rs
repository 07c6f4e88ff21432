//! Picks a framework's tags out of a stream that holds other text too.

use std::sync::LazyLock;

use quick_xml::events::Event;
use quick_xml::parser::{ElementParser, Parser};
use quick_xml::{Reader, XmlVersion};
use regex::bytes::Regex;

/// A tag that has not ended after this many bytes is taken for output.
const LONGEST_TAG: usize = 64 << 10;

pub(super) const DECLARATION: &[u8] = br#"<?xml version="1.0" encoding="UTF-8"?>"#;
pub(super) const TEST: &str = "TestCase";
const WITHOUT_TEXT: &[&str] = &[
    "Catch",
    "Catch2TestRun",
    "Group",
    "doctest",
    "Options",
    "TestSuite",
    TEST,
    "Section",
    "SubCase",
    "Expression",
    "Message",
    "OverallResult",
    "OverallResults",
    "OverallResultsCases",
    "OverallResultsAsserts",
    "OverallResultsTestCases",
];
/// The frameworks say of each of these where it is in the source.
const WITH_A_PLACE: [&str; 4] = [TEST, "Section", "SubCase", "Expression"];
/// The elements that hold text of the framework's. All other text is a test's own output.
pub(super) const WITH_TEXT: &[&str] = &[
    "Original",
    "Expanded",
    "Exception",
    "ExpectedException",
    "ExpectedExceptionString",
    "FatalErrorCondition",
    "Failure",
    "Text",
    "Info",
    "Warning",
    "Skip",
    "StdOut",
    "StdErr",
];

#[derive(Debug, PartialEq)]
pub(super) enum Piece {
    Text(Vec<u8>),
    /// The declaration, or the bytes of the tag that follows.
    Markup(Vec<u8>),
    /// An empty element gives both.
    Start(Tag),
    End(&'static str),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tag {
    pub name: &'static str,
    attributes: Vec<(String, String)>,
}

impl Tag {
    /// It is empty if there is no such attribute.
    pub(crate) fn get(&self, name: &str) -> &str {
        self.attributes
            .iter()
            .find(|(key, _)| key == name)
            .map_or("", |(_, value)| value)
    }
}

#[derive(Default)]
pub(super) struct Scanner {
    /// The byte before `unread`.
    previous: Option<u8>,
    /// What may be the start of a tag.
    unread: Vec<u8>,
}

enum Attempt {
    /// The pieces, and how many bytes they took.
    Tag(Vec<Piece>, usize),
    NoTag,
    TooEarly,
}

impl Scanner {
    pub(super) fn push(&mut self, bytes: &[u8]) -> Vec<Piece> {
        self.unread.extend_from_slice(bytes);
        let mut pieces = Vec::new();
        let mut text_start = 0;
        let mut position = 0;
        while let Some(distance) = memchr::memchr(b'<', &self.unread[position..]) {
            position += distance;
            let previous = self.unread[..position].last().copied().or(self.previous);
            let is_after_space = previous.is_none_or(|byte| byte.is_ascii_whitespace());
            match attempt(&self.unread[position..], is_after_space) {
                Attempt::NoTag => position += 1,
                Attempt::TooEarly => {
                    self.previous = previous;
                    pieces.push(Piece::Text(
                        self.unread.drain(..position).skip(text_start).collect(),
                    ));
                    return pieces;
                }
                Attempt::Tag(tags, length) => {
                    pieces.push(Piece::Text(self.unread[text_start..position].to_vec()));
                    let markup = &self.unread[position..position + length];
                    pieces.push(Piece::Markup(markup.to_vec()));
                    pieces.extend(tags);
                    position += length;
                    text_start = position;
                }
            }
        }
        self.previous = self.unread.last().copied().or(self.previous);
        pieces.push(Piece::Text(self.take_rest().split_off(text_start)));
        pieces
    }

    pub(super) fn take_rest(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.unread)
    }
}

/// `bytes` start with `<`.
fn attempt(bytes: &[u8], is_after_space: bool) -> Attempt {
    if bytes.starts_with(DECLARATION) {
        return Attempt::Tag(Vec::new(), DECLARATION.len());
    } else if DECLARATION.starts_with(bytes) {
        return Attempt::TooEarly;
    }
    if let Some(attempt) = open_root(bytes) {
        return attempt;
    }
    let names = || WITHOUT_TEXT.iter().chain(WITH_TEXT);
    let inside = bytes[1..].strip_prefix(b"/").unwrap_or(&bytes[1..]);
    let length = inside
        .iter()
        .take_while(|byte| byte.is_ascii_alphanumeric())
        .count();
    let word = &inside[..length];
    if length == inside.len() && names().any(|name| name.as_bytes().starts_with(word)) {
        return Attempt::TooEarly;
    }
    let Some(name) = names().find(|name| name.as_bytes() == word) else {
        return Attempt::NoTag;
    };
    // The frameworks indent their tags, unlike a type in an assertion: `vector<TestCase>`.
    if inside.get(length) == Some(&b'>') && !is_after_space {
        return Attempt::NoTag;
    }
    // No tag holds a `<`, so text that only looks like the start of one hides no real one.
    let end = memchr::memchr(b'<', &bytes[1..]).map_or(bytes.len(), |at| at + 1);
    match ElementParser::default().feed(&bytes[..end]) {
        Some(last) => parse(name, &bytes[..=last])
            .map_or(Attempt::NoTag, |pieces| Attempt::Tag(pieces, last + 1)),
        None if end == bytes.len() && end < LONGEST_TAG => Attempt::TooEarly,
        None => Attempt::NoTag,
    }
}

/// Catch2 3 closes its first tag only at the first test, and another reporter may print meanwhile.
fn open_root(bytes: &[u8]) -> Option<Attempt> {
    static ROOT: LazyLock<Regex> = LazyLock::new(|| {
        let attributes = r#"(?: [a-z0-9-]+="[^"]*")+"#;
        let unfinished = r#"(?: [a-z0-9-]*(?:=(?:"[^"]*)?)?)?$"#;
        let pattern = format!("^(?<tag><Catch2TestRun{attributes})(?<unfinished>{unfinished})?");
        Regex::new(&pattern).expect("a fixed pattern")
    });
    let found = bytes
        .starts_with(b"<Catch2TestRun")
        .then(|| ROOT.captures(bytes))??;
    let length = found["tag"].len();
    if found.name("unfinished").is_some() && bytes.len() < LONGEST_TAG {
        return Some(Attempt::TooEarly);
    }
    let is_open = !matches!(bytes.get(length), Some(b'>' | b'/'));
    is_open.then(|| Attempt::Tag(Vec::new(), length))
}

fn parse(name: &'static str, bytes: &[u8]) -> Option<Vec<Piece>> {
    let text = String::from_utf8_lossy(bytes);
    let mut reader = Reader::from_str(&text);
    reader.config_mut().allow_unmatched_ends = true;
    let (start, is_empty) = match reader.read_event().ok()? {
        Event::Start(start) => (start, false),
        Event::Empty(start) => (start, true),
        Event::End(_) => return Some(vec![Piece::End(name)]),
        _ => return None,
    };
    let mut attributes = Vec::new();
    for attribute in start.attributes() {
        let attribute = attribute.ok()?;
        let value = attribute.normalized_value(XmlVersion::Implicit1_0).ok()?;
        attributes.push((
            String::from_utf8_lossy(attribute.key.as_ref()).into(),
            value.into(),
        ));
    }
    let tag = Tag { name, attributes };
    // A test may print XML of its own.
    if WITH_A_PLACE.contains(&name) && tag.attributes.iter().all(|(key, _)| key != "filename") {
        return None;
    }
    let mut pieces = vec![Piece::Start(tag)];
    pieces.extend(is_empty.then_some(Piece::End(name)));
    Some(pieces)
}
