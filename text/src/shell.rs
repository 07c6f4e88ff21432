//! Quotes words for the shell that a person on this system types in: PowerShell on Windows, and
//! elsewhere one like `sh`.

use crate::powershell;
use crate::secrets::marks::{Piece, pieces};

/// A part of a line, in which each word stays one word, whatever it holds.
pub fn shell_words(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    if cfg!(windows) {
        powershell::words(words)
    } else {
        posix_words(words)
    }
}

/// A whole line, whose first word is the program.
pub fn shell_command(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    shell_command_with(&[], words)
}

/// As `shell_command`, with these `variables` set for it.
pub fn shell_command_with(
    variables: &[(String, String)],
    words: impl IntoIterator<Item = impl AsRef<str>>,
) -> String {
    if cfg!(windows) {
        return powershell::command(variables, words);
    }
    let command = posix_words(words);
    if variables.is_empty() {
        return command;
    }
    let assignments = variables
        .iter()
        .map(|(name, value)| format!("{name}={value}"));
    format!("env {} {command}", posix_words(assignments))
}

/// As `shell_words`, for `sh` on any system.
pub fn posix_words(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    words
        .into_iter()
        .map(|word| quote(word.as_ref()))
        .collect::<Vec<_>>()
        .join(" ")
}

/// The mark of a secret variable becomes that variable.
fn quote(word: &str) -> String {
    let quote_piece = |piece| match piece {
        Piece::Text(text) => quote_text(text),
        Piece::Variable(name) => format!("\"${name}\""),
    };
    pieces(word).into_iter().map(quote_piece).collect()
}

fn quote_text(word: &str) -> String {
    if !word.is_empty()
        && word
            .chars()
            .all(|c| c.is_alphanumeric() || "/.:_-+,=@".contains(c))
    {
        word.into()
    } else if word.contains(char::is_control) {
        // The only quoting that keeps a control character off the terminal and the line in one
        // piece.
        let escaped = word.bytes().map(|byte| {
            if byte.is_ascii_alphanumeric() {
                char::from(byte).into()
            } else {
                format!("\\x{byte:02x}")
            }
        });
        format!("$'{}'", escaped.collect::<String>())
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
