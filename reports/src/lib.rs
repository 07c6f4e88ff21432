//! Outcomes, the journal, and the reports that are folded from it.
//!
//! This crate is internal to shardwatch and has no stable interface.

mod attempts;
pub mod compare;
pub mod earlier;
mod entries;
pub mod folder;
mod groups;
pub mod identity;
mod ignored_folder;
pub mod journal;
mod junit;
mod log_names;
mod logs;
pub mod markdown;
pub mod merge;
mod moving;
pub mod opening;
pub mod other_shards;
mod outcome;
pub mod ownership;
mod page;
mod parts;
mod proof;
pub mod record;
pub mod recorder;
pub mod results;
mod rows;
mod run;
mod samples;
mod table;
mod tally;
mod test_times;
pub mod timings;
mod unit;
mod versioned;

pub use groups::RedGroup;
pub use outcome::{Counts, Outcome, Verdict};
pub use proof::Gap;
pub use rows::{Row, median};
pub use run::Run;
pub use samples::Sample;
pub use shardwatch_text as text;
pub use table::{Name, Table};
pub use tally::{Parameters, Tally};
