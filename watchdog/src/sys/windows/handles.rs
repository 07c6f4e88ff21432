//! Turns what Windows' functions return into Rust's handles, errors and text.

use std::io;
use std::os::windows::io::{FromRawHandle, OwnedHandle};

use windows_sys::Win32::Foundation::{FILETIME, HANDLE, INVALID_HANDLE_VALUE};
use windows_sys::core::BOOL;

/// # Safety
/// `handle` must be the result of a call that has just been made, and have no other owner.
pub(super) unsafe fn own(handle: HANDLE) -> io::Result<OwnedHandle> {
    if handle.is_null() || handle == INVALID_HANDLE_VALUE {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: it is open, and the caller vouches that nothing else will close it.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}

pub(super) fn check(has_succeeded: BOOL) -> io::Result<()> {
    match has_succeeded {
        0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// The text in UTF-16, with a zero at its end.
pub(super) fn wide(text: &str) -> Vec<u16> {
    text.encode_utf16().chain([0]).collect()
}

/// The text before the first zero.
pub(super) fn text_in(buffer: &[u16]) -> String {
    let text = buffer.split(|unit| *unit == 0).next().unwrap_or_default();
    String::from_utf16_lossy(text)
}

/// # Safety
/// `start` must point to text that ends in a zero.
pub(super) unsafe fn text_at(start: *const u16) -> String {
    // SAFETY: nothing beyond the zero is read.
    let units = (0..).map(|index| unsafe { *start.add(index) });
    String::from_utf16_lossy(&units.take_while(|unit| *unit != 0).collect::<Vec<_>>())
}

/// In units of 100 ns.
pub(super) fn ticks(time: FILETIME) -> u64 {
    u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime)
}
