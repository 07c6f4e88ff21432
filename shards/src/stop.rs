//! How work is told to stop early, and why.

use std::fmt;
use std::time::Duration;

use shardwatch_reports::text;
use tokio::sync::watch;

use crate::clock;

/// Why work must stop early.
#[derive(Clone, Debug)]
pub(crate) struct Reason {
    pub text: String,
    /// Whether to find out what running tests were doing: a lane is often stopped because one is
    /// stuck.
    pub wants_evidence: bool,
}

impl Reason {
    pub(crate) fn explained(text: String) -> Self {
        Self {
            text,
            wants_evidence: true,
        }
    }

    pub(crate) fn lane_timeout(limit: Duration) -> Self {
        Self::explained(format!(
            "lane-timeout ({}) was reached",
            text::seconds(limit.as_secs_f64())
        ))
    }

    pub(crate) fn plain(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            wants_evidence: false,
        }
    }
}

/// Set once; the first reason stands.
#[derive(Default)]
pub(crate) struct Stop(watch::Sender<Option<Reason>>);

impl Stop {
    pub(crate) fn set(&self, reason: Reason) {
        self.0
            .send_if_modified(|current| current.is_none() && current.replace(reason).is_none());
    }

    pub(crate) fn get(&self) -> Option<Reason> {
        self.0.borrow().clone()
    }

    pub(crate) async fn wait(&self) -> Reason {
        let mut receiver = self.0.subscribe();
        loop {
            if let Some(reason) = self.get() {
                return reason;
            }
            let _ = receiver.changed().await;
        }
    }

    /// Resolves `grace` after the stop, which is how a long wait is cut short when time matters.
    pub(crate) async fn after(&self, grace: Duration) {
        self.wait().await;
        clock::sleep(grace).await;
    }
}

/// The error of work that a signal or a deadline ended. The input was not at fault.
#[derive(Debug)]
pub struct Interrupted(pub(crate) String);

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Interrupted {}
