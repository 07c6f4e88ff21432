//! Says which run a journal belongs to, and whether two shards ran the same thing.

use serde::{Deserialize, Serialize};

/// Part of the journal's stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Identity {
    /// Random, and different for each shard's run.
    pub id: String,
    /// The host's name.
    pub machine: String,
    /// What the user calls this kind of run, such as its kind of GPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// Windows refuses more names than other systems do, so its logs may have other names.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_windows: bool,
    /// What git says is checked out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkout: Option<String>,
    /// The commit that the CI host started the job for. A job may check out another, or have no
    /// git.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ci_commit: Option<String>,
    /// What narrowed the lane's tests, as sorted phrases such as `-k slow`.
    pub selection: Vec<String>,
}

/// Whether two shards tested the same commit.
#[derive(Debug, PartialEq)]
pub(crate) enum Commits<'a> {
    Same,
    Different(&'a str, &'a str),
    /// One of them names a commit, and the other has none to compare it with.
    Unknown,
}

impl Identity {
    /// The commit that was tested, as well as it is known.
    pub fn commit(&self) -> Option<&str> {
        self.checkout.as_deref().or(self.ci_commit.as_deref())
    }

    /// Compares like with like: git's answers with each other, and the CI host's with each other.
    pub(crate) fn compare_commits<'a>(&'a self, other: &'a Self) -> Commits<'a> {
        let checkouts = self.checkout.as_deref().zip(other.checkout.as_deref());
        let ci_commits = self.ci_commit.as_deref().zip(other.ci_commit.as_deref());
        for (own, theirs) in checkouts.into_iter().chain(ci_commits) {
            if own != theirs {
                return Commits::Different(own, theirs);
            }
        }
        if checkouts.is_some() || ci_commits.is_some() {
            return Commits::Same;
        }
        match (self.commit(), other.commit()) {
            (Some(own), Some(theirs)) if own != theirs => Commits::Different(own, theirs),
            (Some(_), Some(_)) | (None, None) => Commits::Same,
            _ => Commits::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commits_are_compared_like_with_like() {
        let identity = |(checkout, ci_commit): (Option<&str>, Option<&str>)| Identity {
            checkout: checkout.map(Into::into),
            ci_commit: ci_commit.map(Into::into),
            ..Identity::default()
        };
        let a = Some("a");
        let b = Some("b");
        for (first, second, wanted) in [
            ((None, None), (None, None), Commits::Same),
            ((a, None), (a, b), Commits::Same),
            ((a, b), (None, b), Commits::Same),
            ((a, None), (None, a), Commits::Same),
            ((a, a), (b, a), Commits::Different("a", "b")),
            ((a, a), (a, b), Commits::Different("a", "b")),
            ((a, None), (None, b), Commits::Different("a", "b")),
            ((a, None), (None, None), Commits::Unknown),
        ] {
            assert_eq!(
                identity(first).compare_commits(&identity(second)),
                wanted,
                "{first:?} and {second:?}"
            );
        }
    }
}
