//! A module for each command.

mod bisect;
mod ci;
mod compare;
mod plan;
mod probe;
mod report;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use clap::CommandFactory;
use shardwatch_reports::Verdict;
use shardwatch_shards::{Host, Lane, shell};

use crate::cli::{Cli, Command};
use crate::display::Console;

pub(crate) struct Context<'a> {
    pub host: &'a Host,
    pub console: &'a Console,
    /// The current folder.
    pub folder: PathBuf,
    /// How this program was called.
    pub program: String,
}

impl Context<'_> {
    fn lane(&self, name: Option<&str>) -> Result<Lane> {
        shardwatch_shards::find_lane(self.host, &self.folder, name)
    }

    /// For commands that can do without a lane: the named one, the only one, or else every default.
    fn lane_or_defaults(&self, name: Option<&str>) -> Result<Lane> {
        match name {
            Some(_) => self.lane(name),
            None => Ok(shardwatch_shards::only_lane(&self.folder)?
                .unwrap_or_else(|| Lane::bare(&self.folder))),
        }
    }

    /// Runs `work`, which needs no lane and can block on slow storage, until a signal or
    /// `lane-timeout` comes.
    fn interruptible<T: Send + 'static>(
        &self,
        doing: &str,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.host.interruptible(
            doing,
            shardwatch_shards::longest_lane_timeout(&self.folder),
            work,
        )
    }

    /// Waits until all output is written, for a command whose output is its result.
    fn deliver(&self) -> Result<()> {
        let receipt = self.console.receipt();
        self.interruptible("writing to standard output", move || {
            receipt.recv()?.context("cannot write to standard output")
        })
    }

    /// A path as the user would type it.
    pub(crate) fn shown(&self, path: &Path) -> String {
        shell::path_from(&self.folder, path)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Status {
    Success,
    Red,
    Usage,
    Incomplete,
}

impl Status {
    pub(crate) fn code(self) -> u8 {
        self as u8
    }
}

impl From<Verdict> for Status {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Green => Self::Success,
            Verdict::Red => Self::Red,
            Verdict::Incomplete => Self::Incomplete,
        }
    }
}

pub(crate) fn run(command: Command, context: &Context<'_>) -> Result<Status> {
    match command {
        Command::Ci(args) => ci::run(args, context),
        Command::List(args) => plan::list(&args, context),
        Command::Plan(args) => plan::plan(&args, context),
        Command::Bisect(args) => bisect::run(args, context),
        Command::Merge(args) => report::merge(&args, context),
        Command::Report { folder } => report::rebuild(&folder, context),
        Command::Compare(args) => compare::run(&args, context),
        Command::Probe(args) => probe::run(&args, context),
        Command::Init => {
            let path = shardwatch_shards::init(context.host, &context.folder)?;
            context.console.say(format!(
                "wrote {}; run it with: {} ci\n",
                context.shown(&path),
                context.program
            ));
            Ok(Status::Success)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "shardwatch", &mut script);
            context.console.data(script);
            context.deliver()?;
            Ok(Status::Success)
        }
    }
}
