//! Outcomes, the journal, and the reports that are folded from it.
//!
//! This crate is internal to shardwatch and has no stable interface.

mod attempts;
pub mod compare;
pub mod earlier;
pub mod folder;
mod groups;
pub mod identity;
mod ignored_folder;
pub mod journal;
mod junit;
mod logs;
pub mod markdown;
pub mod merge;
pub mod opening;
mod outcome;
mod page;
mod proof;
pub mod record;
pub mod recorder;
pub mod results;
mod rows;
mod run;
pub mod timings;
mod versioned;

pub use attempts::Sample;
pub use groups::RedGroup;
pub use outcome::{Counts, Outcome, Verdict};
pub use proof::Gap;
pub use rows::{Row, median};
pub use run::Run;
pub use shardwatch_text as text;
