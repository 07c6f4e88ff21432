//! Takes the XML that we have asked for out of a stream, which leaves what the line itself prints.

use std::fs::File;
use std::io::Write;

use super::scanner::{DECLARATION, Piece, WITH_TEXT};

/// No indentation is so long.
const LONGEST_SPACING: usize = 1 << 10;

/// Where the line itself wants that XML.
#[derive(Default)]
pub(crate) enum XmlUse {
    #[default]
    None,
    Console,
    File(File),
}

pub(super) struct Console {
    xml_use: XmlUse,
    /// What a person is to see next.
    pub shown: Vec<u8>,
    /// The XML is within an element that holds text.
    is_in_text: bool,
    follows_tag: bool,
    /// The line of the latest tag has yet to be ended. That may come before or after other text.
    owes_line_end: bool,
    /// So has the tag itself.
    owes_bracket: bool,
    /// What is held back, since it may be the layout before a tag.
    spacing: Vec<u8>,
    has_met_declaration: bool,
}

impl Console {
    pub(super) fn new(xml_use: XmlUse) -> Self {
        Self {
            xml_use,
            shown: Vec::new(),
            is_in_text: false,
            follows_tag: false,
            owes_line_end: false,
            owes_bracket: false,
            spacing: Vec::new(),
            has_met_declaration: false,
        }
    }

    pub(super) fn take(&mut self, piece: &Piece) {
        match piece {
            Piece::Text(bytes) | Piece::Markup(bytes)
                if matches!(self.xml_use, XmlUse::Console) =>
            {
                self.shown.extend(bytes)
            }
            Piece::Text(text) if self.is_in_text => self.write_xml(text),
            Piece::Text(text) => self.take_text(text),
            Piece::Markup(markup) => self.take_markup(markup),
            Piece::Start(tag) => self.is_in_text = WITH_TEXT.contains(&tag.name),
            Piece::End(_) => self.is_in_text = false,
        }
    }

    fn take_text(&mut self, mut text: &[u8]) {
        let after_line_end = text.strip_prefix(b"\r").unwrap_or(text).strip_prefix(b"\n");
        let follows_tag = text.is_empty() && self.follows_tag;
        let follows_tag = std::mem::replace(&mut self.follows_tag, follows_tag);
        if let Some(rest) = after_line_end.filter(|_| follows_tag) {
            self.owes_line_end = false;
            text = rest;
        }
        self.spacing.extend_from_slice(text);
        let indentation = self.spacing.iter().rev().take_while(|byte| **byte == b' ');
        let mut end = self.spacing.len() - indentation.count().min(LONGEST_SPACING);
        if self.owes_line_end && self.spacing[..end].ends_with(b"\n") {
            end -= 1;
        }
        if self.owes_bracket && self.spacing[..end].ends_with(b">") {
            end -= 1;
        }
        self.shown.extend(self.spacing.drain(..end));
    }

    fn take_markup(&mut self, markup: &[u8]) {
        // A second one is that of another reporter.
        if markup == DECLARATION && std::mem::replace(&mut self.has_met_declaration, true) {
            return self.take_text(markup);
        }
        let mut layout = std::mem::take(&mut self.spacing);
        if markup != DECLARATION && !self.is_in_text && !layout.starts_with(b"\n") {
            layout.insert(0, b'\n');
        }
        self.write_xml(&[&layout, markup].concat());
        self.owes_bracket = !markup.ends_with(b">");
        self.follows_tag = !self.owes_bracket;
        self.owes_line_end = true;
    }

    fn write_xml(&mut self, bytes: &[u8]) {
        if let XmlUse::File(file) = &mut self.xml_use {
            // The frameworks too go on if they cannot write.
            let _ = file.write_all(bytes);
        }
    }
}
