//! Puts an attempt into words, with what is most relevant first.

mod attempt;
mod devices;
mod frames;
mod paragraphs;
pub(crate) mod relevant_threads;
mod stacks;

pub(crate) use attempt::{Explanation, explain};
pub(crate) use devices::Words;
