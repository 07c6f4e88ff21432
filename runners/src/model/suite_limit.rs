//! A time limit that the suite itself sets.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct SuiteLimit {
    /// `None` if the suite wants no limit.
    pub after: Option<Duration>,
    /// What a report calls it.
    pub name: &'static str,
    /// It is this test's own, and not a default for all.
    pub is_own: bool,
}

impl SuiteLimit {
    const MOST_SECONDS: f64 = 1e9;

    /// 0 `seconds` means no limit.
    pub(crate) fn new(seconds: f64, name: &'static str, is_own: bool) -> Self {
        let is_a_limit = seconds > 0.0 && seconds < Self::MOST_SECONDS;
        Self {
            after: is_a_limit.then(|| Duration::from_secs_f64(seconds)),
            name,
            is_own,
        }
    }
}
