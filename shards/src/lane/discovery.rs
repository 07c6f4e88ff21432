//! Finds a lane's units.

use std::collections::BTreeSet;
use std::path::MAIN_SEPARATOR;

use anyhow::{Context, Result, bail, ensure};
use shardwatch_reports::record::{Note, NoteKind};
use shardwatch_reports::text;
use shardwatch_runners::files::{self, Exclusions, WILDCARDS};
use shardwatch_runners::{Suite, UnitId};
use shardwatch_watchdog::Host;

use super::config::Lane;

/// The lane's units, and notes on what was passed over. A followed line has none beforehand.
pub(crate) fn units(host: &Host, lane: &Lane) -> Result<(Vec<UnitId>, Vec<Note>)> {
    if lane.is_followed_line() {
        return Ok(Default::default());
    }
    if let Some(unit) = lane
        .suite
        .line
        .as_ref()
        .and_then(|line| line.single_unit.clone())
    {
        let limit = text::seconds(lane.timeouts.test.after.as_secs_f64());
        let text = format!(
            "no runner knows the line, so it is one test, and a hang after {limit} with no output; see --test-timeout"
        );
        return Ok((vec![unit], vec![Note::new(NoteKind::Option, text)]));
    }
    let inquiry = lane.inquiry(host);
    let suite = lane.suite.clone();
    let search = move || candidates(&suite).with_context(|| suite.origin.clone());
    let (files, mut notes) = if lane.framework.has_files() {
        inquiry.search(search)?
    } else {
        Default::default()
    };
    let units = lane.framework.units(&inquiry, files, &mut notes)?;
    Ok((units, notes))
}

/// The suite's files or seeds, in an order that is the same on every machine.
fn candidates(suite: &Suite) -> Result<(Vec<UnitId>, Vec<Note>)> {
    let exclusions = Exclusions::new(&suite.root, &suite.exclude)?;
    let mut notes = Vec::new();
    let mut units: Vec<_> = match &suite.seeds {
        Some(seeds) => seeds.clone().map(UnitId::of_seed).collect(),
        None => included(suite, &exclusions, &mut notes)?
            .into_iter()
            .map(UnitId::from)
            .collect(),
    };
    units.retain(|unit| !exclusions.covers(unit));
    ensure!(!units.is_empty(), "`exclude` leaves nothing to run");
    if let Some(line) = &suite.line {
        units.sort_by_cached_key(|unit| line.place_of(unit));
    }
    Ok((units, notes))
}

/// The files that the suite's `include` matches.
fn included(suite: &Suite, exclusions: &Exclusions, notes: &mut Vec<Note>) -> Result<Vec<String>> {
    let root = &suite.root;
    let is_wanted = |folder: &str| !exclusions.covers(&format!("{folder}/*"));
    let mut matched = BTreeSet::new();
    for pattern in &suite.include {
        let found = files::search(root, pattern)?;
        if let Some((folder, why)) = found
            .unreadable
            .iter()
            .find(|(folder, _)| is_wanted(folder))
        {
            bail!(
                "cannot look for test files in {folder}: {why}; make it readable, or add it to `exclude`"
            );
        }
        for link in found.dead_links.iter().filter(|link| is_wanted(link)) {
            let text = format!("{link} is a link to nothing, so no test file was found behind it");
            notes.push(Note::new(NoteKind::Link, text));
        }
        if found.files.is_empty() {
            let complaint = format!("include `{pattern}` matches no file in {root}");
            // Within double quotes, TOML reads the `\t` of `tests\test_a.py` as a tab.
            let is_mistaken = |c: char| c.is_control() || (c == '\\' && c != MAIN_SEPARATOR);
            ensure!(
                !pattern.contains(is_mistaken),
                "{complaint}; separate folders with /"
            );
            // With a misspelt folder, a part of the suite would silently never run.
            let starts_in_a_folder = root.join(files::base_folder(root, pattern)).is_dir();
            ensure!(pattern.contains(WILDCARDS) && starts_in_a_folder, complaint);
            notes.push(Note::new(NoteKind::Unused, complaint));
        }
        matched.extend(found.files);
    }
    if matched.is_empty() {
        let complaints: Vec<_> = notes.iter().map(|note| note.text.as_str()).collect();
        bail!("{}", complaints.join("; "));
    }
    let mut matched = Vec::from_iter(matched);
    files::sort(&mut matched);
    Ok(matched)
}
