//! Why a planned unit has nothing to run.

use camino::Utf8Path;

use super::ids::UnitId;
use crate::paths::files;

#[derive(Debug)]
pub enum Absence {
    /// The user's own settings leave it out.
    LeftOut(String),
    /// It should have run, and so is `not-run`.
    Missing(String),
}

impl Absence {
    /// Checks that the unit's file is still there.
    pub(crate) fn of_file(root: &Utf8Path, unit: &UnitId) -> Option<Self> {
        let path = files::on_disk(root, unit.path().as_str());
        let error = path.metadata().err()?;
        Some(Self::Missing(match error.kind() {
            std::io::ErrorKind::NotFound if path.is_symlink() => "it is a link to nothing".into(),
            std::io::ErrorKind::NotFound => "its file has gone since the lane was planned".into(),
            _ => format!("its file cannot be reached: {error}"),
        }))
    }
}
