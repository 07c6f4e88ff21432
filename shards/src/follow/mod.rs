//! The policy for a line that is run as typed. The line's own harnesses schedule its tests.
//!
//! Like `Schedule`, it has no clock, no processes and no files, so `simulator` can drive it.
//! `policy` talks to the supervisor, and takes `steps` that change the `state`.

mod policy;
mod settings;
#[cfg(test)]
mod simulator;
mod state;
mod steps;

pub(crate) use self::policy::Follow;
pub(crate) use self::settings::{Cut, Narrowing, Settings, WHOLE_LINE};
