//! Everything that depends on the operating system. Each system's folder offers these same items.

#[cfg(not(target_os = "linux"))]
compile_error!("shardwatch runs on Linux only");

mod linux;

pub(crate) use linux::{
    Keepers, SignalRequest, Signals, describe_living, describe_with_load, pause_self,
};
pub use linux::{
    OomKills, Role, Tree, catches_signal, host_name, is_alive, is_lack_of_room, kill, named_pipe,
    own_program, parse_signal, play_role, shell_line, signal_and_wake, with_descendants,
};
