//! Reads the ways in which users and shells name a signal.

use crate::process::nt_status;
use crate::process::termination::{LINUX_SIGNALS, Signal, Termination};
use crate::sys;

const MACOS_ONLY: [&str; 2] = ["EMT", "INFO"];

/// Reads `SIGSEGV`, `segv`, `11`, `STATUS_ACCESS_VIOLATION` or `0xC0000005`. A name that only
/// another system has is accepted, and matches nothing here.
pub fn parse_signal(text: &str) -> Option<Signal> {
    let text = text.trim().to_uppercase();
    if let Ok(number) = text.parse::<u32>() {
        return Signal::of_nt_status(number).or_else(|| sys::known_signal(number.cast_signed()));
    }
    if let Some(status) = nt_status::parse(&text) {
        return Signal::of_nt_status(status);
    }
    let bare = text.trim_start_matches("SIG");
    if !LINUX_SIGNALS.contains(&bare) && !MACOS_ONLY.contains(&bare) {
        return None;
    }
    let name = format!("SIG{bare}");
    let mut own = (1..=LINUX_SIGNALS.len() as i32).map(sys::signal_of);
    own.find(|signal| signal.name == name)
        .or(Some(Signal { number: 0, name }))
}

/// How a process has ended, by the exit status that a shell or a launcher passes on.
pub fn read_shell_status(status: i32) -> Termination {
    Termination::from_shell_status(status, sys::signal_of)
}

/// How a process has ended, by what Python's `subprocess` says of it.
pub fn termination_of_child(return_code: i64) -> Termination {
    let exception = u32::try_from(return_code)
        .ok()
        .and_then(Signal::of_nt_status);
    match exception {
        Some(exception) => Termination::killed_by(exception),
        None if return_code < 0 => Termination::killed_by(sys::signal_of(-return_code as i32)),
        None => Termination::Exited(return_code as i32),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_stands_for_its_exceptions_and_for_no_others() {
        for (died_of, rule, is_meant) in [
            ("0xc0000005", "SIGSEGV", true),
            ("3221225477", "access_violation", true),
            ("STATUS_STACK_BUFFER_OVERRUN", "abrt", true),
            ("0xC0001234", "0xc0001234", true),
            ("11", "SIGSEGV", true),
            ("STATUS_STACK_OVERFLOW", "STATUS_ACCESS_VIOLATION", false),
            ("STATUS_ACCESS_VIOLATION", "SIGABRT", false),
            ("STATUS_DLL_NOT_FOUND", "SIGSEGV", false),
            ("SIGSEGV", "STATUS_ACCESS_VIOLATION", false),
            ("SIGINFO", "SIGPWR", false),
        ] {
            let [signal, wanted] = [died_of, rule].map(|text| parse_signal(text).unwrap());
            assert_eq!(signal.is_meant_by(&wanted), is_meant, "{died_of}, {rule}");
        }
    }

    #[test]
    fn a_plain_exit_status_is_no_signal() {
        for text in ["0", "200", "0xFFFFFFFF", "0x3", "-1", "STATUS_", "SIG", ""] {
            assert_eq!(parse_signal(text), None, "{text}");
        }
    }
}
