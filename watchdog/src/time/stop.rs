//! How work is told to stop early, and why.

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;

use super::clock::{self, Instant};

/// Why work must stop early.
#[derive(Clone, Debug)]
pub struct Reason {
    pub text: String,
    /// Whether to find out what running processes were doing, since one may be stuck.
    pub wants_evidence: bool,
}

impl Reason {
    /// A reason that calls for evidence.
    pub fn explained(text: String) -> Self {
        Self {
            text,
            wants_evidence: true,
        }
    }

    /// A reason that calls for no evidence.
    pub fn plain(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            wants_evidence: false,
        }
    }
}

/// When work must stop, and the reason to give then.
#[derive(Clone)]
pub struct Deadline {
    pub at: Instant,
    pub reason: Reason,
    /// Shared with its copies.
    is_lifted: Rc<Cell<bool>>,
}

impl Deadline {
    pub fn new(at: Instant, reason: Reason) -> Self {
        Self {
            at,
            reason,
            is_lifted: Rc::default(),
        }
    }

    /// From now on it stops nothing, and nor does any copy of it.
    pub fn lift(&self) {
        self.is_lifted.set(true);
    }

    pub(crate) async fn reached(self) -> Reason {
        clock::sleep_until(self.at).await;
        if self.is_lifted.get() {
            std::future::pending().await
        }
        self.reason
    }
}

/// Set once; the first reason stands. A copy is set along with it.
#[derive(Clone, Default)]
pub struct Stop(watch::Sender<Option<Reason>>);

impl Stop {
    pub fn set(&self, reason: Reason) {
        self.0
            .send_if_modified(|current| current.is_none() && current.replace(reason).is_none());
    }

    pub fn get(&self) -> Option<Reason> {
        self.0.borrow().clone()
    }

    pub async fn wait(&self) -> Reason {
        let mut receiver = self.0.subscribe();
        loop {
            if let Some(reason) = self.get() {
                return reason;
            }
            let _ = receiver.changed().await;
        }
    }

    /// Resolves `grace` after the stop, which is how a long wait is cut short when time matters.
    pub async fn after(&self, grace: Duration) {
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
