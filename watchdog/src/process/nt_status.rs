//! The NTSTATUS codes with which Windows ends a process that has crashed.
//!
//! Every system knows them, so that one configuration can name the crashes of all.

/// Despite its name, this is how `abort` ends a process, in Rust and mostly in C.
pub(crate) const ABORTED: u32 = 0xC000_0409;

/// Each code, its name, and the signal that the same fault gives on Unix.
#[rustfmt::skip]
const KNOWN: [(u32, &str, Option<&str>); 31] = [
    // Windows has no names for what D3D12's debug layer raises, or for MinGW's and .NET's exceptions.
    (0x0000_087A, "STATUS_DEBUG_LAYER_ERROR", Some("SIGTRAP")),
    (0x0000_087D, "STATUS_DEBUG_LAYER_CORRUPTION", Some("SIGTRAP")),
    (0x2047_4343, "STATUS_UNCAUGHT_GCC_EXCEPTION", Some("SIGABRT")),
    (0xE043_4352, "STATUS_UNCAUGHT_CLR_EXCEPTION", Some("SIGABRT")),
    (0x4000_0015, "STATUS_FATAL_APP_EXIT", Some("SIGABRT")),
    (0x8000_0001, "STATUS_GUARD_PAGE_VIOLATION", Some("SIGSEGV")),
    (0x8000_0002, "STATUS_DATATYPE_MISALIGNMENT", Some("SIGBUS")),
    (0x8000_0003, "STATUS_BREAKPOINT", Some("SIGTRAP")),
    (0xC000_0005, "STATUS_ACCESS_VIOLATION", Some("SIGSEGV")),
    (0xC000_0006, "STATUS_IN_PAGE_ERROR", Some("SIGBUS")),
    (0xC000_0008, "STATUS_INVALID_HANDLE", None),
    (0xC000_0017, "STATUS_NO_MEMORY", None),
    (0xC000_001D, "STATUS_ILLEGAL_INSTRUCTION", Some("SIGILL")),
    (0xC000_007B, "STATUS_INVALID_IMAGE_FORMAT", None),
    (0xC000_008E, "STATUS_FLOAT_DIVIDE_BY_ZERO", Some("SIGFPE")),
    (0xC000_0090, "STATUS_FLOAT_INVALID_OPERATION", Some("SIGFPE")),
    (0xC000_0091, "STATUS_FLOAT_OVERFLOW", Some("SIGFPE")),
    (0xC000_0094, "STATUS_INTEGER_DIVIDE_BY_ZERO", Some("SIGFPE")),
    (0xC000_0095, "STATUS_INTEGER_OVERFLOW", Some("SIGFPE")),
    (0xC000_0096, "STATUS_PRIVILEGED_INSTRUCTION", Some("SIGSEGV")),
    (0xC000_00FD, "STATUS_STACK_OVERFLOW", Some("SIGSEGV")),
    (0xC000_0135, "STATUS_DLL_NOT_FOUND", None),
    (0xC000_0139, "STATUS_ENTRYPOINT_NOT_FOUND", None),
    (0xC000_013A, "STATUS_CONTROL_C_EXIT", Some("SIGINT")),
    (0xC000_0142, "STATUS_DLL_INIT_FAILED", None),
    (0xC000_0374, "STATUS_HEAP_CORRUPTION", Some("SIGABRT")),
    (ABORTED, "STATUS_STACK_BUFFER_OVERRUN", Some("SIGABRT")),
    (0xC000_0417, "STATUS_INVALID_CRUNTIME_PARAMETER", Some("SIGABRT")),
    (0xC000_0420, "STATUS_ASSERTION_FAILURE", Some("SIGABRT")),
    (0xC000_0602, "STATUS_FAIL_FAST_EXCEPTION", Some("SIGABRT")),
    // Windows has no name for an exception of C++ that nothing has caught.
    (0xE06D_7363, "STATUS_UNCAUGHT_CPP_EXCEPTION", Some("SIGABRT")),
];

/// The system's own warnings and errors. Any other status, such as that of `exit(-1)` or an HRESULT,
/// is a program's choice.
const SYSTEM_CODES: [std::ops::Range<u32>; 2] =
    [0x8000_0001..0x8000_1000, 0xC000_0000..0xC100_0000];

/// `None` if `status` is no crash.
pub(crate) fn name(status: u32) -> Option<String> {
    let is_from_the_system = SYSTEM_CODES.iter().any(|codes| codes.contains(&status));
    match KNOWN.iter().find(|known| known.0 == status) {
        Some((_, name, _)) => Some((*name).to_owned()),
        None if is_from_the_system => Some(format!("0x{status:08X}")),
        None => None,
    }
}

pub(crate) fn signal_for(status: u32) -> Option<&'static str> {
    KNOWN.iter().find(|known| known.0 == status)?.2
}

/// Reads `STATUS_ACCESS_VIOLATION`, `ACCESS_VIOLATION` or `0XC0000005`, in capitals.
pub(crate) fn parse(text: &str) -> Option<u32> {
    if let Some(digits) = text.strip_prefix("0X") {
        return u32::from_str_radix(digits, 16).ok();
    }
    let bare = text
        .trim_start_matches("STATUS_")
        .trim_start_matches("EXCEPTION_");
    let known = KNOWN
        .iter()
        .find(|known| known.1.strip_prefix("STATUS_") == Some(bare))?;
    Some(known.0)
}
