//! What a followed run is given besides its lane.

use std::collections::HashSet;

use shardwatch_reports::Table;
use shardwatch_reports::timings::{TestTimes, Timings};
use shardwatch_runners::{Line, Listing, Scope};
use shardwatch_watchdog::clock::Instant;

use crate::plan::Shard;

/// The unit of a line in which no harness was seen. As a pick, it stands for all of a line.
pub(crate) const WHOLE_LINE: &str = Line::UNIT;

pub(crate) struct Settings<'a> {
    /// The instant from which the journal counts.
    pub origin: Instant,
    pub scope: Scope,
    pub fail_fast: bool,
    /// What stands for the unit in a result of the whole run, and in that of a line with no harness.
    pub session_unit: &'a str,
    pub line_unit: &'a str,
    /// Otherwise a line with no harness has `test-timeout` for all that it does.
    pub output_is_progress: bool,
    /// What each unit's tests took in earlier runs.
    pub usual_times: &'a Table<TestTimes>,
    /// The tests of a line that is steered.
    pub plan: Option<Listing>,
}

/// What narrows a line beyond its picks. Only its harnesses' listings show what there is to narrow.
#[derive(Default)]
pub(crate) struct Narrowing {
    pub cut: Option<Cut>,
    /// The ids of the tests that an earlier run has done with.
    pub settled: HashSet<String>,
}

/// One shard of several.
pub(crate) struct Cut {
    pub shard: Shard,
    pub timings: Timings,
}
