//! Gathers one test's failures in bounded memory, without losing one that could change its outcome.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use serde::Deserialize;
use shardwatch_reports::record::Phase;

use crate::model::{Cause, Problem};

/// A test with thousands of failing subtests shows the tracebacks of the first ones, and of each
/// new kind.
const MOST_DETAILED: usize = 200;
const MAX_BYTES: usize = 256 << 20;

/// A failure as the plugin sends it.
#[derive(Deserialize)]
pub(crate) struct Sent {
    #[serde(flatten)]
    problem: Problem,
    /// The causes of each exception in it. There are several in an exception group.
    #[serde(default)]
    branches: Vec<Vec<Cause>>,
}

impl Sent {
    /// Each exception of a group is a failure of its own, so that a refusal among them hides no
    /// other.
    pub(crate) fn into_problems(self) -> Vec<Problem> {
        let Self {
            mut problem,
            branches,
        } = self;
        if branches.is_empty() {
            return vec![problem];
        }
        let mut detail = std::mem::take(&mut problem.detail);
        let with_causes = |causes| Problem {
            causes,
            detail: std::mem::take(&mut detail),
            ..problem.clone()
        };
        branches.into_iter().map(with_causes).collect()
    }
}

#[derive(Default)]
pub(crate) struct Problems {
    kept: Vec<Problem>,
    hasher: RandomState,
    /// Hashes of all that the judge looks at in each.
    seen: HashSet<u64>,
    /// The phase and the exception's classes of each.
    kinds: HashSet<(Phase, Vec<String>)>,
    bytes: usize,
}

impl Problems {
    /// Returns the problem unless one just like it is already kept. The error says that there are
    /// too many.
    pub(crate) fn add(&mut self, mut problem: Problem) -> Result<Option<&Problem>, String> {
        let judged = (
            problem.phase,
            problem.expected,
            problem.stopped_session,
            &problem.causes,
        );
        let is_new = self.seen.insert(self.hasher.hash_one(judged));
        let classes = problem
            .causes
            .first()
            .map(|cause| cause.classes.clone())
            .unwrap_or_default();
        let is_new_kind = self.kinds.insert((problem.phase, classes));
        if self.kept.len() >= MOST_DETAILED && !is_new {
            return Ok(None);
        }
        if self.kept.len() >= MOST_DETAILED && !is_new_kind {
            problem.detail = String::new();
        }
        let causes = problem
            .causes
            .iter()
            .map(|cause| cause.message.len() + cause.classes.concat().len());
        self.bytes += problem.message.len() + problem.detail.len() + causes.sum::<usize>();
        if self.bytes > MAX_BYTES {
            return Err(format!(
                "sent more than the limit of {} MiB of failures for one test",
                MAX_BYTES >> 20
            ));
        }
        self.kept.push(problem);
        Ok(self.kept.last())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    pub(crate) fn peek(&self) -> Vec<Problem> {
        self.kept.clone()
    }

    pub(crate) fn take(&mut self) -> Vec<Problem> {
        std::mem::take(self).kept
    }
}
