//! Finds a lane's units.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use path_clean::PathClean;
use shardwatch_reports::record::Note;
use walkdir::WalkDir;

use crate::config::{Lane, Seeds};
use crate::{Host, runners};

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

/// What is being done until a lane's units are known, for a message about an interruption.
pub(crate) const FINDING: &str = "finding the tests";
/// Folders that link to one another can hold more paths than memory does.
const MAX_FILES: usize = 2_000_000;

/// The lane's units, and notes on what was passed over.
pub(crate) fn units(host: &Host, lane: &Lane) -> Result<(Vec<String>, Vec<Note>)> {
    let copy = lane.clone();
    let (files, mut notes) =
        host.interruptible(FINDING, lane.lane_timeout, move || candidates(&copy))?;
    let units = runners::units_among(host, lane, files, &mut notes);
    Ok((
        host.block_on_interruptible(FINDING, lane.lane_timeout, units)?,
        notes,
    ))
}

/// The lane's files or seeds, in an order that is the same on every machine.
fn candidates(lane: &Lane) -> Result<(Vec<String>, Vec<Note>)> {
    let context = || format!("{}: lane {}", lane.origin, lane.name);
    let exclusions = Exclusions::new(&lane.root, &lane.exclude).with_context(context)?;
    let (mut units, notes) = match &lane.seeds {
        Some(Seeds(range)) => (
            range.clone().map(|seed| format!("seed={seed}")).collect(),
            Vec::new(),
        ),
        None => included(lane, &exclusions).with_context(context)?,
    };
    units.retain(|unit| !exclusions.covers(unit));
    ensure!(
        !units.is_empty(),
        "{}: `exclude` leaves nothing to run",
        context()
    );
    Ok((units, notes))
}

fn included(lane: &Lane, exclusions: &Exclusions) -> Result<(Vec<String>, Vec<Note>)> {
    let mut files = BTreeSet::new();
    let mut notes = Vec::new();
    for pattern in &lane.include {
        let found = search(&lane.root, pattern)?;
        let is_wanted = |folder: &str| !exclusions.covers(&format!("{folder}/*"));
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
            notes.push(Note::new(
                "link",
                format!("{link} is a link to nothing, so no test file was found behind it"),
            ));
        }
        if found.files.is_empty() {
            let complaint = format!(
                "include `{pattern}` matches no file in {}",
                lane.root.display()
            );
            ensure!(
                !pattern.contains('\\'),
                "{complaint}; separate folders with /"
            );
            // With a misspelt folder, a part of the suite would silently never run.
            ensure!(
                pattern.contains(WILDCARDS)
                    && lane.root.join(base_folder(&lane.root, pattern)).is_dir(),
                complaint
            );
            notes.push(Note::new("unused", complaint));
        }
        files.extend(found.files);
    }
    if files.is_empty() {
        bail!(
            "{}",
            notes
                .iter()
                .map(|note| note.text.as_str())
                .collect::<Vec<_>>()
                .join("; ")
        );
    }
    let mut files = Vec::from_iter(files);
    sort(&mut files);
    Ok((files, notes))
}

/// Sorts by folder and then by name, as pytest walks them.
pub(crate) fn sort(files: &mut [String]) {
    files.sort_by(|a, b| Path::new(a).cmp(Path::new(b)));
}

/// What a search for one pattern found. Paths are relative to the lane's folder.
#[derive(Default)]
pub(crate) struct Found {
    /// A link to nothing is among them if its name matches, so that it is accounted for.
    pub files: Vec<String>,
    /// Other links to nothing, which may have led to folders of tests.
    pub dead_links: Vec<String>,
    /// What could not be looked into, and why.
    pub unreadable: Vec<(String, String)>,
}

/// Looks for the files that `pattern` matches. A folder stands for everything in it.
pub(crate) fn search(root: &Path, pattern: &str) -> Result<Found> {
    let mut pattern = relative(root, pattern);
    let mut found = Found::default();
    if root.join(&pattern).is_file() {
        found.files.push(pattern);
        return Ok(found);
    } else if root.join(&pattern).is_dir() {
        pattern = relative(root, &format!("{}/**", globset::escape(&pattern)));
    }
    let matcher = glob(&pattern)?.compile_matcher();
    let base = base_folder(root, &pattern);
    let start = root.join(&base);
    if !start.is_dir() {
        return Ok(found);
    }
    let depth = if pattern.contains("**") {
        usize::MAX
    } else {
        pattern.split('/').count() - Path::new(&base).iter().filter(|part| *part != ".").count()
    };
    let is_spelt_out = |path: &Path| {
        pattern
            .split('/')
            .any(|part| path.file_name().is_some_and(|name| name == part))
    };
    let is_wanted = |path: &Path, is_folder| {
        path == start || is_spelt_out(path) || !is_clutter(path, is_folder)
    };
    let walk = WalkDir::new(&start)
        .follow_links(true)
        .max_depth(depth)
        .into_iter();
    let from_root = |path: &Path| {
        Path::new(&base)
            .join(path.strip_prefix(&start).unwrap_or(path))
            .clean()
    };
    for entry in walk.filter_entry(|entry| is_wanted(entry.path(), entry.file_type().is_dir())) {
        match entry {
            Ok(entry) => {
                let path = from_root(entry.path());
                if entry.file_type().is_file() && matcher.is_match(&path) {
                    found.files.push(unit_name(&path)?);
                }
            }
            // What a link back to a folder above holds is found there.
            Err(error) if error.loop_ancestor().is_some() => {}
            Err(error) => {
                let place = error.path().unwrap_or(&start);
                let path = from_root(place);
                let shown = path.to_string_lossy().into_owned();
                let is_dead_link = place.is_symlink() && !place.exists();
                let may_hold_tests = error.depth() < depth;
                let cause = error.io_error();
                if !is_wanted(place, true) {
                    continue;
                } else if is_dead_link && matcher.is_match(&path) {
                    found.files.push(unit_name(&path)?);
                } else if is_dead_link && may_hold_tests {
                    found.dead_links.push(shown);
                } else if may_hold_tests
                    && cause.is_none_or(|cause| cause.kind() != ErrorKind::NotFound)
                {
                    found
                        .unreadable
                        .push((shown, cause.map_or(error.to_string(), ToString::to_string)));
                }
            }
        }
        let count = found.files.len() + found.dead_links.len() + found.unreadable.len();
        ensure!(
            count <= MAX_FILES,
            "`{pattern}` matches more than the limit of {MAX_FILES} files"
        );
    }
    Ok(found)
}

fn unit_name(path: &Path) -> Result<String> {
    let name = path.to_str().filter(|name| !name.contains(['\n', '\r']));
    Ok(name
        .with_context(|| format!("the name {path:?} is not one line of UTF-8; rename the file"))?
        .to_owned())
}

/// Whether the pattern is a file's own name.
pub(crate) fn names_a_file(root: &Path, pattern: &str) -> bool {
    root.join(relative(root, pattern)).is_file()
}

/// Hidden files, virtual environments and build output are entered only by a pattern that spells
/// their name.
fn is_clutter(path: &Path, is_folder: bool) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let marked = || {
        ["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"]
            .iter()
            .any(|mark| path.join(mark).exists())
    };
    name.starts_with('.')
        || is_folder
            && (matches!(&*name, "__pycache__" | "node_modules" | "ci-reports") || marked())
}

/// The deepest folder that holds everything `pattern` can match, relative to `root`.
pub(crate) fn base_folder(root: &Path, pattern: &str) -> String {
    let pattern = relative(root, pattern);
    if root.join(&pattern).is_dir() {
        return pattern;
    }
    let literal = &pattern[..pattern
        .find(WILDCARDS)
        .filter(|_| !root.join(&pattern).is_file())
        .unwrap_or(pattern.len())];
    literal
        .rsplit_once('/')
        .map_or(".", |(folder, _)| folder)
        .to_owned()
}

/// A path or pattern as typed, such as `./tests/` or an absolute one, in the form that units have.
pub(crate) fn relative(root: &Path, typed: &str) -> String {
    let path = root.join(typed.trim()).clean();
    // The root is a real path, while a typed one may reach it through a link.
    let through_link = || {
        let alias = path
            .ancestors()
            .find(|above| above.canonicalize().is_ok_and(|real| real == root))?;
        Some(path.strip_prefix(alias).ok()?.to_owned())
    };
    let inside = path
        .strip_prefix(root)
        .ok()
        .map(Path::to_owned)
        .or_else(through_link);
    inside
        .or_else(|| pathdiff::diff_paths(&path, root))
        .unwrap_or(path)
        .clean()
        .to_string_lossy()
        .into_owned()
}

fn glob(pattern: &str) -> Result<globset::Glob> {
    GlobBuilder::new(pattern)
        .literal_separator(true)
        .build()
        .with_context(|| format!("`{pattern}` is not a valid pattern"))
}

/// Tells which units an `include` pattern matches.
pub(crate) fn matcher(root: &Path, pattern: &str) -> Result<impl Fn(&str) -> bool> {
    let pattern = relative(root, pattern);
    let literal = root
        .join(&pattern)
        .exists()
        .then(|| PathBuf::from(&pattern));
    let wildcards = if literal.is_some() {
        None
    } else {
        Some(glob(&pattern)?.compile_matcher())
    };
    Ok(move |unit: &str| {
        literal
            .as_ref()
            .is_some_and(|path| path == Path::new(".") || Path::new(unit).starts_with(path))
            || wildcards
                .as_ref()
                .is_some_and(|wildcards| wildcards.is_match(unit))
    })
}

pub(crate) struct Exclusions(GlobSet);

impl Exclusions {
    pub(crate) fn new(root: &Path, patterns: &[String]) -> Result<Self> {
        let mut set = GlobSetBuilder::new();
        for pattern in patterns.iter().map(|pattern| relative(root, pattern)) {
            ensure!(
                !pattern.contains('\\') || pattern.contains('/'),
                "exclude `{pattern}`: separate folders with /"
            );
            ensure!(
                !pattern.contains("::"),
                "exclude `{pattern}` names a test, and `exclude` takes files; use [[expect]] or a skip"
            );
            set.add(glob(&if root.join(&pattern).exists() {
                globset::escape(&pattern)
            } else {
                pattern
            })?);
        }
        Ok(Self(set.build()?))
    }

    /// Excluding a folder excludes all that is in it.
    pub(crate) fn covers(&self, unit: &str) -> bool {
        Path::new(unit)
            .ancestors()
            .any(|path| !path.as_os_str().is_empty() && self.0.is_match(path))
    }
}
