//! How long a request may take, and what is not tried again because it keeps running out of time.

mod clock;
mod durations;
mod fault_pacing;
mod set_up_failures;

use std::time::Duration;

pub(crate) use self::clock::{FileDeadline, RequestClock};
pub(crate) use self::durations::{ExpectedDurations, Precedents};
pub(crate) use self::fault_pacing::FaultPacing;
pub(crate) use self::set_up_failures::SetUpFailures;

/// The least that a process gets to tear down in once its results no longer count.
pub(crate) const TEARDOWN_GRACE: Duration = Duration::from_secs(1);
/// How long a start waits for room once no other slot is at work, and so none is about to make any.
pub(crate) const START_RETRY_LIMIT: Duration = Duration::from_secs(5);
