//! The words by which a user starts this program, for the lines that we print for pasting.

use std::ffi::OsStr;
use std::path::Path;

/// `name` is the command line's first item.
pub(crate) fn words(name: &OsStr) -> Vec<String> {
    let text = name.to_string_lossy();
    let text = if is_run_as_xtask(Path::new(name)) {
        "cargo xtask"
    } else {
        &text
    };
    match text.starts_with("cargo ") {
        true => text.split(' ').map(str::to_owned).collect(),
        false => vec![text.to_owned()],
    }
}

/// `cargo run` starts a program by its path, and tells it of its package.
fn is_run_as_xtask(program: &Path) -> bool {
    let package = std::env::var_os("CARGO_PKG_NAME").unwrap_or_default();
    let folder = std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default();
    let is_xtask = package == "xtask" || Path::new(&folder).ends_with("xtask");
    is_xtask && program.file_stem() == Some(&package) && program.components().count() > 1
}
