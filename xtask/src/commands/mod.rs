//! A module for each command.

mod bisect;
mod ci;
mod compare;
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
        Command::Ci(args) => ci::run(args, context),
        Command::List(args) => plan::list(&args, context),
        Command::Plan(args) => plan::plan(&args, context),
        Command::Bisect(args) => bisect::run(args, context),
        Command::Merge(args) => report::merge(&args, context),
        Command::Report { folder } => report::rebuild(&folder, context),
        Command::Compare(args) => compare::run(&args, context),
        Command::Probe(args) => probe::run(&args, context),
        Command::Init => {
            let path = shardwatch_shards::init(context.host, context.utf8_folder()?)?;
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
