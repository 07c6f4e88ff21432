//! A module for each command.

mod bisect;
mod ci;
mod compare;
mod history;
mod init;
mod plan;
mod probe;
mod report;

use anyhow::Result;
use clap::CommandFactory;

use crate::cli::{Cli, Command};
use crate::context::Context;
use crate::status::Status;

pub(crate) fn run(command: Command, context: &Context<'_>) -> Result<Status> {
    match command {
        Command::Run(args) => ci::run(args, context),
        Command::Ci(args) => ci::ci(args, context),
        Command::List(args) => plan::list(&args, context),
        Command::Plan(args) => plan::plan(&args, context),
        Command::Bisect(args) => bisect::run(args, context),
        Command::Merge(args) => report::merge(&args, context),
        Command::Report { folder } => report::rebuild(&folder, context),
        Command::Compare(args) => compare::run(&args, context),
        Command::History(args) => history::run(&args, context),
        Command::Probe(args) => probe::run(&args, context),
        Command::Init { line } => init::run(line, context),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "shardwatch", &mut script);
            context.console.data(script);
            context.deliver()?;
            Ok(Status::Success)
        }
    }
}
