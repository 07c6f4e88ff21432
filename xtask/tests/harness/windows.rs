//! Finds what a case's command has left running, on Windows.

use std::io;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, ensure};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JobObjectBasicProcessIdList,
    QueryInformationJobObject, TerminateJobObject,
};

const MOST_PROCESSES: usize = 256;

/// The processes of one command, in a job that kills none by itself.
pub(crate) struct Pen(OwnedHandle);

impl Pen {
    pub(crate) fn spawn(command: &mut Command, _top: &Path) -> Result<(Self, Child)> {
        // SAFETY: both pointers may be null, and nothing else owns the new handle.
        let job = unsafe {
            let job = CreateJobObjectW(null(), null());
            ensure!(!job.is_null(), io::Error::last_os_error());
            OwnedHandle::from_raw_handle(job)
        };
        let child = command.spawn()?;
        // SAFETY: both handles are open.
        let has_joined =
            unsafe { AssignProcessToJobObject(job.as_raw_handle(), child.as_raw_handle()) };
        ensure!(has_joined != 0, io::Error::last_os_error());
        Ok((Self(job), child))
    }

    pub(crate) fn processes(&self) -> Vec<String> {
        // The first word holds how many there are, and how many are listed. The ids follow.
        let mut list = [0_u64; 1 + MOST_PROCESSES];
        // SAFETY: the call writes no more than the size that is given.
        let has_listed = unsafe {
            QueryInformationJobObject(
                self.0.as_raw_handle(),
                JobObjectBasicProcessIdList,
                list.as_mut_ptr().cast(),
                size_of_val(&list) as u32,
                null_mut(),
            )
        };
        assert!(has_listed != 0, "{}", io::Error::last_os_error());
        let listed = (list[0] >> 32) as usize;
        list[1..=listed].iter().map(u64::to_string).collect()
    }

    pub(crate) fn kill(&self) {
        // SAFETY: the handle is open.
        unsafe { TerminateJobObject(self.0.as_raw_handle(), 1) };
    }
}

pub(crate) fn status_of(status: ExitStatus) -> Option<i32> {
    status.code()
}

/// The folder in which `program` can be found as `shardwatch`.
pub(crate) fn install(program: &Path, _folder: &Path) -> Result<PathBuf> {
    Ok(std::path::absolute(
        program.parent().context("it is in no folder")?,
    )?)
}
