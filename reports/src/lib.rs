//! Outcomes, the journal, and the reports that are folded from it.
//!
//! This crate is internal to shardwatch and has no stable interface.

pub mod compare;
pub mod folder;
mod html;
pub mod journal;
mod junit;
mod logs;
pub mod markdown;
pub mod merge;
mod outcome;
pub mod record;
pub mod recorder;
pub mod results;
mod rows;
mod run;
pub mod text;
pub mod timings;
mod versioned;

pub use outcome::{Counts, Outcome, Verdict};
pub use rows::Row;
pub use run::{Run, Sample};
