//! Takes the place of a program that a script has called, and starts that as often as it is told to.
//! The script sees one process, with one output and one status.

mod link;
mod relay;
mod signals;

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use camino::Utf8Path;

use self::link::Link;
use super::control::{keep_exit_statuses, plain_command_of};
use crate::process::spec::Spec;
use crate::process::stand_in::{CALL, Order, Question, Report};
use crate::sys::ROLE;

/// What a shell exits with if it cannot run a command.
const CANNOT_RUN: i32 = 126;

pub(in crate::sys) fn serve(shared_folder: &Utf8Path) -> ! {
    let status = take_call(shared_folder).unwrap_or_else(|error| {
        signals::die_if_signalled();
        eprintln!("shardwatch: cannot start the tests: {error}");
        CANNOT_RUN
    });
    std::process::exit(status)
}

fn take_call(shared_folder: &Utf8Path) -> io::Result<i32> {
    let path = shared_folder.join(format!("{CALL}{}", std::process::id()));
    let call = std::fs::read(&path)?;
    std::fs::remove_file(path)?;
    let Ok(call) = str::from_utf8(&call) else {
        return Err(become_as_called(&call));
    };
    let mut words = call.split_terminator('\0');
    let folder = words.next().unwrap_or_default();
    let mut call = Spec::new(words, folder.into());
    let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        Some((name.into_string().ok()?, value.into_string().ok()?))
    };
    call.env.extend(std::env::vars_os().filter_map(text));
    call.env.retain(|(name, _)| name != ROLE);
    obey(&mut Link::open(shared_folder)?, call)
}

/// For a call that cannot be reported, since it is not UTF-8.
fn become_as_called(call: &[u8]) -> io::Error {
    let call = call.strip_suffix(&[0]).unwrap_or(call);
    let mut words = call.split(|byte| *byte == 0).map(OsStr::from_bytes);
    let folder = words.next().unwrap_or_default();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).current_dir(folder).env_remove(ROLE);
    command.exec()
}

fn obey(link: &mut Link, call: Spec) -> io::Result<i32> {
    let mut report = Report::Called(call.into());
    loop {
        let order = link.ask(report)?;
        // A script may make thousands of calls.
        if matches!(order, Order::Become(_) | Order::Exit(_)) {
            std::fs::remove_dir_all(&link.files.folder)?;
        }
        report = match order {
            Order::Become(spec) => return Err(plain_command_of(&spec).exec()),
            Order::Ask(questions) => {
                keep_exit_statuses()?;
                signals::pass_on_from_now()?;
                ask(link, &questions)?
            }
            Order::Run(spec) => Report::Ended {
                status: relay::run(plain_command_of(&spec), link)?,
                was_signalled: signals::has_come(),
            },
            Order::Exit(status) => return Ok(status),
            Order::GoOn => return Err(io::Error::other("there is nothing to go on with")),
        };
    }
}

fn ask(link: &Link, questions: &[Question]) -> io::Result<Report> {
    for (position, question) in questions.iter().enumerate() {
        let mut command = plain_command_of(&question.spec);
        command.stdin(Stdio::null());
        command.stdout(File::create(link.files.answer(position))?);
        if !question.is_shown {
            command.stderr(Stdio::null());
        }
        let status = signals::Running::start(command)?.wait()?;
        if status != 0 {
            return Ok(Report::Unanswered { position, status });
        }
    }
    Ok(Report::Answered)
}
