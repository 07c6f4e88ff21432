//! The exit statuses.

use shardwatch_reports::Verdict;

#[derive(Clone, Copy)]
pub(crate) enum Status {
    Success = 0,
    Red = 1,
    /// Wrong usage or input, or trouble of ours.
    Usage = 2,
    Incomplete = 3,
}

impl Status {
    pub(crate) fn code(self) -> u8 {
        self as u8
    }
}

impl From<Verdict> for Status {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Green => Self::Success,
            Verdict::Red => Self::Red,
            Verdict::Incomplete => Self::Incomplete,
        }
    }
}
