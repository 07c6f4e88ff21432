//! shardwatch runs GPU test suites in CI so that a lane can never wedge in silence.
//!
//! The one public item is [`main`], with which a project's own xtask can be shardwatch:
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     shardwatch::main(std::env::args_os())
//! }
//! ```

mod cli;
mod commands;
mod display;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;
use shardwatch_shards::Host;

use crate::commands::{Context, Status};
use crate::display::Console;

/// Runs the command line `args`, whose first item is the program's name, and returns its exit status.
///
/// shardwatch starts the calling program again, with its original arguments, for each keeper and probe. So the way
/// from the program's start to this call must have no effect that should happen only once. The process becomes a child
/// subreaper, and its handling of SIGINT, SIGTERM and SIGHUP stays replaced after the call. It must not be called from
/// within an async runtime.
pub fn main(args: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
    if let Some(status) = shardwatch_shards::play_role() {
        // The caller's code after this call is meant for the real run.
        std::process::exit(status);
    }
    let args: Vec<OsString> = args.into_iter().map(Into::into).collect();
    let command = match cli::Cli::try_parse_from(&args) {
        Ok(cli) => cli.command,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { Status::Usage } else { Status::Success }.code());
        }
    };
    let (console, mut signal) = (Console::start(), None);
    let run = || {
        let (host, folder) =
            (Host::new()?, anyhow::Context::context(std::env::current_dir(), "cannot find the current folder")?);
        let program = args.first().map_or("shardwatch".into(), |program| program.to_string_lossy().into_owned());
        let is_bisect = matches!(command, cli::Command::Bisect(_));
        let status = commands::run(command, &Context { host: &host, console: &console, folder, program });
        signal = host.signal().filter(|_| !is_bisect);
        status
    };
    let status = { run }().unwrap_or_else(|error| {
        console.error(&error);
        Status::Usage
    });
    console.finish(signal.is_some());
    ExitCode::from(signal.map_or(status.code(), |signal| 128 + signal as u8))
}
