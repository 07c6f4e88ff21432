//! Decides a test's outcome: one pure function from what happened and the lane's rules.

mod attempt;
mod classify;
mod headline;
mod judge;
#[cfg(test)]
mod tests;

pub(crate) use attempt::{
    Attempt, EarlierWork, OomKill, RecentTests, TimeLimit, Trouble, TroubleKind,
};
pub(crate) use classify::{
    condemns, has_failed_an_assertion, has_skipped_for_memory, lacks_memory, poisons_process,
};
pub(crate) use judge::{Judgement, judge};
