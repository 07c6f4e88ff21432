//! Says which file under `logs/` has a unit's log. Any system can tell this of any system's run.

use std::path::PathBuf;

use crate::stored::record::Start;
use crate::text::short_hash;

pub(crate) const FOLDER: &str = "logs";

/// Characters that artifact stores refuse in a name.
const REFUSED: [char; 9] = ['"', ':', '<', '>', '|', '*', '?', '\r', '\n'];
/// Windows keeps these names for devices, whatever their case and extension.
const DEVICES: [&str; 6] = ["aux", "con", "conin$", "conout$", "nul", "prn"];
/// The same holds for these with a digit after them.
const NUMBERED_DEVICES: [&str; 2] = ["com", "lpt"];
/// The most that file systems allow in a name, less room for `.log`.
const LONGEST_PART: usize = 250;
/// Stands for `..` and `/`.
const OUTSIDE: &str = "__";
const HASH_DIGITS: usize = 16;

/// A unit's log within a report folder: the unit's own path under `logs/`.
pub(crate) fn name(unit: &str) -> PathBuf {
    name_on(cfg!(windows), unit)
}

/// Where the run that `start` opens put a unit's log. Runs with no identity added no hash to a
/// name.
pub(crate) fn stored_name(start: &Start, unit: &str) -> PathBuf {
    match &start.identity {
        Some(identity) => name_on(identity.is_windows, unit),
        None => name_with(unit, |part, _| acceptable(part, LONGEST_PART)),
    }
}

fn name_on(is_windows: bool, unit: &str) -> PathBuf {
    name_with(unit, |part, is_folder| {
        // A folder `x.log` would stand where the log of the unit `x` does.
        let could_clash =
            (is_folder && part.ends_with(".log")) || part == OUTSIDE || ends_in_a_hash(part);
        if is_windows && !suits_windows(part) {
            let plain = part.replace(|c: char| !c.is_alphanumeric(), "_");
            with_hash(&plain, part)
        } else if could_clash || part.contains(REFUSED) || part.len() > LONGEST_PART {
            with_hash(part, part)
        } else {
            part.to_owned()
        }
    })
}

/// `rename` is given each part of the unit's path, and whether that part is a folder.
fn name_with(unit: &str, rename: impl Fn(&str, bool) -> String) -> PathBuf {
    let mut path = PathBuf::from(FOLDER);
    if unit.starts_with('/') || unit.starts_with("./") || unit == "." {
        path.push(OUTSIDE);
    }
    let is_a_step = |part: &&str| !matches!(*part, "" | ".");
    let mut parts = unit.split('/').filter(is_a_step).peekable();
    while let Some(part) = parts.next() {
        match part {
            ".." => path.push(OUTSIDE),
            _ => path.push(rename(part, parts.peek().is_some())),
        }
    }
    path.add_extension("log");
    path
}

fn suits_windows(part: &str) -> bool {
    let stem = part.split('.').next().unwrap_or(part);
    let stem = stem.trim_end().to_lowercase();
    let is_numbered_device = stem
        .strip_suffix(char::is_numeric)
        .is_some_and(|kind| NUMBERED_DEVICES.contains(&kind));
    let is_device = is_numbered_device || DEVICES.contains(&stem.as_str());
    let has_refused_character = part.contains(|c: char| c == '\\' || c.is_ascii_control());
    !is_device && !has_refused_character && !part.ends_with(['.', ' '])
}

/// `shown`, made acceptable, and then the hash of `original`.
fn with_hash(shown: &str, original: &str) -> String {
    let start = acceptable(shown, LONGEST_PART - HASH_DIGITS - 1);
    format!("{start}~{}", short_hash(original))
}

fn acceptable(part: &str, longest: usize) -> String {
    part[..part.floor_char_boundary(longest)].replace(REFUSED, "_")
}

fn ends_in_a_hash(part: &str) -> bool {
    part.rsplit_once('~')
        .is_some_and(|(_, end)| end.len() == HASH_DIGITS)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn no_log_stands_in_the_place_of_another_or_of_its_folder() {
        let long = "x".repeat(LONGEST_PART);
        let renamed = name("a:0")
            .file_stem()
            .unwrap()
            .to_str()
            .unwrap()
            .to_owned();
        let units = [
            "a:0",
            "a_0",
            "a*0",
            &renamed,
            "x",
            "x.log",
            "x.log/y",
            "../t",
            "__/t",
            &long,
            &format!("{long}y"),
        ];
        for unit in units {
            let clashing: Vec<_> = units
                .iter()
                .filter(|other| name(other).starts_with(name(unit)))
                .collect();
            assert_eq!(clashing, [&unit]);
            assert!(name(unit).iter().all(|part| part.len() <= 255), "{unit}");
        }
        assert_eq!(
            name("tests/test_a.py"),
            Path::new("logs/tests/test_a.py.log")
        );
    }

    #[test]
    fn only_windows_has_its_own_refused_names_changed() {
        for unit in ["aux", "NUL.x", "com1", "a/con /b", "a./b", "a\tb", r"a\b"] {
            let renamed = name_on(true, unit);
            assert!(renamed.to_str().unwrap().contains('~'), "{unit}");
            let mut parts = renamed.iter().map(|part| part.to_str().unwrap());
            assert!(parts.all(suits_windows), "{unit}");
            assert_eq!(name_on(false, unit), Path::new(&format!("logs/{unit}.log")));
        }
        for unit in ["auxiliary", "com", "com10", "tests/Test_a.py", "c:d"] {
            assert_eq!(name_on(true, unit), name_on(false, unit));
        }
    }
}
