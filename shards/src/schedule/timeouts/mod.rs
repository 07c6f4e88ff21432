//! How long a request may take, and what is not tried again because it keeps running out of time.

mod clock;
mod durations;
mod set_up_failures;

use std::time::Duration;

pub(super) use self::clock::{FileDeadline, RequestClock};
pub(super) use self::durations::{ExpectedDurations, Precedents};
pub(super) use self::set_up_failures::SetUpFailures;

/// The least that a process gets to tear down in once its results no longer count.
pub(crate) const TEARDOWN_GRACE: Duration = Duration::from_secs(1);
