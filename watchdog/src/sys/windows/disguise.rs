//! Has `IsDebuggerPresent` say no in a process that we debug.
//!
//! Much code stops at a breakpoint if it has a debugger, and much does so at a failed assertion in
//! any case. Only with the first kind out of the way is a breakpoint known to be a crash.

use std::ffi::c_void;
use std::io;
use std::os::windows::io::AsRawHandle;
use std::ptr::null_mut;

use windows_sys::Win32::System::Diagnostics::Debug::{ReadProcessMemory, WriteProcessMemory};
use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleW, GetProcAddress};
use windows_sys::Win32::System::Threading::{
    PROCESS_QUERY_INFORMATION, PROCESS_VM_OPERATION, PROCESS_VM_READ, PROCESS_VM_WRITE,
};
use windows_sys::{s, w};

use super::handles::check;
use super::inspect;
use crate::sys::Pid;

/// `xor eax, eax` and `ret`.
const RETURN_FALSE: [u8; 3] = [0x31, 0xc0, 0xc3];
/// How much of the function must be as in this process for it to be taken for the same.
const COMPARED_BYTES: usize = 16;

/// Overwrites the start of the function in that process alone. Windows loads its library at one
/// address in all 64-bit processes. A 32-bit one does not have it there, and is left as it is.
pub(super) fn hide_debugger(pid: Pid) -> io::Result<()> {
    // SAFETY: both names end in a zero, and every process has that library.
    let function = unsafe {
        GetProcAddress(
            GetModuleHandleW(w!("kernelbase.dll")),
            s!("IsDebuggerPresent"),
        )
    };
    let address = function.ok_or(io::ErrorKind::NotFound)? as *const c_void;
    let access =
        PROCESS_QUERY_INFORMATION | PROCESS_VM_OPERATION | PROCESS_VM_READ | PROCESS_VM_WRITE;
    let process = inspect::open(pid, access)?;
    // SAFETY: code can be read, and the library goes on far beyond this function.
    let ours = unsafe { address.cast::<[u8; COMPARED_BYTES]>().read() };
    let mut theirs = [0_u8; COMPARED_BYTES];
    // SAFETY: the call writes no more than the size that is given, into a live local.
    check(unsafe {
        ReadProcessMemory(
            process.as_raw_handle(),
            address,
            theirs.as_mut_ptr().cast(),
            theirs.len(),
            null_mut(),
        )
    })?;
    if theirs != ours {
        return Err(io::ErrorKind::NotFound.into());
    }
    // SAFETY: the call reads no more than the size that is given, and changes only that process.
    check(unsafe {
        WriteProcessMemory(
            process.as_raw_handle(),
            address,
            RETURN_FALSE.as_ptr().cast(),
            RETURN_FALSE.len(),
            null_mut(),
        )
    })
}
