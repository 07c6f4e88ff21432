//! The runner's hold on one tree: its job, and the threads that start it and wait for its end.

use std::io;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Notify;
use windows_sys::Win32::System::Threading::{CREATE_NO_WINDOW, DEBUG_PROCESS};

use super::inspect::ProcessInfo;
use super::job::Job;
use super::keepers::Keepers;
use super::launch::{command_of, means_no_room, termination_of};
use super::pipes::Pipes;
use super::stacks::{debugger, taking};
use crate::process::facts::ProcessId;
use crate::process::spec::Spec;
use crate::process::termination::Termination;
use crate::sys::news::News;

/// Dropping it kills the tree.
pub(in crate::sys) struct Keeper<'a> {
    _keepers: &'a Keepers,
    job: Arc<Job>,
    herald: Herald,
    news: mpsc::Receiver<News>,
    has_exited: bool,
}

/// How a keeper's threads send their news.
#[derive(Clone)]
struct Herald {
    sender: mpsc::Sender<News>,
    bell: Arc<Notify>,
}

impl Herald {
    fn tell(&self, news: News) {
        let _ = self.sender.send(news);
        self.bell.notify_one();
    }
}

impl<'a> Keeper<'a> {
    pub(in crate::sys) fn start(keepers: &'a Keepers, spec: &Spec) -> Result<(Self, Pipes)> {
        let (pipes, [stdout, stderr]) = Pipes::open(&spec.channel)?;
        let (sender, news) = mpsc::channel();
        let keeper = Self {
            _keepers: keepers,
            job: Arc::new(Job::new()?),
            herald: Herald {
                sender,
                bell: Arc::default(),
            },
            news,
            has_exited: false,
        };
        let spec = spec.clone();
        // The thread must not keep the job open, or dropping the keeper would not kill it.
        let job = Arc::downgrade(&keeper.job);
        let herald = keeper.herald.clone();
        // Finding and starting a program can block, and only the thread that starts it can debug it.
        thread::Builder::new().spawn(move || {
            let started = command_of(&spec).and_then(|mut command| {
                command.stdout(stdout).stderr(stderr);
                let job = job.upgrade().ok_or(io::ErrorKind::Interrupted)?;
                launch(command, &spec, &job)
            });
            if let Err(error) = started.and_then(|child| watch(child, &spec, &job, &herald)) {
                herald.tell(News::Exited(Termination::not_started(
                    &spec.words[0],
                    // Windows leaves this mark in a message where the program's name belongs.
                    &error.to_string().replace("%1", &spec.words[0]),
                    means_no_room(&error),
                )));
            }
        })?;
        Ok((keeper, pipes))
    }

    /// Resolves when there may be news.
    pub(in crate::sys) async fn ready(&self) {
        self.herald.bell.notified().await;
    }

    /// What its threads have said since the last call.
    pub(in crate::sys) fn news(&mut self) -> Vec<News> {
        let all_news: Vec<_> = self.news.try_iter().collect();
        self.has_exited |= all_news.iter().any(|news| matches!(news, News::Exited(_)));
        all_news
    }

    /// It is a part of the runner.
    pub(in crate::sys) fn has_died(&self) -> bool {
        false
    }

    pub(in crate::sys) fn is_empty(&self) -> bool {
        self.has_exited && self.members().is_empty()
    }

    /// Parents first.
    pub(in crate::sys) fn members(&self) -> Vec<ProcessId> {
        let mut members = Vec::new();
        for pid in self.job.pids() {
            match ProcessInfo::of(pid) {
                Some(info) if info.is_a_console() => {}
                Some(info) => members.push((info.began, ProcessId(pid))),
                None => members.push((u64::MAX, ProcessId(pid))),
            }
        }
        members.sort_by_key(|(began, _)| *began);
        members.into_iter().map(|(_, member)| member).collect()
    }

    pub(in crate::sys) fn top(&self) -> Option<ProcessId> {
        self.members().first().copied()
    }

    pub(in crate::sys) fn ask_for_stacks(&mut self, members: &[ProcessId], limit: Duration) {
        let pids: Vec<_> = members.iter().map(|member| member.0).collect();
        let herald = self.herald.clone();
        // With no room for a thread there is no answer, which the caller allows for.
        let _ = thread::Builder::new().spawn(move || {
            for taken in taking::take(&pids, None, limit) {
                herald.tell(News::Stacks(taken));
            }
        });
    }

    /// Says whether the system has a way to ask.
    pub(in crate::sys) fn ask_all_to_end(&self) -> bool {
        false
    }

    /// A function that kills the tree, to be called until that is empty.
    pub(in crate::sys) fn killer(&self) -> impl Fn(&Keeper<'_>) + use<> {
        |keeper| keeper.job.kill()
    }

    pub(in crate::sys) fn dismiss(self) {}
}

fn launch(mut command: Command, spec: &Spec, job: &Job) -> io::Result<Child> {
    // The tree gets a console of its own, so that Ctrl-C passes neither to it nor from it.
    let mut flags = CREATE_NO_WINDOW;
    // Otherwise all MSVC's compilers share one server, which dies with the tree that has started it.
    static TREES: AtomicUsize = AtomicUsize::new(0);
    let tree = TREES.fetch_add(1, Ordering::Relaxed);
    let endpoint = format!("shardwatch-{}-{tree}", std::process::id());
    command.env("_MSPDBSRV_ENDPOINT_", endpoint);
    if spec.tracing_limit().is_some() {
        flags |= DEBUG_PROCESS;
        // Under a debugger the heap would be another, and far slower.
        command.env("_NO_DEBUG_HEAP", "1");
    }
    job.spawn(command, flags)
}

/// Tells of the command's end and, if it is debugged, of each crash in its tree.
fn watch(mut child: Child, spec: &Spec, job: &Weak<Job>, herald: &Herald) -> io::Result<()> {
    let own_herald = herald.clone();
    let mut await_end = move || {
        let termination = child.wait().map_or(Termination::Lost, termination_of);
        own_herald.tell(News::Exited(termination));
    };
    match spec.tracing_limit() {
        Some(limit) => {
            thread::Builder::new().spawn(await_end)?;
            let has_ended = || job.strong_count() == 0;
            debugger::follow(limit, &|news| herald.tell(news), &has_ended);
        }
        None => await_end(),
    }
    Ok(())
}
