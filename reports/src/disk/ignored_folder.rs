//! Creates report folders so that git ignores them.

use std::path::Path;
use std::{fs, io};

/// A folder that is there already is left as it is.
pub(crate) fn create(path: &Path) -> io::Result<()> {
    if !path.is_dir() {
        fs::create_dir_all(path)?;
        fs::write(path.join(".gitignore"), "*\n")?;
    }
    Ok(())
}
