//! Tells which test files one process cannot both import.
//!
//! By default pytest imports a file by its own name, or by its package's, and Python keeps one
//! module for each name.

use std::collections::{BTreeSet, HashMap};

use camino::{Utf8Path, Utf8PathBuf};

use crate::model::UnitId;

/// By name: the file or the package that a process has imported under it.
#[derive(Default)]
pub(crate) struct ModuleNames(HashMap<String, Utf8PathBuf>);

impl ModuleNames {
    pub(crate) fn add(&mut self, file: &Utf8Path) {
        if let Some((name, top)) = top_module(file) {
            self.0.entry(name.into()).or_insert(top.into());
        }
    }

    pub(crate) fn clashes_with(&self, file: &Utf8Path) -> bool {
        top_module(file)
            .is_some_and(|(name, top)| self.0.get(name).is_some_and(|known| known != top))
    }
}

/// Those of `units` whose name an earlier one has taken.
pub(crate) fn namesakes(root: &Utf8Path, units: &[UnitId]) -> BTreeSet<UnitId> {
    let mut names = ModuleNames::default();
    let mut namesakes = BTreeSet::new();
    for unit in units {
        let file = root.join(unit.path());
        if names.clashes_with(&file) {
            namesakes.insert(unit.clone());
        }
        names.add(&file);
    }
    namesakes
}

/// The outermost package around the file, or else the file itself, and its name.
fn top_module(file: &Utf8Path) -> Option<(&str, &Utf8Path)> {
    let is_package = |folder: &&Utf8Path| folder.join("__init__.py").is_file();
    match file.ancestors().skip(1).take_while(is_package).last() {
        Some(package) => Some((package.file_name()?, package)),
        None => Some((file.file_name()?.strip_suffix(".py")?, file)),
    }
}
