//! Has a helper process take stacks, under a deadline. Reading a process and its symbols can block.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Seek};
use std::os::windows::io::AsRawHandle;
use std::time::Duration;

use windows_sys::Win32::Foundation::WAIT_TIMEOUT;
use windows_sys::Win32::System::Threading::{DETACHED_PROCESS, INFINITE, WaitForSingleObject};

use super::unwinder::{self, Task};
use crate::process::stack::Fault;
use crate::sys::Pid;
use crate::sys::news::Taken;
use crate::sys::windows::job::Job;
use crate::sys::windows::launch::own_command;

/// An answer for each of `pids`, within `limit`.
pub(in crate::sys::windows) fn take(
    pids: &[Pid],
    fault: Option<Fault>,
    limit: Duration,
) -> Vec<Taken> {
    let task = Task {
        pids: pids.to_vec(),
        fault,
    };
    let mut answers = HashMap::new();
    let complaint = match run_helper(&task, limit, &mut answers) {
        Ok(()) => "the unwinder gave no answer".to_owned(),
        Err(error) if error.kind() == io::ErrorKind::TimedOut => {
            "evidence-timeout was reached".to_owned()
        }
        Err(error) => format!("the unwinder could not be started: {error}"),
    };
    let answer = |&pid: &Pid| {
        answers.remove(&pid).unwrap_or_else(|| Taken {
            pid,
            command: String::new(),
            rank: None,
            stacks: Err(complaint.clone()),
        })
    };
    pids.iter().map(answer).collect()
}

fn run_helper(task: &Task, limit: Duration, answers: &mut HashMap<Pid, Taken>) -> io::Result<()> {
    // Files, unlike pipes, make nobody wait. Windows removes these when they are closed.
    let mut input = tempfile::tempfile()?;
    serde_json::to_writer(&input, task)?;
    input.rewind()?;
    let mut output = tempfile::tempfile()?;
    let mut command = own_command(unwinder::ROLE);
    command.stdin(input).stdout(output.try_clone()?);
    let job = Job::new()?;
    let helper = job.spawn(command, DETACHED_PROCESS)?;
    let milliseconds = limit.as_millis().min(u128::from(INFINITE - 1)) as u32;
    // SAFETY: the handle is open.
    let is_late =
        unsafe { WaitForSingleObject(helper.as_raw_handle(), milliseconds) } == WAIT_TIMEOUT;
    drop(job);
    output.rewind()?;
    for line in BufReader::new(output).lines().map_while(Result::ok) {
        if let Ok(taken) = serde_json::from_str::<Taken>(&line) {
            answers.insert(taken.pid, taken);
        }
    }
    if is_late {
        return Err(io::ErrorKind::TimedOut.into());
    }
    Ok(())
}
