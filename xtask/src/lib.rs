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
mod context;
mod program;
mod status;
mod terminal;
mod views;
mod wildcards;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;
use std::thread::JoinHandle;

use anyhow::{Context as _, Result};
use clap::Parser;
use shardwatch_reports::text::Secrets;
use shardwatch_shards::devices;
use shardwatch_watchdog::{Host, Interrupted, Role, Signal, play_role};

use crate::context::Context;
use crate::status::Status;
use terminal::Console;

const STACK_BYTES: usize = 8 << 20;

/// Runs the command line `args`, whose first item is the program's name, and returns its exit
/// status. A name that begins with `cargo `, such as `cargo xtask test`, is shown as those words.
///
/// shardwatch starts the calling program again, with its original arguments, for each keeper and
/// probe. So the way from the program's start to this call must have no effect that should happen
/// only once. The process's handling of SIGINT, SIGTERM, SIGHUP and SIGTSTP, or of Ctrl-C, stays
/// replaced after the call, and on Linux it becomes a child subreaper. It must
/// not be called from within an async runtime.
pub fn main(args: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
    let args: Vec<OsString> = args.into_iter().map(Into::into).collect();
    if !cfg!(windows) {
        return start(&args);
    }
    // Windows gives a program's first thread an eighth of the stack that other systems do.
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
    match thread.spawn(move || start(&args)).map(JoinHandle::join) {
        Ok(Ok(status)) => status,
        Ok(Err(panic)) => std::panic::resume_unwind(panic),
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "error: cannot start a thread: {error}");
            ExitCode::from(Status::Usage.code())
        }
    }
}

fn start(args: &[OsString]) -> ExitCode {
    let helper_status = play_role().and_then(|role| match role {
        Role::Played(status) => Some(status),
        Role::Task(task) => devices::serve(&task),
    });
    if let Some(status) = helper_status {
        // The caller's code after this call is meant for the real run.
        std::process::exit(status);
    }
    let mut command = match cli::Cli::try_parse_from(args) {
        Ok(cli) => cli.command,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(
                if error.use_stderr() {
                    Status::Usage
                } else {
                    Status::Success
                }
                .code(),
            );
        }
    };
    if cfg!(windows) {
        wildcards::expand_in(&mut command);
    }
    let console = match Console::start(Secrets::of_environment()) {
        Ok(console) => console,
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "error: {error:#}");
            return ExitCode::from(Status::Usage.code());
        }
    };
    let program = program::words(args.first().map_or("shardwatch".as_ref(), |name| name));
    let mut signal = None;
    let status = run(command, &console, program, &mut signal).unwrap_or_else(|error| {
        console.error(&error);
        if error.is::<Interrupted>() {
            Status::Incomplete
        } else {
            Status::Usage
        }
    });
    console.finish(signal.is_some());
    ExitCode::from(signal.map_or(status.code(), |signal| signal.shell_status()))
}

/// Sets `signal` if one cancelled the command.
fn run(
    command: cli::Command,
    console: &Console,
    program: Vec<String>,
    signal: &mut Option<Signal>,
) -> Result<Status> {
    let host = Host::new(console.secrets.clone())?;
    let folder = std::env::current_dir().context("cannot find the current folder")?;
    // A cancelled bisection still has an answer, which is its best set so far.
    let is_bisect = matches!(command, cli::Command::Bisect(_));
    let status = commands::run(
        command,
        &Context {
            host: &host,
            console,
            folder,
            program,
        },
    );
    if !is_bisect || status.is_err() {
        *signal = host.signal().cloned();
    }
    status
}
