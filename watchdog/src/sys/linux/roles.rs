//! Starts this program again for a job such as keeping a tree, and recognises such a start.

use camino::Utf8Path;

use super::control::{OWN_PROGRAM, ROLE};
use super::{keeper, trace};
use crate::spec::Spec;

/// Why this process was started, if it was not by a user.
pub enum Role {
    /// It was a keeper or its helper, and is to exit with this status.
    Played(i32),
    /// The caller is to do the task that was given to `own_program`.
    Task(String),
}

/// This program again, to do `task`. It gets the arguments that led to us, since inside a user's
/// xtask only those are sure to lead back here.
pub fn own_program(task: &str, folder: &Utf8Path) -> Spec {
    let arguments = std::env::args_os()
        .skip(1)
        .map(|argument| argument.to_string_lossy().into_owned());
    Spec::new([OWN_PROGRAM], folder)
        .args(arguments)
        .env(ROLE, task)
}

/// If this process was started as a keeper or its helper, does that job.
pub fn play_role() -> Option<Role> {
    let role = std::env::var(ROLE).ok()?;
    Some(match role.strip_prefix(keeper::ROLE_PREFIX) {
        Some(scratch) => Role::Played(i32::from(keeper::serve(scratch.as_ref()).is_err())),
        None if role == trace::HELPER_ROLE => {
            Role::Played(i32::from(trace::serve_as_helper().is_err()))
        }
        None => Role::Task(role),
    })
}
