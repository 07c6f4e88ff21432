//! The event loop that everything runs on, and the signals that cancel or pause it.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;

use crate::clock::{self, Instant};
use crate::os::{self, Request, Signals};
use crate::stop::{Interrupted, Reason, Stop};
use crate::watchdog::Keepers;

/// `timeout` and some CI hosts signal a process and then its group. That is one request, not two.
const ECHO: Duration = Duration::from_millis(50);

/// One for each invocation. When it is dropped, no process that it started is left.
pub struct Host {
    // Declared before the runtime, since keepers' sockets are registered with it.
    pub(crate) keepers: Keepers,
    /// Set by the first INT, TERM or HUP.
    pub(crate) cancelled: Stop,
    /// When the invocation began, which is what `lane-timeout` counts from.
    pub(crate) began: Instant,
    first_signal: Cell<Option<(i32, Instant)>>,
    signals: RefCell<Signals>,
    runtime: Runtime,
}

impl Host {
    pub fn new() -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        let runtime = runtime.context("cannot start the event loop")?;
        let keepers = Keepers::new()?;
        let signals = runtime
            .block_on(async { Signals::listen() })
            .context("cannot listen for signals")?;
        Ok(Self {
            keepers,
            cancelled: Stop::default(),
            began: Instant::now(),
            first_signal: Cell::new(None),
            signals: RefCell::new(signals),
            runtime,
        })
    }

    /// The signal that cancelled the work, if one did.
    pub fn signal(&self) -> Option<i32> {
        self.first_signal.get().map(|(signal, _)| signal)
    }

    /// Runs `work`, which is expected to wind up when `cancelled` is set. A second signal drops it.
    pub(crate) fn block_on<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut signals = self.signals.borrow_mut();
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                error = self.obey_until_second_signal(&mut signals) => Err(error),
                never = clock::keep_time() => never,
                done = work => done,
            }
        })
    }

    async fn obey_until_second_signal(&self, signals: &mut Signals) -> Error {
        loop {
            match (signals.next().await, self.first_signal.get()) {
                (Request::Pause, _) => self.keepers.while_paused(os::pause_self),
                (Request::Cancel(signal), Some((first, at)))
                    if first == signal && at.elapsed() < ECHO => {}
                (Request::Cancel(_), Some(_)) => {
                    return anyhow!("ended at once by a second signal");
                }
                (Request::Cancel(signal), None) => {
                    self.first_signal.set(Some((signal, Instant::now())));
                    self.cancelled.set(Reason::explained(format!(
                        "cancelled by {}",
                        os::signal_name(signal)
                    )));
                }
            }
        }
    }

    /// Runs `work`, and sets `stop` if a signal or the `deadline` comes first.
    pub(crate) async fn bounded<T>(
        &self,
        stop: &Stop,
        deadline: (Instant, Reason),
        work: impl Future<Output = T>,
    ) -> T {
        let stopper = async {
            stop.set(self.interruption(deadline).await);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = stopper => never,
            done = work => done,
        }
    }

    /// Runs `work` that can block, such as reading from slow storage, on a thread that a signal or
    /// `lane_timeout` leaves behind. `doing` completes "cancelled while …".
    pub fn interruptible<T: Send + 'static>(
        &self,
        doing: &str,
        lane_timeout: Duration,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        let thread = std::thread::Builder::new().spawn(move || drop(answer.send(work())));
        let thread = thread.with_context(|| format!("cannot start a thread for {doing}"))?;
        self.block_on_interruptible(doing, lane_timeout, async {
            let done = answered.await;
            // Its place in the process table may be needed at once.
            let _ = thread.join();
            done.with_context(|| format!("a thread panicked while {doing}"))?
        })
    }

    /// Runs `work`, and drops it with its processes if a signal or `lane_timeout` comes first.
    pub(crate) fn block_on_interruptible<T>(
        &self,
        doing: &str,
        lane_timeout: Duration,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let deadline = (
            self.began + lane_timeout,
            Reason::lane_timeout(lane_timeout),
        );
        self.block_on(async {
            tokio::select! {
                biased;
                reason = self.interruption(deadline) => Err(Interrupted(format!("{} while {doing}", reason.text)).into()),
                done = work => done,
            }
        })
    }

    async fn interruption(&self, (deadline, reason): (Instant, Reason)) -> Reason {
        tokio::select! {
            biased;
            cancelled = self.cancelled.wait() => cancelled,
            () = clock::sleep_until(deadline) => reason,
        }
    }
}
