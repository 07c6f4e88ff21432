//! The event loop that everything runs on, and how a run is told to stop.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::runtime::Runtime;
use tokio::sync::watch;

use crate::os::{self, Cancellations};
use crate::watchdog::Keepers;

/// `timeout` and some CI hosts signal a process and then its group. That is one request, not two.
const ECHO: Duration = Duration::from_millis(50);

/// One for each invocation. When it is dropped, no process that it started is left.
pub struct Host {
    // Declared before the runtime, since keepers' sockets are registered with it.
    pub(crate) keepers: Keepers,
    /// Set by the first INT, TERM or HUP.
    pub(crate) cancelled: Stop,
    first_signal: Cell<Option<(i32, Instant)>>,
    signals: RefCell<Cancellations>,
    runtime: Abandoning,
}

impl Host {
    pub fn new() -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let keepers = Keepers::new()?;
        let signals = runtime.block_on(async { Cancellations::listen() }).context("cannot listen for signals")?;
        let (signals, runtime) = (signals.into(), Abandoning(Some(runtime)));
        Ok(Self { keepers, cancelled: Stop::default(), first_signal: Cell::new(None), signals, runtime })
    }

    /// The signal that cancelled the work, if one did.
    pub fn signal(&self) -> Option<i32> {
        self.first_signal.get().map(|(signal, _)| signal)
    }

    /// Runs `work`, which is expected to wind up when `cancelled` is set. A second signal drops it.
    pub(crate) fn block_on<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut signals = self.signals.borrow_mut();
        let second_signal = async {
            loop {
                let signal = signals.next().await;
                match self.first_signal.get() {
                    Some((first, at)) if first == signal && at.elapsed() < ECHO => {}
                    Some(_) => break anyhow::anyhow!("ended at once by a second signal"),
                    None => {
                        self.first_signal.set(Some((signal, Instant::now())));
                        self.cancelled.set(Reason::explained(format!("cancelled by {}", os::signal_name(signal))));
                    }
                }
            }
        };
        self.runtime.0.as_ref().context("the event loop has ended")?.block_on(async {
            tokio::select! {
                biased;
                error = second_signal => Err(error),
                done = work => done,
            }
        })
    }

    /// Runs `work`, and sets `stop` if a signal or the `deadline` comes first.
    pub(crate) async fn bounded<T>(
        &self,
        stop: &Stop,
        deadline: (Instant, Reason),
        work: impl Future<Output = T>,
    ) -> T {
        let stopper = async {
            stop.set(tokio::select! {
                reason = self.cancelled.wait() => reason,
                () = tokio::time::sleep_until(deadline.0.into()) => deadline.1,
            });
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = stopper => never,
            done = work => done,
        }
    }
}

/// A runtime that does not wait for threads that are stuck reading `/proc`.
struct Abandoning(Option<Runtime>);

impl Drop for Abandoning {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// Why work must stop early.
#[derive(Clone, Debug)]
pub(crate) struct Reason {
    pub text: String,
    /// Whether to find out what running tests were doing: a lane is often stopped because one is stuck.
    pub wants_evidence: bool,
}

impl Reason {
    pub(crate) fn explained(text: String) -> Self {
        Self { text, wants_evidence: true }
    }

    pub(crate) fn plain(text: impl Into<String>) -> Self {
        Self { text: text.into(), wants_evidence: false }
    }
}

/// Set once; the first reason stands.
#[derive(Default)]
pub(crate) struct Stop(watch::Sender<Option<Reason>>);

impl Stop {
    pub(crate) fn set(&self, reason: Reason) {
        self.0.send_if_modified(|current| current.is_none() && current.replace(reason).is_none());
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
        tokio::time::sleep(grace).await;
    }
}
