//! Reads what a process is doing. Both systems' files have the same functions.

#[cfg(target_os = "macos")]
mod descriptors;
#[cfg(target_os = "linux")]
#[cfg_attr(feature = "macos-keeper", allow(dead_code))]
pub(super) mod linux;
#[cfg(target_os = "macos")]
pub(super) mod macos;
#[cfg(target_os = "linux")]
mod oom_kills;
