//! The event loop that everything runs on, and the signals that cancel or pause it.

use std::cell::{OnceCell, RefCell};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use camino::Utf8Path;
use shardwatch_text::{MaskRequests, Secrets};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;

use crate::process::spec::Spec;
use crate::process::termination::{Signal, SignalRequest};
use crate::sys::{self, Keepers, Signals, Tree};
use crate::time::clock::{self, Instant};
use crate::time::stop::{Deadline, Interrupted, Reason, Stop};

/// `timeout` and some CI hosts signal a process and then its group. That is one request, not two.
const ECHO: Duration = Duration::from_millis(50);

/// One for each invocation. When it is dropped, no process that it started is left.
pub struct Host {
    // Declared before the runtime, since keepers' sockets are registered with it.
    keepers: Keepers,
    /// Set by the first INT, TERM or HUP, or by what Windows has in their place.
    pub cancelled: Stop,
    /// It learns those that each process is given or asks to have masked.
    pub secrets: Secrets,
    /// When the invocation began.
    pub began: Instant,
    first_signal: OnceCell<(Signal, Instant)>,
    withheld: RefCell<Vec<String>>,
    signals: RefCell<Signals>,
    runtime: Runtime,
}

impl Host {
    pub fn new(secrets: Secrets) -> Result<Self> {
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
            secrets,
            began: Instant::now(),
            first_signal: OnceCell::new(),
            withheld: RefCell::default(),
            signals: RefCell::new(signals),
            runtime,
        })
    }

    /// The signal that cancelled the work, if one did.
    pub fn signal(&self) -> Option<&Signal> {
        self.first_signal.get().map(|(signal, _)| signal)
    }

    /// Starts a command, with all that it goes on to start, under a keeper.
    pub fn spawn(&self, spec: &Spec) -> Result<Tree<'_>> {
        for (name, value) in &spec.env {
            self.secrets.learn_variable(name, value);
        }
        self.secrets.learn_words(&spec.words);
        let mut spec = spec.clone();
        spec.unset.extend_from_slice(&self.withheld.borrow());
        Tree::spawn(
            &self.keepers,
            &spec,
            MaskRequests::new(self.secrets.clone()),
        )
    }

    /// No process sees these variables from now on.
    pub fn withhold_variables(&self, names: &[&str]) {
        let names = names.iter().map(ToString::to_string);
        self.withheld.borrow_mut().extend(names);
    }

    /// No process leaves a core file from now on.
    pub fn forbid_core_files(&self) {
        self.keepers.forbid_core_files();
    }

    /// Fails if no process can be watched here.
    pub fn check(&self) -> Result<()> {
        self.keepers.check()
    }

    /// A private folder that is removed however the invocation ends.
    pub fn scratch(&self) -> Result<&Utf8Path> {
        self.keepers.scratch()
    }

    /// Runs `work`, which is expected to wind up when `cancelled` is set. A second signal drops it.
    pub fn block_on<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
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
                (SignalRequest::Pause, _) => self.keepers.while_paused(sys::pause_self),
                (SignalRequest::Cancel(signal), Some((first, at)))
                    if *first == signal && at.elapsed() < ECHO => {}
                (SignalRequest::Cancel(_), Some(_)) => {
                    return anyhow!("ended at once by a second signal");
                }
                (SignalRequest::Cancel(signal), None) => {
                    self.cancelled
                        .set(Reason::explained(format!("cancelled by {signal}")));
                    self.first_signal.get_or_init(|| (signal, Instant::now()));
                }
            }
        }
    }

    /// Runs `work`, and sets `stop` if a signal or the `deadline` comes first.
    pub async fn bounded<T>(
        &self,
        stop: &Stop,
        deadline: Deadline,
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
    /// the `deadline` leaves behind. `doing` completes "cancelled while …".
    pub fn interruptible<T: Send + 'static>(
        &self,
        doing: &str,
        deadline: Deadline,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.block_on_interruptible(doing, deadline, on_a_thread(doing, work))
    }

    /// Runs `work`, and drops it with its processes if a signal or the `deadline` comes first.
    pub fn block_on_interruptible<T>(
        &self,
        doing: &str,
        deadline: Deadline,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.block_on(async {
            tokio::select! {
                biased;
                reason = self.interruption(deadline) => Err(Interrupted(format!("{} while {doing}", reason.text)).into()),
                done = work => done,
            }
        })
    }

    async fn interruption(&self, deadline: Deadline) -> Reason {
        tokio::select! {
            biased;
            cancelled = self.cancelled.wait() => cancelled,
            reason = deadline.reached() => reason,
        }
    }
}

/// Runs blocking `work` beside the event loop. If this is dropped, the thread is abandoned.
pub async fn on_a_thread<T: Send + 'static>(
    doing: &str,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (answer, answered) = oneshot::channel();
    let thread = std::thread::Builder::new().spawn(move || drop(answer.send(work())));
    let thread = thread.with_context(|| format!("cannot start a thread for {doing}"))?;
    let done = answered.await;
    // Its place in the process table may be needed at once.
    let _ = thread.join();
    done.with_context(|| format!("a thread panicked while {doing}"))?
}
