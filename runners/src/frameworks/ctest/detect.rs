//! Finds the build folder of a CMake project that has no configuration.

use anyhow::{Result, bail};
use camino::{Utf8Path, Utf8PathBuf};
use walkdir::{DirEntry, WalkDir};

pub(super) const TEST_FILE: &str = "CTestTestfile.cmake";
/// Presets commonly build in `out/build/NAME`.
const DEEPEST: usize = 3;

/// `folder` itself if it is a build folder, or else those in it if it is a project's source.
pub(super) fn build_folders(folder: &Utf8Path) -> Vec<Utf8PathBuf> {
    if folder.join(TEST_FILE).is_file() {
        return vec![".".into()];
    }
    let mut found = Vec::new();
    if !folder.join("CMakeLists.txt").is_file() {
        return found;
    }
    let is_open = |entry: &DirEntry| {
        entry.file_type().is_dir() && (entry.depth() == 0 || entry.file_name() != ".git")
    };
    let mut walk = WalkDir::new(folder)
        .max_depth(DEEPEST)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_open);
    while let Some(entry) = walk.next() {
        if let Ok(entry) = entry
            && entry.path().join(TEST_FILE).is_file()
        {
            let path = entry
                .path()
                .strip_prefix(folder)
                .ok()
                .and_then(Utf8Path::from_path);
            found.extend(path.map(Utf8Path::to_owned));
            walk.skip_current_dir();
        }
    }
    found
}

pub(super) fn command(root: &Utf8Path) -> Result<Vec<String>> {
    match &build_folders(root)[..] {
        [folder] => Ok(vec![
            "ctest".into(),
            "--test-dir".into(),
            folder.to_string(),
        ]),
        several => {
            let names: Vec<_> = several.iter().map(|folder| folder.as_str()).collect();
            bail!(
                "{root} has several build folders ({}); choose one with `shardwatch init -- ctest --test-dir FOLDER`",
                names.join(", ")
            )
        }
    }
}
