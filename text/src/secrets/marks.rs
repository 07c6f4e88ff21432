//! What stands in a text in the place of a secret.

use super::names::is_name_character;

/// For a secret that has no name, and for a part of one.
pub(super) const NAMELESS: &str = "***";
const OPENING: &str = "***$";

/// For the whole value of a variable. The value can be put back where that variable is set.
pub(super) fn of_variable(name: &str) -> String {
    if name.chars().all(is_name_character) {
        format!("{OPENING}{name}{NAMELESS}")
    } else {
        NAMELESS.into()
    }
}

pub(crate) enum Piece<'a> {
    Text(&'a str),
    Variable(&'a str),
}

/// Cuts `text` at the marks of variables.
pub(crate) fn pieces(mut text: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    let mut searched = 0;
    while let Some(offset) = text[searched..].find(OPENING) {
        let start = searched + offset;
        searched = start + OPENING.len();
        let after_name = text[searched..].trim_start_matches(is_name_character);
        let name = &text[searched..text.len() - after_name.len()];
        let Some(rest) = after_name
            .strip_prefix(NAMELESS)
            .filter(|_| !name.is_empty())
        else {
            continue;
        };
        if start > 0 {
            pieces.push(Piece::Text(&text[..start]));
        }
        pieces.push(Piece::Variable(name));
        text = rest;
        searched = 0;
    }
    if !text.is_empty() || pieces.is_empty() {
        pieces.push(Piece::Text(text));
    }
    pieces
}
