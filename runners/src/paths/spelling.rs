//! Gives a file one name where the file system takes several.

use std::borrow::Cow;
use std::env::consts::EXE_SUFFIX;

use camino::Utf8Path;

/// Whether the system's usual file system takes `Tests` and `tests` for one name.
const IGNORES_CASE: bool = cfg!(any(windows, target_os = "macos"));

/// `path`, with each part that exists in the case that it has on disk. Its parts are separated by
/// `/`, and it starts from `root`.
pub fn as_on_disk(root: &Utf8Path, path: String) -> String {
    if !IGNORES_CASE {
        return path;
    }
    let mut spelt = String::new();
    for part in path.split_inclusive('/') {
        let name = part.trim_end_matches('/');
        let stored = stored_name(&root.join(&spelt), name);
        spelt += stored.as_deref().unwrap_or(name);
        spelt += &part[name.len()..];
    }
    spelt
}

/// The name that `folder` has for what is typed as `name`, if the two differ in no more than case.
fn stored_name(folder: &Utf8Path, name: &str) -> Option<String> {
    let suffix = program_suffix(folder, name);
    let path = folder.join(format!("{name}{suffix}"));
    if path.is_symlink() {
        return None;
    }
    let real = path.canonicalize_utf8().ok()?;
    let stored = if suffix.is_empty() {
        real.file_name()?
    } else {
        real.file_stem()?
    };
    (stored.to_lowercase() == name.to_lowercase()).then(|| stored.to_owned())
}

/// A pattern or a path in the form in which the two are compared. On Windows patterns ignore case,
/// as pytest's and the shells' do there.
pub(crate) fn for_matching(text: &str) -> Cow<'_, str> {
    if cfg!(windows) {
        text.to_lowercase().into()
    } else {
        text.into()
    }
}

/// What the file of the unit called `name` has after that name: `.exe`, or nothing.
pub(crate) fn program_suffix(root: &Utf8Path, name: &str) -> &'static str {
    let has_suffix = || root.join(format!("{name}{EXE_SUFFIX}")).is_file();
    if cfg!(windows) && !root.join(name).is_file() && has_suffix() {
        EXE_SUFFIX
    } else {
        ""
    }
}

/// `name` without its `.exe` or `.EXE`, if it has one and this is Windows.
pub fn bare_program(name: &str) -> Option<&str> {
    let (bare, end) = name.split_at_checked(name.len().checked_sub(EXE_SUFFIX.len())?)?;
    (cfg!(windows) && end.eq_ignore_ascii_case(EXE_SUFFIX)).then_some(bare)
}
