//! A lane's time limits, and which of them the user has given.
//!
//! A default never undercuts a longer limit that the user has given to something inside it. It is
//! lifted instead, and the inner limits then bound the wait.

use std::time::Duration;

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Timeouts {
    pub test: Limit,
    /// The command line set `test`, so a default of the suite's own does not replace it.
    pub test_is_forced: bool,
    /// The command line set `file`.
    pub file_is_forced: bool,
    /// A test with a history is a hang after so many times its usual duration, but never sooner
    /// than `least`.
    pub relative: Option<f64>,
    pub least: Duration,
    pub file: Limit,
    pub lane: Limit,
    pub build: Limit,
    pub evidence: Duration,
    pub kill_grace: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Limit {
    pub after: Duration,
    /// Otherwise it is a default of ours.
    pub is_given: bool,
}

impl Limit {
    pub(super) const TEST: Self = Self::by_default(5);
    pub(super) const FILE: Self = Self::by_default(30);
    pub(super) const BUILD: Self = Self::by_default(30);
    pub(super) const LANE: Self = Self::by_default(120);

    const fn by_default(minutes: u32) -> Self {
        Self {
            after: MINUTE.saturating_mul(minutes),
            is_given: false,
        }
    }

    /// Whether it is a default that would cut short what the user has allowed `inner`.
    pub(crate) fn would_undercut(self, inner: Duration) -> bool {
        !self.is_given && inner >= self.after
    }

    pub(crate) fn given(self) -> Option<Duration> {
        self.is_given.then_some(self.after)
    }
}

/// A limit that the user has given.
impl From<Duration> for Limit {
    fn from(after: Duration) -> Self {
        Self {
            after,
            is_given: true,
        }
    }
}

#[cfg(test)]
mod tests {
    use shardwatch_reports::record::TestLine;

    use crate::lane::config::{self, Lane};

    fn lane_with(settings: &str) -> Lane {
        let text = format!("[lanes.gpu]\ninclude = ['a.py']\n{settings}");
        let mut lanes = config::parse(&text, "project".into(), config::FILE).unwrap();
        lanes.remove(0)
    }

    /// The limits of the unit `a.py` and of the whole run, in minutes.
    fn outer_limits(lane: &Lane) -> [Option<u64>; 2] {
        let file = lane.file_timeout_of(&"a.py".into(), &[]);
        let limits = [file.map(|limit| limit.after), lane.run_timeout()];
        limits.map(|limit| limit.map(|limit| limit.as_secs() / 60))
    }

    #[test]
    fn a_default_gives_way_to_a_longer_limit_inside_it() {
        let of_a = "[[lanes.gpu.override]]\ntest = 'a.py::slow'";
        let of_b = "[[lanes.gpu.override]]\ntest = 'b.py'";
        for (settings, wanted) in [
            (String::new(), [Some(30), Some(120)]),
            ("test-timeout = '10m'".into(), [Some(30), Some(120)]),
            ("test-timeout = '1h'".into(), [None, Some(120)]),
            ("test-timeout = '3h'".into(), [None, None]),
            ("file-timeout = '3h'".into(), [Some(180), None]),
            ("build-timeout = '3h'".into(), [Some(30), None]),
            (format!("{of_a}\ntest-timeout = '3h'"), [None, None]),
            (format!("{of_b}\ntest-timeout = '3h'"), [Some(30), None]),
            (
                "test-timeout = '3h'\nfile-timeout = '5m'\nlane-timeout = '9m'".into(),
                [Some(5), Some(9)],
            ),
        ] {
            assert_eq!(outer_limits(&lane_with(&settings)), wanted, "{settings}");
        }
    }

    #[test]
    fn a_line_has_only_the_outer_limits_that_were_asked_for() {
        for (settings, wanted) in [
            ("", [None, None]),
            ("file-timeout = '5m'", [Some(5), None]),
            ("lane-timeout = '9m'", [None, Some(9)]),
        ] {
            let mut lane = lane_with(settings);
            lane.line = Some(TestLine {
                words: vec!["tests".into()],
                uses_lane: true,
            });
            assert_eq!(outer_limits(&lane), wanted, "{settings}");
        }
    }
}
