//! Puts together the red tests that share a cause, so that one bug reads as one.

use indexmap::IndexMap;

use crate::stored::record::StackFrame;
use crate::{Outcome, Row, Run};

/// Red tests with one outcome, that went wrong in one place or with one message.
pub struct RedGroup<'a> {
    pub first: Row<'a>,
    pub others: Vec<Row<'a>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Cause<'a> {
    Site(&'a StackFrame),
    Message(String),
    /// Nothing is known that it could share. The number is the test's own.
    Unknown(usize),
}

impl RedGroup<'_> {
    /// What its tests share, as in `in the same place, copy_tile (upload.cc:1)`.
    pub fn likeness(&self) -> String {
        let Some(StackFrame {
            function,
            file,
            line,
        }) = self.first.site
        else {
            return "with the same message".into();
        };
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        format!("in the same place, {function} ({file}{line})")
    }
}

impl Run {
    /// The gravest first.
    pub fn red_groups(&self) -> Vec<RedGroup<'_>> {
        let mut groups: IndexMap<_, RedGroup<'_>> = IndexMap::new();
        for (position, row) in self.red_rows().into_iter().enumerate() {
            // The message of a hang or a crash says how it ended, and not why.
            let is_silent =
                matches!(row.outcome, Outcome::Hang | Outcome::Crash) || says_nothing(&row.message);
            let cause = match row.site {
                Some(site) => Cause::Site(site),
                None if is_silent => Cause::Unknown(position),
                None => Cause::Message(without_addresses(&row.message)),
            };
            let key = (row.outcome.gravity(), cause);
            match groups.get_mut(&key) {
                Some(group) => group.others.push(row),
                None => drop(groups.insert(
                    key,
                    RedGroup {
                        first: row,
                        others: Vec::new(),
                    },
                )),
            }
        }
        groups.into_values().collect()
    }
}

/// Tests that have nothing else in common may fail with such a message.
fn says_nothing(message: &str) -> bool {
    let is_bare_status = message
        .strip_prefix("exited with status ")
        .is_some_and(|status| status.parse::<u8>().is_ok());
    is_bare_status
        || ["", "assert False", "assert 0", "AssertionError", "Failed"].contains(&message)
}

/// The addresses of objects differ from one process to the next.
fn without_addresses(message: &str) -> String {
    const SHORTEST: usize = 9;
    let mut pieces = message.split("0x");
    let mut kept = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(|digit: char| digit.is_ascii_hexdigit());
        kept += "0x";
        kept += if piece.len() - rest.len() >= SHORTEST {
            rest
        } else {
            piece
        };
    }
    kept
}
