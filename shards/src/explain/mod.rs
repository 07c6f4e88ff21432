//! Puts an attempt into words, with what is most telling first.

mod attempt;
mod paragraphs;
mod stacks;

pub(crate) use attempt::{Explanation, explain};
