//! Starts this program again for a job such as keeping a tree, and recognises such a start.

use camino::Utf8Path;

use super::{ROLE, family};
use crate::process::spec::Spec;

/// Why this process was started, if it was not by a user.
pub enum Role {
    /// It was a keeper or a helper, and is to exit with this status.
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
    Spec::new([family::own_path().to_string_lossy()], folder)
        .args(arguments)
        .env(ROLE, task)
}

/// If this process was started as a keeper or a helper, does that job.
pub fn play_role() -> Option<Role> {
    let role = std::env::var(ROLE).ok()?;
    Some(match family::play(&role) {
        Some(ending) => Role::Played(i32::from(ending.is_err())),
        None => Role::Task(role),
    })
}
