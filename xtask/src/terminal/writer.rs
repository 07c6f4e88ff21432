//! Writes from a thread of its own, so that a reader who stops reading, or goes away, cannot hold
//! up a run.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};
use shardwatch_reports::text::{self, MaskedStream, Secrets};

use super::guard::CommandGuard;
use super::progress::{Activity, Progress};

/// Streamed output beyond this much unread is dropped.
const MOST_QUEUED: usize = 64 << 20;
/// How long a reader may take no byte before we leave without it.
const READER_WAIT: Duration = Duration::from_secs(10);
const READER_WAIT_IF_CANCELLED: Duration = Duration::from_millis(300);
/// How long to wait before writing again to a full pipe that does not block.
const FULL_PIPE_POLL: Duration = Duration::from_millis(5);

enum Message {
    /// For a person. It may hold users' text.
    Text(Vec<u8>),
    /// For a program, as it is.
    Data(Vec<u8>),
    /// A workflow command of our own.
    Command(String),
    /// For standard error.
    Warning(String),
    /// The error in `Shared` is to be written now.
    Error,
    /// The activity has been started or ended.
    Refresh,
    /// Asks whether all that came before it was written.
    Receipt(mpsc::Sender<io::Result<()>>),
}

pub(crate) struct Console {
    messages: mpsc::Sender<Message>,
    shared: Arc<Shared>,
    /// Disconnects when everything is written.
    written: mpsc::Receiver<()>,
    pub(crate) on_github: bool,
    /// None of them is printed.
    pub(crate) secrets: Secrets,
    stream: RefCell<MaskedStream>,
    /// Streamed output has left a line unfinished.
    is_in_a_line: Cell<bool>,
}

#[derive(Default)]
struct Shared {
    activity: Mutex<Option<Activity>>,
    queued: AtomicUsize,
    dropped: AtomicUsize,
    /// The command's error, until it is written.
    error: Mutex<Option<String>>,
}

impl Console {
    pub(crate) fn start(secrets: Secrets) -> Result<Self> {
        if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
            ::console::set_colors_enabled(false);
            ::console::set_colors_enabled_stderr(false);
        }
        let on_github = std::env::var("GITHUB_ACTIONS").is_ok_and(|value| value == "true");
        let (messages, received) = mpsc::channel();
        let (writing, written) = mpsc::channel();
        let shared = Arc::<Shared>::default();
        let theirs = shared.clone();
        let writer = std::thread::Builder::new().spawn(move || {
            write_all(&received, &theirs, CommandGuard::new(on_github));
            drop(writing);
        });
        writer.context("cannot start a thread for the console")?;
        Ok(Self {
            messages,
            shared,
            written,
            on_github,
            stream: RefCell::new(MaskedStream::new(secrets.clone())),
            is_in_a_line: Cell::new(false),
            secrets,
        })
    }

    pub(crate) fn say(&self, text: String) {
        let mut bytes = self.stream.borrow_mut().flush();
        if self.is_in_a_line.take() && !text.starts_with('\n') {
            bytes.push(b'\n');
        }
        bytes.extend(self.secrets.mask(&text).bytes());
        self.send(bytes.len(), Message::Text(bytes));
    }

    pub(crate) fn data(&self, data: impl Into<Vec<u8>>) {
        let data = data.into();
        self.send(data.len(), Message::Data(data));
    }

    /// Gives an answer once all that has been sent so far is written, or could not be.
    pub(crate) fn receipt(&self) -> mpsc::Receiver<io::Result<()>> {
        let (answer, answered) = mpsc::channel();
        self.send(0, Message::Receipt(answer));
        answered
    }

    pub(crate) fn warn(&self, warning: &str) {
        let text = format!("warning: {}\n", text::plain(&self.secrets.mask(warning)));
        let text = CommandGuard::new(self.on_github).defuse(text);
        self.send(0, Message::Warning(text));
    }

    pub(crate) fn error(&self, error: &anyhow::Error) {
        let error = format!("{error:#}");
        let text = format!("error: {}\n", text::plain(&self.secrets.mask(&error)));
        *self.shared.error() = Some(CommandGuard::new(self.on_github).defuse(text));
        self.send(0, Message::Error);
    }

    pub(crate) fn command(&self, line: String) {
        self.send(0, Message::Command(self.secrets.mask(&line).into()));
    }

    /// Passes a test's output on as it is, but for its secrets.
    pub(crate) fn stream(&self, bytes: &[u8]) {
        if self.shared.queued.load(Relaxed) > MOST_QUEUED {
            self.shared.dropped.fetch_add(bytes.len(), Relaxed);
            return;
        }
        match self.shared.dropped.swap(0, Relaxed) {
            0 => {}
            dropped => self.say(format!(
                "\n[… {dropped} bytes came faster than they were read …]\n"
            )),
        }
        self.is_in_a_line.set(!bytes.ends_with(b"\n"));
        let bytes = self.stream.borrow_mut().push(bytes);
        self.send(bytes.len(), Message::Text(bytes));
    }

    fn send(&self, size: usize, message: Message) {
        self.shared.queued.fetch_add(size, Relaxed);
        let _ = self.messages.send(message);
    }

    /// Starts showing progress through `total` units: on a terminal with a bar if `bar`, and
    /// elsewhere as a heartbeat.
    pub(crate) fn track(&self, total: Option<usize>, bar: bool) {
        *self.shared.activity() = Some(Activity::new(total, bar));
        self.send(0, Message::Refresh);
    }

    pub(crate) fn untrack(&self) {
        *self.shared.activity() = None;
        self.send(0, Message::Refresh);
    }

    pub(crate) fn busy(&self, slot: usize, mut with: String) {
        self.secrets.mask_in_place(&mut with);
        self.update(|activity| activity.busy(slot, with));
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Activity)) {
        self.shared.activity().as_mut().map(change);
    }

    /// Waits for the reader to take the rest, for as long as it keeps taking.
    pub(crate) fn finish(self, cancelled: bool) {
        drop(self.messages);
        let mut queued = self.shared.queued.load(Relaxed);
        while self.written.recv_timeout(if cancelled {
            READER_WAIT_IF_CANCELLED
        } else {
            READER_WAIT
        }) == Err(RecvTimeoutError::Timeout)
        {
            if cancelled
                || std::mem::replace(&mut queued, self.shared.queued.load(Relaxed)) == queued
            {
                break;
            }
        }
        // The error must not stay stuck behind output that nobody reads. Its own stream may be
        // unread too.
        if self.shared.error().is_some() {
            let (writing, written) = mpsc::channel::<()>();
            let _ = std::thread::Builder::new().spawn(move || {
                self.shared.write_error();
                drop(writing);
            });
            let _ = written.recv_timeout(READER_WAIT_IF_CANCELLED);
        }
    }
}

impl Shared {
    fn error(&self) -> MutexGuard<'_, Option<String>> {
        self.error
            .lock()
            .unwrap_or_else(|poison| poison.into_inner())
    }

    fn write_error(&self) {
        let error = self.error().take().unwrap_or_default();
        let _ = io::stderr().write_all(error.as_bytes());
    }

    fn activity(&self) -> MutexGuard<'_, Option<Activity>> {
        self.activity
            .lock()
            .unwrap_or_else(|poison| poison.into_inner())
    }
}

/// A write error is kept for a receipt, and otherwise ignored: a closed pipe is no reason to stop
/// testing.
fn write_all(messages: &mpsc::Receiver<Message>, shared: &Shared, mut guard: CommandGuard) {
    let mut progress = Progress::new();
    let failure = Cell::new(None);
    let put = |bytes: &[u8]| {
        if let Err(error) = write_whole(bytes) {
            failure.set(Some(error));
        }
    };
    let put_counted = |bytes: &[u8]| {
        for chunk in bytes.chunks(16 << 10) {
            put(chunk);
            shared.queued.fetch_sub(chunk.len(), Relaxed);
        }
    };
    loop {
        let message = messages.recv_timeout(progress.next_look());
        let activity = progress
            .wants_a_look(matches!(message, Ok(Message::Refresh)))
            .then(|| shared.activity().clone());
        if let Some(heartbeat) = activity.and_then(|activity| progress.look(activity)) {
            put(&[
                &guard.before_text(heartbeat.as_bytes()),
                heartbeat.as_bytes(),
            ]
            .concat());
        }
        match message {
            Ok(Message::Text(text)) => progress.make_room(|| {
                put(&guard.before_text(&text));
                put_counted(&text);
            }),
            Ok(Message::Data(data)) => put_counted(&data),
            Ok(Message::Command(line)) => put(&[guard.lower(), line.into()].concat()),
            Ok(Message::Warning(text)) => drop(io::stderr().write_all(text.as_bytes())),
            Ok(Message::Error) => progress.make_room(|| shared.write_error()),
            Ok(Message::Receipt(answer)) => drop(answer.send(failure.take().map_or(Ok(()), Err))),
            Ok(Message::Refresh) | Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    progress.look(None);
    put(&guard.lower());
}

/// As `write_all`, but also where whoever shares standard output has made it non-blocking.
fn write_whole(mut bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout();
    loop {
        let written = if bytes.is_empty() {
            stdout.flush().map(|()| 0)
        } else {
            stdout.write(bytes)
        };
        match written {
            Ok(_) if bytes.is_empty() => return Ok(()),
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(count) => bytes = &bytes[count..],
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                std::thread::sleep(FULL_PIPE_POLL);
            }
            Err(error) => return Err(error),
        }
    }
}
