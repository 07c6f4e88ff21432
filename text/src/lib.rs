//! Makes users' text safe to show and bounded in size.
//!
//! This crate is internal to shardwatch and has no stable interface.

mod powershell;
mod secrets;
mod shell;

use std::borrow::Cow;
use std::collections::BTreeSet;

use sha2::{Digest, Sha256};

pub use secrets::{MaskRequests, MaskedStream, Secrets};
pub use shell::{posix_words, shell_command, shell_command_with, shell_words};

/// Output as a person would see it: colours removed, and other control characters spelled out.
pub fn plain(text: &str) -> Cow<'_, str> {
    if !text.contains(|c| c != '\n' && c != '\t' && is_unprintable(c)) {
        return text.into();
    }
    // Line by line, since an unterminated escape sequence swallows whatever follows it.
    let lines = text.split('\n').map(|line| {
        let parts = line.trim_end_matches('\r').split('\r').map(|part| {
            let cells = part.split('\t').map(|cell| match cell.contains('\x1b') {
                true => one_line(&strip_ansi_escapes::strip_str(cell)).into_owned(),
                false => one_line(cell).into_owned(),
            });
            cells.collect::<Vec<_>>().join("\t")
        });
        parts.collect::<Vec<_>>().join("\n")
    });
    lines.collect::<Vec<_>>().join("\n").into()
}

/// A name with every control character spelled out, so that different names stay different.
pub fn one_line(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unprintable(c) {
            shown.extend(c.escape_default())
        } else {
            shown.push(c)
        }
    }
    shown.into()
}

/// Covers everything that XML forbids and a terminal would act on.
fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}')
}

/// `text` on one line, with one space wherever it has any white space.
pub fn single_spaced(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The start of `text`, in about `limit` bytes.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        text.into()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(limit)]).into()
    }
}

/// The head and tail of `text`, in about `limit` bytes.
pub fn clip(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }
    let head = text.floor_char_boundary(limit / 3);
    let tail = text.ceil_char_boundary(text.len() - limit * 2 / 3);
    format!(
        "{}\n[… {} bytes left out …]\n{}",
        &text[..head],
        tail - head,
        &text[tail..]
    )
    .into()
}

/// The last `count` lines that are not blank.
pub fn last_lines(text: &str, count: usize) -> Vec<&str> {
    let mut lines: Vec<_> = text
        .lines()
        .rev()
        .filter(|line| !line.trim().is_empty())
        .take(count)
        .collect();
    lines.reverse();
    lines
}

/// 16 hexadecimal digits that stand for `text`. Reports store them, so they must never change.
pub fn short_hash(text: &str) -> String {
    let hash = Sha256::digest(text);
    hash[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A duration for people: `0.25s`, `12s`, `3m 20s`.
pub fn seconds(seconds: f64) -> String {
    match seconds {
        ..10.0 => format!("{}s", (seconds * 100.0).round() / 100.0),
        _ => humantime::format_duration(std::time::Duration::from_secs(seconds.round() as u64))
            .to_string(),
    }
}

/// Such as `2027-01-02T06:00:00Z`, for so many seconds since 1970.
pub fn timestamp(seconds: f64) -> String {
    /// The end of the year 9999.
    const LATEST: f64 = 253_402_300_799.0;
    let since_1970 = std::time::Duration::from_secs(seconds.clamp(0.0, LATEST) as u64);
    humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + since_1970).to_string()
}

/// `1 file`, `2 files`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few `items`, and how many more there are.
pub fn some_of(items: &[impl AsRef<str>], most: usize) -> String {
    let shown = items
        .iter()
        .take(most)
        .map(AsRef::as_ref)
        .collect::<Vec<_>>()
        .join(", ");
    if items.len() > most {
        format!("{shown} and {} more", items.len() - most)
    } else {
        shown
    }
}

/// `rank 2`, or `ranks 0, 1 and 3–7`.
pub fn ranks(numbers: impl IntoIterator<Item = usize>) -> String {
    let numbers = Vec::from_iter(BTreeSet::from_iter(numbers));
    let mut parts = Vec::new();
    for run in numbers.chunk_by(|number, next| number + 1 == *next) {
        match run {
            [first, _, .., last] => parts.push(format!("{first}–{last}")),
            _ => parts.extend(run.iter().map(ToString::to_string)),
        }
    }
    let last = parts.pop().unwrap_or_default();
    match (numbers.len(), parts.is_empty()) {
        (1, _) => format!("rank {last}"),
        (_, true) => format!("ranks {last}"),
        (_, false) => format!("ranks {} and {last}", parts.join(", ")),
    }
}
