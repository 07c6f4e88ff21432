//! What a bisection starts from: its files, and perhaps an earlier run's journal.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use shardwatch_reports::record::Record;
use shardwatch_reports::{earlier, journal};
use shardwatch_runners::{files, usual_test_files};
use shardwatch_watchdog::Host;

use super::options::Options;
use super::timeline::{Timeline, is_ending};
use super::trials::Occurrence;
use crate::config::Lane;
use crate::{discovery, selection};

/// The candidates, relative to the lane's folder. A command's files need not be the lane's.
pub(super) fn candidates(host: &Host, lane: &Lane, options: &Options) -> Result<Vec<String>> {
    if !options.command.is_empty() && !options.files.is_empty() {
        return files_for_command(host, lane, options);
    }
    let (mut units, _) = discovery::units(host, lane)?;
    if !options.files.is_empty() {
        ensure!(
            !lane.has_files() || options.files.iter().all(|file| !file.contains("::")),
            "bisect takes files, and narrows to tests by itself"
        );
        let picks = selection::typed(lane, &units, &options.folder, &options.files)?;
        units = picks.into_iter().map(|pick| pick.unit).collect();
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
        let mut inside = Vec::new();
        if path.is_dir() {
            let root = lane.root().to_owned();
            let folder = name.clone();
            let search = move || files::search(&root, &folder);
            inside = host
                .interruptible(files::FINDING, lane.deadline(host), search)?
                .files;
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

/// An earlier run's first hang or crash.
#[derive(Default)]
pub(super) struct Recorded {
    pub occurrence: Option<Occurrence>,
    /// What that run passed on to the framework.
    pub arguments: Vec<String>,
    /// The run that it is from, if that is not the latest in its report folder.
    pub earlier_run: Option<PathBuf>,
}

/// The first hang or crash among `files` in the report folder. A run of a few tests, such as the
/// printed `again:` line gives, stands back for the run before it if it has none. So does a run in
/// which no test started.
pub(super) fn recorded(folder: &Path, lane: &Lane, files: &[String]) -> Result<Recorded> {
    let mut run = folder.to_owned();
    let mut recorded = first_ending(&run, lane, files)?;
    for before in earlier::runs(folder) {
        let stands_back = earlier::start_if_it_has_results(&run).is_none_or(|start| start.partial);
        let is_same_lane =
            journal::Reader::open(&before).is_ok_and(|reader| reader.split().0.lane == lane.name);
        if recorded.occurrence.is_some() || !stands_back || !is_same_lane {
            break;
        }
        recorded = Recorded {
            earlier_run: Some(before.clone()),
            ..first_ending(&before, lane, files)?
        };
        run = before;
    }
    Ok(recorded)
}

fn first_ending(folder: &Path, lane: &Lane, files: &[String]) -> Result<Recorded> {
    let files: HashSet<_> = files.iter().collect();
    let mut timeline = Timeline::default();
    let mut arguments = Vec::new();
    let mut unfinished = None;
    let mut missing = None;
    let still_running = |timeline: &Timeline| {
        let ending = timeline
            .longest_running()
            .filter(|ending| files.contains(&ending.unit))?;
        Some(Occurrence {
            timeline: timeline.up_to(&ending),
            ending,
            brief: String::new(),
        })
    };
    for record in journal::Reader::open(folder)? {
        let record = record?;
        match &record {
            Record::Start(start) => {
                ensure!(
                    start.lane == lane.name,
                    "{} holds a run of lane {}, not {}",
                    folder.display(),
                    start.lane,
                    lane.name
                );
                unfinished = unfinished.or_else(|| still_running(&timeline));
                arguments = start.arguments.clone();
            }
            Record::Finished(ending) if is_ending(ending) && files.contains(&ending.unit) => {
                let brief = ending
                    .detail
                    .split("\n\n")
                    .next()
                    .unwrap_or_default()
                    .lines()
                    .take(30)
                    .collect::<Vec<_>>()
                    .join("\n");
                let occurrence = Some(Occurrence {
                    ending: ending.clone(),
                    brief,
                    timeline: timeline.up_to(ending),
                });
                return Ok(Recorded {
                    occurrence,
                    arguments,
                    earlier_run: None,
                });
            }
            Record::Finished(ending) if is_ending(ending) => missing = Some(ending.unit.clone()),
            _ => {}
        }
        timeline.apply(&record);
    }
    ensure!(
        missing.is_none(),
        "the trouble in {} is in {}, which is not among the files here",
        folder.display(),
        missing.unwrap_or_default()
    );
    Ok(Recorded {
        occurrence: unfinished.or_else(|| still_running(&timeline)),
        arguments,
        earlier_run: None,
    })
}
