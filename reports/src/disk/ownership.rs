//! Tells our files from those of the same name that another tool has left in a report folder.
//!
//! Each is known by how it begins, since a folder may come from an artifact store or a cache with
//! only some of a run's files.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};

use super::{journal, other_shards};
use crate::render::{junit, page, results, timings};

const HEAD_BYTES: u64 = 512;

/// Fails if the report folder has a file that a run would replace, and that no run has written.
pub fn check_reports(folder: &Path) -> Result<()> {
    let names = [
        journal::FILE,
        junit::FILE,
        other_shards::FILE,
        page::FILE,
        journal::RERUN_OF_FILE,
        results::FILE,
        timings::FILE,
    ];
    names.iter().try_for_each(|name| check(&folder.join(name)))
}

/// Fails if `path` is a file that we would not have written under that name.
pub fn check(path: &Path) -> Result<()> {
    ensure!(
        !path.is_file() || is_ours(path),
        "{} is another tool's file, and would be replaced; move it, or choose a different --out",
        path.display()
    );
    Ok(())
}

fn is_ours(path: &Path) -> bool {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut bytes));
    let mut head = String::from_utf8_lossy(&bytes).into_owned();
    // A machine that goes down can leave a file of zeros.
    head.retain(|c| !c.is_whitespace() && !matches!(c, '\0' | '\u{feff}'));
    // A file that was cut short may hold only a part of its beginning.
    let begins = |start: &str| head.starts_with(start) || start.starts_with(&head);
    let has_format_then = |keys: &[&str]| {
        let after = head.trim_start_matches("{\"format\":");
        let next = after.trim_start_matches(|c: char| c.is_ascii_digit());
        let is_next = |key: &&str| next.starts_with(&format!(",\"{key}\":"));
        "{\"format\":".starts_with(&head) || (next != after && keys.iter().any(is_next))
    };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    read.is_ok()
        && match &*name {
            journal::FILE | journal::RERUN_OF_FILE => begins("{\"event\":\"start\""),
            junit::FILE => {
                let root = "<?xmlversion=\"1.0\"encoding=\"utf-8\"?><testsuites>";
                begins(&format!("{root}<testsuiteid=\"0\"name="))
                    || begins(&format!("{root}</testsuites>"))
            }
            page::FILE => head.is_empty() || head.contains("content=\"lightdark\"><title>Lane"),
            "history.html" => {
                head.is_empty() || head.contains("content=\"lightdark\"><title>History")
            }
            "history.json" => has_format_then(&["runs"]),
            timings::FILE => has_format_then(&["seconds"]) || timings::load(path).is_ok(),
            _ if name.ends_with(".log") => begins("==="),
            _ => has_format_then(&["lane", "fingerprint", "verdict"]),
        }
}
