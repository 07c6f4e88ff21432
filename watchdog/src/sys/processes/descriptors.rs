//! Says which file or pipe another process has open, through libproc.

use std::ffi::c_int;

use nix::libc;

use crate::sys::Pid;

const PROC_PIDFDVNODEINFO: c_int = 1;
const PROC_PIDFDPIPEINFO: c_int = 6;

/// The answer to any query about a descriptor.
#[repr(C)]
struct Answer<T> {
    flags_and_offset: [u64; 3],
    details: T,
}

#[repr(C)]
struct PipeDetails {
    status: libc::vinfo_stat,
    own_end: u64,
    other_end: u64,
    flags: u64,
}

/// The same numbers for each descriptor, in any process, of one file or one end of a pipe.
pub(in crate::sys) fn file_identity(pid: Pid, descriptor: c_int) -> Option<(u64, u64)> {
    // SAFETY: this is the structure for this kind.
    let pipe: Option<PipeDetails> = unsafe { query(pid, descriptor, PROC_PIDFDPIPEINFO) };
    if let Some(pipe) = pipe {
        return (pipe.own_end != 0).then_some((u64::MAX, pipe.own_end));
    }
    // A named pipe counts as a file.
    // SAFETY: this is the structure for this kind.
    let file: libc::vnode_info = unsafe { query(pid, descriptor, PROC_PIDFDVNODEINFO) }?;
    Some((file.vi_stat.vst_dev.into(), file.vi_stat.vst_ino))
}

/// # Safety
/// `T` must be the plain structure of the details that this `kind` of query fills in.
unsafe fn query<T>(pid: Pid, descriptor: c_int, kind: c_int) -> Option<T> {
    let size = size_of::<Answer<T>>() as c_int;
    // SAFETY: zeroes are valid in a plain structure, and the call writes no more than `size` bytes.
    unsafe {
        let mut answer: Answer<T> = std::mem::zeroed();
        let written = libc::proc_pidfdinfo(pid, descriptor, kind, (&raw mut answer).cast(), size);
        (written == size).then_some(answer.details)
    }
}

const _: () = assert!(size_of::<Answer<PipeDetails>>() == 184);
