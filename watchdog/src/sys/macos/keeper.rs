//! The keeper process. It starts one command at a time, and tracks everything that the command
//! starts. When the runner goes away, even by SIGKILL, it kills whatever is left.
//!
//! All that can wait is done on a thread of its own, so the tracking never stops.

use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::crash_reports::{self, Search};
use super::sample;
use super::table::SystemTable;
use super::tracker::Tracker;
use crate::process::lines::Lines;
use crate::process::spec::Spec;
use crate::process::termination::Termination;
use crate::sys::KILL_WAIT;
use crate::sys::Pid;
use crate::sys::news::News;
use crate::sys::posix::cleaners::Cleaners;
use crate::sys::posix::talk::{Answer, Order};
use crate::sys::posix::{control, pipes};

/// How often the table of processes is looked at.
const PERIOD: Duration = Duration::from_millis(25);

enum Input {
    /// With the descriptors that have come since the last.
    Order(Order, Vec<OwnedFd>),
    RunnerHasGone,
    CommandEnded(Termination),
    /// The wait for the report of the command's crash is over.
    Reported(Termination),
}

/// Serves the socket that is our standard input. `scratch` is the runner's temporary folder.
pub(in crate::sys) fn serve(scratch: &Path) -> io::Result<()> {
    control::keep_exit_statuses()?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let tracker = Tracker::new(std::process::id() as Pid, &SystemTable);
    let (input, inputs) = mpsc::channel();
    let (answer, answers) = mpsc::channel();
    let mut keeper = Keeper {
        tracker: tracker.ok_or(io::ErrorKind::NotFound)?,
        scratch,
        input: input.clone(),
        answer,
        kept: None,
    };
    let writing_end = socket.try_clone()?;
    thread::Builder::new().spawn(move || write_answers(&writing_end, &answers))?;
    thread::Builder::new().spawn(move || {
        read_orders(&socket, &input);
        let _ = input.send(Input::RunnerHasGone);
    })?;
    let was_dismissed = keeper.obey(&inputs);
    keeper.kill_members();
    if !was_dismissed {
        let _ = std::fs::remove_dir_all(scratch);
    }
    Ok(())
}

fn write_answers(mut socket: &UnixStream, answers: &Receiver<Answer>) {
    for answer in answers {
        // If the runner has gone, the next read says in which way.
        let _ = socket.write_all(answer.line().as_bytes());
    }
}

/// Returns when no more can come.
fn read_orders(socket: &UnixStream, input: &Sender<Input>) {
    let mut lines = Lines::default();
    let mut fds = Vec::new();
    let mut is_open = true;
    while is_open {
        let readable = PollFd::new(socket.as_fd(), PollFlags::POLLIN);
        let _ = poll(&mut [readable], PollTimeout::NONE);
        let mut bytes = Vec::new();
        is_open = pipes::receive_with_fds(socket, &mut bytes, &mut fds);
        for line in lines.push(&bytes).unwrap_or_default() {
            let Ok(order) = serde_json::from_slice(&line) else {
                return;
            };
            let own_fds = match order {
                Order::Spawn(_) => std::mem::take(&mut fds),
                _ => Vec::new(),
            };
            let _ = input.send(Input::Order(order, own_fds));
        }
    }
}

struct Keeper<'a> {
    tracker: Tracker,
    scratch: &'a Path,
    input: Sender<Input>,
    answer: Sender<Answer>,
    kept: Option<KeptTree>,
}

/// The tree that a keeper has in its care.
struct KeptTree {
    began: SystemTime,
    crash_stacks: Option<Duration>,
    /// Every member that it has had, from the command on.
    pids: Vec<Pid>,
    /// The runner has been told how the command ended.
    has_ended: bool,
    /// While this is open, no other pipe can be taken for it.
    _output: Option<OwnedFd>,
}

impl Keeper<'_> {
    /// Returns whether the runner dismissed us, as opposed to vanishing.
    fn obey(&mut self, inputs: &Receiver<Input>) -> bool {
        loop {
            let input = match self.kept {
                Some(_) => inputs.recv_timeout(PERIOD).ok(),
                None => inputs.recv().ok(),
            };
            self.look();
            match input {
                Some(Input::Order(Order::Spawn(spec), fds)) => self.start(&spec, fds),
                Some(Input::Order(Order::TakeStacks(pids, limit), _)) => {
                    sample::take_all(pids, limit, self.scratch, &self.answer);
                }
                Some(Input::Order(Order::Leave, _)) => return true,
                Some(Input::RunnerHasGone) => return false,
                Some(Input::CommandEnded(termination)) => self.await_crash_report(termination),
                Some(Input::Reported(termination)) => self.tell_exit(termination),
                None => {}
            }
            let has_ended = self.kept.as_ref().is_some_and(|kept| kept.has_ended);
            if has_ended && self.is_empty() {
                self.tracker.set_output(None);
                self.kept = None;
                self.tell(Answer::Empty);
            }
        }
    }

    fn tell(&self, answer: Answer) {
        let _ = self.answer.send(answer);
    }

    fn look(&mut self) {
        for member in self.tracker.look(&SystemTable) {
            if let Some(kept) = &mut self.kept {
                kept.pids.push(member.pid);
            }
            self.tell(Answer::Found(member));
        }
    }

    /// The last member may have forked and exited during a look, so it takes two.
    fn is_empty(&mut self) -> bool {
        if self.tracker.members().is_empty() {
            self.look();
        }
        self.tracker.members().is_empty()
    }

    fn start(&mut self, spec: &Spec, fds: Vec<OwnedFd>) {
        let output = fds.last().and_then(|stderr| stderr.try_clone().ok());
        self.tracker
            .set_output(output.as_ref().map(AsRawFd::as_raw_fd));
        let mut kept = KeptTree {
            began: SystemTime::now(),
            crash_stacks: spec.crash_stacks,
            pids: Vec::new(),
            has_ended: false,
            _output: output,
        };
        let launched = self.launch(spec, fds);
        kept.pids.extend(launched.as_ref().ok());
        self.kept = Some(kept);
        match launched {
            Ok(_) => self.look(),
            Err(error) => self.tell_exit(Termination::not_started(
                &spec.words[0],
                &error.to_string(),
                control::means_no_room(&error),
            )),
        }
    }

    fn launch(&self, spec: &Spec, fds: Vec<OwnedFd>) -> io::Result<Pid> {
        let mut command = control::command_of(spec, fds)?;
        command.env(self.tracker.variable(), "1");
        control::start_afresh(&mut command);
        // The thread comes first, so that no process is started which nothing would wait for.
        let (child_sender, child) = mpsc::channel::<std::process::Child>();
        let input = self.input.clone();
        thread::Builder::new().spawn(move || {
            if let Ok(mut child) = child.recv() {
                let termination = child
                    .wait()
                    .map_or(Termination::Lost, control::termination_of);
                let _ = input.send(Input::CommandEnded(termination));
            }
        })?;
        let child = command.spawn()?;
        let pid = child.id() as Pid;
        let _ = child_sender.send(child);
        Ok(pid)
    }

    /// Tells of the command's end, after the system's report on it if there is to be one.
    fn await_crash_report(&mut self, termination: Termination) {
        let search = self.kept.as_ref().and_then(|kept| {
            Search::for_crash(&termination, &kept.pids, kept.began, kept.crash_stacks?)
        });
        let Some(search) = search else {
            return self.tell_exit(termination);
        };
        self.tell(Answer::News(News::WillTell(termination.clone())));
        let answer = self.answer.clone();
        let input = self.input.clone();
        let reported = Input::Reported(termination.clone());
        let scratch = self.scratch.to_owned();
        let searching = thread::Builder::new().spawn(move || {
            let _ = answer.send(Answer::News(News::Crashing(search.limit)));
            let taken = crash_reports::find(&search, &scratch);
            let _ = answer.send(Answer::News(News::Crashed(taken)));
            let _ = input.send(reported);
        });
        if searching.is_err() {
            self.tell_exit(termination);
        }
    }

    fn tell_exit(&mut self, termination: Termination) {
        self.tell(Answer::News(News::Exited(termination)));
        if let Some(kept) = &mut self.kept {
            kept.has_ended = true;
        }
    }

    fn kill_members(&mut self) {
        if self.is_empty() {
            return;
        }
        let deadline = Instant::now() + KILL_WAIT;
        let cleaners = Cleaners::among(self.tracker.members());
        while !self.is_empty() && Instant::now() < deadline {
            cleaners.kill(&self.tracker.members());
            thread::sleep(Duration::from_millis(2));
            self.look();
        }
    }
}
