//! Who may use a file.

use std::io;

use camino::Utf8Path;

/// Sets the permission bits of a file or a folder.
#[cfg(unix)]
pub fn set_mode(path: &Utf8Path, mode: u32) -> io::Result<()> {
    std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode))
}

/// Windows has no such bits: a file inherits the rights of its folder.
#[cfg(windows)]
pub fn set_mode(_path: &Utf8Path, _mode: u32) -> io::Result<()> {
    Ok(())
}
