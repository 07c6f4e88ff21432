//! Picks a framework's tags out of a stream that holds other text too.

use quick_xml::events::Event;
use quick_xml::parser::{ElementParser, Parser};
use quick_xml::{Reader, XmlVersion};

/// A tag that has not ended after this many bytes is taken for output.
const LONGEST_TAG: usize = 64 << 10;

#[derive(Debug, PartialEq)]
pub(super) enum Piece {
    Text(Vec<u8>),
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

pub(super) struct Scanner {
    names: Vec<&'static str>,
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
    pub(super) fn new(names: Vec<&'static str>) -> Self {
        Self {
            names,
            unread: Vec::new(),
        }
    }

    pub(super) fn push(&mut self, bytes: &[u8]) -> Vec<Piece> {
        self.unread.extend_from_slice(bytes);
        let mut pieces = Vec::new();
        let mut text_start = 0;
        let mut position = 0;
        while let Some(distance) = memchr::memchr(b'<', &self.unread[position..]) {
            position += distance;
            match self.attempt(&self.unread[position..]) {
                Attempt::NoTag => position += 1,
                Attempt::TooEarly => {
                    pieces.push(Piece::Text(
                        self.unread.drain(..position).skip(text_start).collect(),
                    ));
                    return pieces;
                }
                Attempt::Tag(tags, length) => {
                    pieces.push(Piece::Text(self.unread[text_start..position].to_vec()));
                    pieces.extend(tags);
                    position += length;
                    text_start = position;
                }
            }
        }
        pieces.push(Piece::Text(self.take_rest().split_off(text_start)));
        pieces
    }

    pub(super) fn take_rest(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.unread)
    }

    /// `bytes` start with `<`.
    fn attempt(&self, bytes: &[u8]) -> Attempt {
        let inside = bytes[1..].strip_prefix(b"/").unwrap_or(&bytes[1..]);
        let length = inside
            .iter()
            .take_while(|byte| byte.is_ascii_alphanumeric())
            .count();
        let word = &inside[..length];
        if length == inside.len()
            && self
                .names
                .iter()
                .any(|name| name.as_bytes().starts_with(word))
        {
            return Attempt::TooEarly;
        }
        let Some(name) = self.names.iter().find(|name| name.as_bytes() == word) else {
            return Attempt::NoTag;
        };
        // No tag holds a `<`, so text that only looks like the start of one hides no real one.
        let end = memchr::memchr(b'<', &bytes[1..]).map_or(bytes.len(), |at| at + 1);
        match ElementParser::default().feed(&bytes[..end]) {
            Some(last) => parse(name, &bytes[..=last])
                .map_or(Attempt::NoTag, |pieces| Attempt::Tag(pieces, last + 1)),
            None if end == bytes.len() && end < LONGEST_TAG => Attempt::TooEarly,
            None => Attempt::NoTag,
        }
    }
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
    let mut pieces = vec![Piece::Start(Tag { name, attributes })];
    pieces.extend(is_empty.then_some(Piece::End(name)));
    Some(pieces)
}
