//! Outcomes, the journal, and the reports that are folded from it.
//!
//! This crate is internal to shardwatch and has no stable interface.

pub mod compare;
mod disk;
pub mod history;
pub mod merge;
mod model;
mod render;
mod stored;

pub use disk::dumps::Dumps;
pub use disk::earlier;
pub use disk::folder;
pub use disk::journal;
pub use disk::opening;
pub use disk::other_shards;
pub use disk::ownership;
pub use disk::recorder;
pub use disk::reruns;
pub use model::groups::RedGroup;
pub use model::rows::{Row, median};
pub use model::run::Run;
pub use model::samples::Sample;
pub use model::verdict::Gap;
pub use render::markdown;
pub use render::results;
pub use render::timings;
pub use shardwatch_text as text;
pub use stored::identity;
pub use stored::outcome::{Counts, Outcome, Verdict};
pub use stored::record;
pub use stored::table::{Name, Table};
pub use stored::tally::{Parameters, Tally};
