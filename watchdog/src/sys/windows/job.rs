//! A Job Object: a set of processes that all their children join, and that none can leave.

use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle, RawHandle};
use std::os::windows::process::CommandExt;
use std::process::{Child, Command};
use std::ptr::{null, null_mut};

use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION,
    JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
    JobObjectBasicProcessIdList, JobObjectExtendedLimitInformation, QueryInformationJobObject,
    SetInformationJobObject, TerminateJobObject,
};
use windows_sys::Win32::System::Threading::CREATE_SUSPENDED;

use super::handles::{check, own};
use crate::sys::Pid;

/// The status of a process that we kill. It is the one by which a shell reports SIGKILL.
pub(super) const KILLED: u32 = 137;
const FIRST_LIST_LENGTH: usize = 64;

// A `Child` does not keep its first thread's handle, and finding that would list every thread of
// the machine.
#[link(name = "ntdll", kind = "raw-dylib")]
unsafe extern "system" {
    fn NtResumeProcess(process: RawHandle) -> i32;
}

/// Its processes are killed when it is dropped, and when this process ends in any way.
pub(super) struct Job(OwnedHandle);

impl Job {
    pub(super) fn new() -> io::Result<Self> {
        // SAFETY: both pointers may be null, and the handle is new.
        let job = unsafe { own(CreateJobObjectW(null(), null())) }?;
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        // With the second, a crash shows no dialog.
        limits.BasicLimitInformation.LimitFlags =
            JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
        // SAFETY: the structure is the one for this class, and its size is given.
        check(unsafe {
            SetInformationJobObject(
                job.as_raw_handle(),
                JobObjectExtendedLimitInformation,
                (&raw const limits).cast(),
                size_of_val(&limits) as u32,
            )
        })?;
        Ok(Self(job))
    }

    /// Starts a process that is in the job before its first instruction.
    pub(super) fn spawn(&self, mut command: Command, flags: u32) -> io::Result<Child> {
        let mut child = command.creation_flags(flags | CREATE_SUSPENDED).spawn()?;
        match self.adopt(&child) {
            Ok(()) => Ok(child),
            Err(error) => {
                let _ = child.kill();
                Err(error)
            }
        }
    }

    fn adopt(&self, child: &Child) -> io::Result<()> {
        // SAFETY: both handles are open.
        check(unsafe { AssignProcessToJobObject(self.0.as_raw_handle(), child.as_raw_handle()) })?;
        // SAFETY: the handle is open.
        match unsafe { NtResumeProcess(child.as_raw_handle()) } {
            0.. => Ok(()),
            status => Err(io::Error::other(format!("cannot resume it: {status:#X}"))),
        }
    }

    /// The processes that have not ended.
    pub(super) fn pids(&self) -> Vec<Pid> {
        let mut length = FIRST_LIST_LENGTH;
        loop {
            // The first word holds how many there are, and how many are listed. The ids follow.
            let mut list = vec![0_u64; 1 + length];
            // SAFETY: the call writes no more than the size that is given.
            let is_whole = unsafe {
                QueryInformationJobObject(
                    self.0.as_raw_handle(),
                    JobObjectBasicProcessIdList,
                    list.as_mut_ptr().cast(),
                    size_of_val(list.as_slice()) as u32,
                    null_mut(),
                )
            } != 0;
            let count = list[0] as u32 as usize;
            let listed = (list[0] >> 32) as usize;
            if is_whole || count <= length {
                return list[1..=listed].iter().map(|pid| *pid as Pid).collect();
            }
            length = count * 2;
        }
    }

    pub(super) fn kill(&self) {
        // SAFETY: the handle is open.
        unsafe { TerminateJobObject(self.0.as_raw_handle(), KILLED) };
    }
}
