//! The files among which a bisection looks.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use shardwatch_runners::{UnitId, files, usual_test_files};
use shardwatch_watchdog::Host;

use super::options::Options;
use super::recorded;
use crate::lane::config::Lane;
use crate::lane::selection::Pick;
use crate::lane::{discovery, selection};

/// With `--from`, a test among the typed words, or a unit that is typed alone, says what to look
/// for. Returns that unit and its test, and the options without them.
pub(super) fn take_target(lane: &Lane, options: &Options) -> Result<(Option<Target>, Options)> {
    let mut rest = options.clone();
    if options.from.is_none() {
        return Ok((None, rest));
    }
    let is_test = |word: &mut String| lane.has_named_tests() && word.contains("::");
    let mut typed: Vec<_> = rest.files.extract_if(.., is_test).collect();
    ensure!(typed.len() <= 1, "bisect looks for one test at a time");
    let is_one_unit = matches!(&rest.files[..], [word] if !lane.has_files() || !options.folder.join(word).is_dir());
    if typed.is_empty() && is_one_unit && options.command.is_empty() {
        typed.append(&mut rest.files);
    }
    let Some(word) = typed.pop() else {
        return Ok((None, rest));
    };
    let (path, test) = selection::split(lane, &options.folder, &word);
    if !rest.files.is_empty() {
        rest.files.push(path.into());
    }
    let target = Target {
        unit: selection::unit_of(lane, &options.folder, path),
        test: test.map(str::to_owned),
    };
    Ok((Some(target), rest))
}

pub(super) struct Target {
    pub unit: String,
    pub test: Option<String>,
}

/// The candidates, relative to the lane's folder. A command's files need not be the lane's.
pub(super) fn candidates(host: &Host, lane: &Lane, options: &Options) -> Result<Vec<String>> {
    if !options.command.is_empty() && !options.files.is_empty() {
        return files_for_command(host, lane, options);
    }
    let mut units = match options.from.clone().filter(|_| lane.is_followed_line()) {
        Some(folder) => {
            let read = move || Ok(recorded::units_of_line(&folder));
            host.interruptible("reading the journal", lane.deadline(host), read)?
        }
        None => discovery::units(host, lane)?.0,
    };
    if !options.files.is_empty() {
        ensure!(
            !lane.has_files() || options.files.iter().all(|file| !file.contains("::")),
            "bisect takes files, and narrows to tests by itself; to name one test, add --from DIR or --good REV"
        );
        let picks = selection::typed(lane, &units, &options.folder, &options.files)?;
        // Of a followed line, a folder is picked as such.
        let inside = |pick: &Pick| {
            let is_inside =
                |unit: &&UnitId| &*pick.unit == "." || unit.path().starts_with(&*pick.unit);
            match lane.is_followed_line() {
                true => units.iter().filter(is_inside).cloned().collect(),
                false => vec![pick.unit.clone()],
            }
        };
        units = picks.iter().flat_map(inside).collect();
    }
    Ok(units.into_iter().map(String::from).collect())
}

/// The files that were typed, with each folder replaced by the test files in it.
fn files_for_command(host: &Host, lane: &Lane, options: &Options) -> Result<Vec<String>> {
    let mut candidates = Vec::new();
    for typed in &options.files {
        let path = options.folder.join(typed);
        ensure!(path.exists(), "there is no file `{typed}`");
        let name = files::relative(lane.root(), path.as_str());
        let name = files::without_program_suffix(lane.root(), name);
        let mut inside = Vec::new();
        if path.is_dir() {
            let root = lane.root().to_owned();
            let folder = name.clone();
            let search = move || files::search(&root, &folder);
            inside = lane.inquiry(host).search(search)?.files;
        }
        files::sort(&mut inside);
        let test_files = usual_test_files(&inside);
        if !test_files.is_empty() {
            candidates.extend(test_files);
        } else if inside.is_empty() || options.files.len() > 1 {
            // Among several, a folder with no test files is taken for one test.
            candidates.push(name);
        } else {
            candidates.extend(inside);
        }
    }
    let mut seen = HashSet::new();
    candidates.retain(|file| seen.insert(file.clone()));
    Ok(candidates)
}
