//! Puts an attempt into words, with what is most telling first.

mod attempt;
mod frames;
mod paragraphs;
mod stacks;
mod telling;

pub(crate) use attempt::{Explanation, explain};
