//! How a process ended.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::nt_status;

/// Linux's signals, from number 1. Windows has none, and so borrows these numbers.
pub(crate) const LINUX_SIGNALS: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
    "PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG",
    "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Termination {
    /// With a status of its own choice.
    Exited(i32),
    Killed {
        signal: Signal,
        /// The status by which a shell told us of the signal, if that is how we know.
        shell_status: Option<i32>,
    },
    /// With the reason.
    NotStarted(String),
    /// It was not started because the system had no room for it, which may pass.
    NoRoom(String),
    /// Its keeper was killed, and it died with it.
    KeeperDied,
    /// It was another process's child, and left no sign of how it died.
    Lost,
}

/// What a process can die of: a signal or, on Windows, an exception. Made by `parse_signal`, or by
/// the system.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signal {
    pub number: i32,
    pub(crate) name: String,
}

/// What a signal asks of us.
#[derive(Clone)]
pub(crate) enum SignalRequest {
    Cancel(Signal),
    /// Ctrl-Z.
    #[cfg_attr(windows, allow(dead_code))]
    Pause,
}

impl Signal {
    /// The exception of Windows that has this NTSTATUS, unless that is a plain exit status.
    pub(crate) fn of_nt_status(status: u32) -> Option<Self> {
        Some(Self {
            number: status.cast_signed(),
            name: nt_status::name(status)?,
        })
    }

    /// Whether a death by this is what a rule means that names `wanted`. A signal also stands for
    /// the exceptions that Windows has in its place.
    pub fn is_meant_by(&self, wanted: &Self) -> bool {
        let kin = nt_status::signal_for(self.number.cast_unsigned());
        self.name == wanted.name || kin == Some(&wanted.name)
    }

    /// The status with which a shell reports a death by this signal.
    pub fn shell_status(&self) -> u8 {
        128 + self.number as u8
    }
}

impl Termination {
    /// `signal_of` gives this system's signal of a number.
    pub(crate) fn from_shell_status(status: i32, signal_of: fn(i32) -> Signal) -> Self {
        match status {
            // This is how a shell reports that its command died of a signal.
            129..=159 => Self::Killed {
                signal: signal_of(status - 128),
                shell_status: Some(status),
            },
            _ => Self::Exited(status),
        }
    }

    pub const SUCCESS: Self = Self::Exited(0);

    pub fn killed_by(signal: Signal) -> Self {
        Self::Killed {
            signal,
            shell_status: None,
        }
    }

    pub(crate) fn not_started(program: &str, error: &str, had_no_room: bool) -> Self {
        let message = format!("cannot run `{program}`: {error}");
        if had_no_room {
            Self::NoRoom(message)
        } else {
            Self::NotStarted(message)
        }
    }

    pub fn signal(&self) -> Option<&Signal> {
        match self {
            Self::Killed { signal, .. } => Some(signal),
            _ => None,
        }
    }

    /// Whether the process's own code has caused its death, so that its stack would explain it.
    pub fn is_a_fault(&self) -> bool {
        const FAULTS: [&str; 7] = [
            "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGSEGV", "SIGSYS", "SIGTRAP",
        ];
        self.signal().is_some_and(|signal| {
            let is_an_exception = nt_status::name(signal.number.cast_unsigned()).is_some();
            is_an_exception || FAULTS.contains(&signal.name.as_str())
        })
    }

    /// Whether the process has given up, as by `abort()`.
    pub fn is_abort(&self) -> bool {
        let abort = Signal {
            number: 0,
            name: "SIGABRT".into(),
        };
        self.signal().is_some_and(|own| own.is_meant_by(&abort))
    }

    /// The status, if the process chose it.
    pub fn code(&self) -> Option<i32> {
        match self {
            Self::Exited(code) => Some(*code),
            _ => None,
        }
    }

    /// The status, also if it is how a shell reports a signal.
    pub fn status(&self) -> Option<i32> {
        match self {
            Self::Killed { shell_status, .. } => *shell_status,
            other => other.code(),
        }
    }

    pub fn is_crash(&self) -> bool {
        matches!(self, Self::Killed { .. } | Self::KeeperDied | Self::Lost)
    }

    /// Whether it died with no chance to react, as when the kernel runs out of memory.
    pub fn is_outright_kill(&self) -> bool {
        *self == Self::KeeperDied || self.signal().is_some_and(|signal| signal.name == "SIGKILL")
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl fmt::Display for Termination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // Such a status is Windows', where it is known by its hexadecimal digits.
            Self::Exited(code @ ..-255) => write!(f, "exited with status 0x{code:08X}"),
            Self::Exited(code) => write!(f, "exited with status {code}"),
            Self::Killed { signal, .. } if signal.number == nt_status::ABORTED.cast_signed() => {
                write!(f, "killed by {signal}, which `abort` gives too")
            }
            Self::Killed {
                signal,
                shell_status: None,
            } => write!(f, "killed by {signal}"),
            Self::Killed {
                signal,
                shell_status: Some(status),
            } => write!(f, "killed by {signal} (exit status {status})"),
            Self::NotStarted(reason) | Self::NoRoom(reason) => f.write_str(reason),
            Self::KeeperDied => f.write_str("killed along with its keeper, by SIGKILL"),
            Self::Lost => f.write_str("died"),
        }
    }
}
