//! Remembers what a green verdict still needs once every test has a result: a probe of each device
//! that gave skips, and a clean exit for each test.

mod exits;
mod skips;

pub(super) use self::exits::{Exits, MOST_EXIT_CHECKS, Unattributed, UnverifiedExit};
pub(super) use self::skips::{Skip, Skips};
