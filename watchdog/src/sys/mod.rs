//! Everything that depends on the operating system.
//!
//! The files here are the same on every system. They use two parts that each system has its own of:
//!
//! | | `family`: keepers, pipes and signals | `inspect`: what a process is doing |
//! | --- | --- | --- |
//! | Linux | `unix`, with `linux` as its keeper | `processes/linux` |
//! | macOS | `unix`, with `macos` as its keeper | `processes/macos` |
//! | Windows | `windows` | `windows` |
//!
//! The feature `macos-keeper` puts macOS's keeper on Linux, so that tests can run it there.

#[cfg(not(any(
    target_os = "linux",
    target_os = "macos",
    all(windows, target_arch = "x86_64")
)))]
compile_error!("shardwatch runs on Linux, on macOS, and on Windows for x86-64");

mod common;
mod describe;
mod file_modes;
mod glimpse;
#[cfg(target_os = "linux")]
#[cfg_attr(feature = "macos-keeper", allow(dead_code, unused_imports))]
mod linux;
#[cfg(all(unix, any(target_os = "macos", feature = "macos-keeper", test)))]
#[cfg_attr(test, allow(dead_code, unused_imports))]
mod macos;
mod news;
#[cfg(unix)]
mod posix;
#[cfg(unix)]
mod processes;
mod roles;
mod scratch;
mod signal_names;
mod tree;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use common::{KILL_WAIT, Pid, ROLE};
pub use describe::is_alive;
pub(crate) use describe::{describe_living, describe_with_load};
pub(crate) use family::{Keepers, Signals, known_signal, pause_self, signal_of};
pub use family::{RequestPipe, ask_for_python_stacks, kill, shell_line, signal_and_wake};
pub use file_modes::set_mode;
pub use glimpse::{Glimpse, Origin};
pub use inspect::{OomKills, catches_signal, with_descendants};
#[cfg(target_os = "linux")]
use processes::linux as inspect;
#[cfg(target_os = "macos")]
use processes::macos as inspect;
pub use roles::{Role, own_program, play_role};
pub use signal_names::{parse_signal, read_shell_status, termination_of_child};
pub use tree::Tree;
#[cfg(unix)]
use unix as family;
#[cfg(windows)]
use windows::{self as family, inspect};

pub fn host_name() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}

/// Whether a process could not be started only because the system has no room for it just now.
pub fn is_lack_of_room(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(family::means_no_room)
}
