//! Keeps the latest run's dumps of devices under `dumps/`, within a limit.

use std::fs;
use std::path::{Path, PathBuf};

use crate::stored::record::{Note, NoteKind};
use crate::text;

const FOLDER: &str = "dumps";
/// Tells our files from others in that folder.
const PREFIX: &str = "shardwatch-";
const MOST_GIB: u64 = 1;

/// They stay among the temporary files until the run ends. Some suites fail a test during which a
/// new name appears in the checkout.
#[derive(Default)]
pub struct Dumps {
    /// Each with its test's id.
    waiting: Vec<(String, PathBuf)>,
    bytes: u64,
    notes: Vec<Note>,
}

impl Dumps {
    pub fn add(&mut self, test: &str, file: PathBuf) {
        let size = fs::metadata(&file).map_or(0, |file| file.len());
        if self.bytes + size <= MOST_GIB << 30 {
            self.bytes += size;
            return self.waiting.push((test.into(), file));
        }
        let _ = fs::remove_file(file);
        let text = format!("a dump of {test} is not kept, since a run keeps only {MOST_GIB} GiB");
        self.notes.push(Note::new(NoteKind::Dump, text));
    }

    /// Puts them in the report `folder`. The notes say where each is.
    pub fn keep(mut self, folder: &Path) -> Vec<Note> {
        for (number, (test, file)) in self.waiting.into_iter().enumerate() {
            let extension = file.extension().unwrap_or_default().to_string_lossy();
            let hash = text::short_hash(&test);
            let name = format!("{FOLDER}/{PREFIX}{}-{hash:.8}.{extension}", number + 1);
            let made = fs::create_dir_all(folder.join(FOLDER));
            let text = match made.and_then(|()| fs::copy(file, folder.join(&name))) {
                Ok(_) => format!("the dump of {test} is {name} among the reports"),
                Err(error) => format!("the dump of {test} could not be kept: {error}"),
            };
            self.notes.push(Note::new(NoteKind::Dump, text));
        }
        self.notes
    }
}

/// Removes those of the run before.
pub(super) fn remove_earlier(folder: &Path) {
    let entries = fs::read_dir(folder.join(FOLDER)).into_iter().flatten();
    for entry in entries.flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX) {
            let _ = fs::remove_file(entry.path());
        }
    }
    let _ = fs::remove_dir(folder.join(FOLDER));
}
