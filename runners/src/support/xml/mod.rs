//! Follows a framework that writes XML to its standard output, among what its tests print.
//!
//! One stream keeps each test's output between its tags, which two pipes could not.

mod console;
mod current;
mod follower;
mod scanner;

pub(crate) use self::console::XmlUse;
pub(crate) use self::follower::{Dialect, Told, launch};

/// The first element `root`, without what a program has printed around it.
pub(crate) fn cut_out<'a>(printed: &'a str, root: &str) -> Option<&'a str> {
    let start = printed.find(&format!("<{root}"))?;
    let rest = &printed[start..];
    let closing = format!("</{root}>");
    match rest.find(&closing) {
        Some(at) => Some(&rest[..at + closing.len()]),
        None => rest.find("/>").map(|at| &rest[..at + 2]),
    }
}
