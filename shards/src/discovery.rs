//! Finds a lane's units.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use path_clean::PathClean;
use shardwatch_reports::record::Note;
use walkdir::{DirEntry, WalkDir};

use crate::config::{Lane, Seeds};

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

/// The lane's files or seeds, in an order that is the same on every machine, and a note for each pattern that found
/// nothing while others did.
pub(crate) fn candidates(lane: &Lane) -> Result<(Vec<String>, Vec<Note>)> {
    let context = || format!("{}: lane {}", lane.origin, lane.name);
    let exclusions = Exclusions::new(&lane.root, &lane.exclude).with_context(context)?;
    let (mut units, notes) = match &lane.seeds {
        Some(Seeds(range)) => (range.clone().map(|seed| format!("seed={seed}")).collect(), Vec::new()),
        None => included(lane).with_context(context)?,
    };
    units.retain(|unit| !exclusions.covers(unit));
    ensure!(!units.is_empty(), "{}: `exclude` leaves nothing to run", context());
    Ok((units, notes))
}

fn included(lane: &Lane) -> Result<(Vec<String>, Vec<Note>)> {
    let (mut files, mut notes) = (BTreeSet::new(), Vec::new());
    for pattern in &lane.include {
        let found = matching_files(&lane.root, pattern)?;
        if found.is_empty() {
            let complaint = format!("include `{pattern}` matches no file in {}", lane.root.display());
            ensure!(!pattern.contains('\\'), "{complaint}; separate folders with /");
            // With a misspelt folder, a part of the suite would silently never run.
            ensure!(
                pattern.contains(WILDCARDS) && lane.root.join(base_folder(&lane.root, pattern)).is_dir(),
                complaint
            );
            notes.push(Note::new("unused", complaint));
        }
        files.extend(found);
    }
    if files.is_empty() {
        bail!("{}", notes.iter().map(|note| note.text.as_str()).collect::<Vec<_>>().join("; "));
    }
    let mut files = Vec::from_iter(files);
    // By folder and then name, as pytest walks them.
    files.sort_by(|a, b| Path::new(a).cmp(Path::new(b)));
    Ok((files, notes))
}

/// The files that `pattern` matches, relative to `root`. A folder stands for everything in it.
pub(crate) fn matching_files(root: &Path, pattern: &str) -> Result<Vec<String>> {
    let mut pattern = relative(root, pattern);
    if root.join(&pattern).is_file() {
        return Ok(vec![pattern]);
    } else if root.join(&pattern).is_dir() {
        pattern = relative(root, &format!("{}/**", globset::escape(&pattern)));
    }
    let (matcher, base) = (glob(&pattern)?.compile_matcher(), base_folder(root, &pattern));
    let start = root.join(&base);
    if !start.is_dir() {
        return Ok(Vec::new());
    }
    let depth = if pattern.contains("**") {
        usize::MAX
    } else {
        pattern.split('/').count() - Path::new(&base).iter().filter(|part| *part != ".").count()
    };
    let named = |entry: &DirEntry| pattern.split('/').any(|part| entry.file_name() == part);
    let walk = WalkDir::new(&start).follow_links(true).max_depth(depth).into_iter();
    let mut files = Vec::new();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || named(entry) || !is_clutter(entry)) {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) if error.loop_ancestor().is_some() || error.path().is_some_and(|path| !path.exists()) => {
                continue;
            }
            Err(error) => return Err(error).context("cannot look for test files"),
        };
        let path = Path::new(&base).join(entry.path().strip_prefix(&start)?).clean();
        if entry.file_type().is_file() && matcher.is_match(&path) {
            let name = path.to_str().filter(|name| !name.contains(['\n', '\r']));
            files.push(
                name.with_context(|| format!("the name {path:?} is not one line of UTF-8; rename the file"))?
                    .to_owned(),
            );
        }
    }
    Ok(files)
}

/// Hidden files, virtual environments and build output are entered only by a pattern that spells their name.
fn is_clutter(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let marked = || ["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"].iter().any(|mark| entry.path().join(mark).exists());
    name.starts_with('.')
        || entry.file_type().is_dir() && (matches!(&*name, "__pycache__" | "node_modules" | "ci-reports") || marked())
}

/// The deepest folder that holds everything `pattern` can match, relative to `root`.
pub(crate) fn base_folder(root: &Path, pattern: &str) -> String {
    let pattern = relative(root, pattern);
    if root.join(&pattern).is_dir() {
        return pattern;
    }
    let literal =
        &pattern[..pattern.find(WILDCARDS).filter(|_| !root.join(&pattern).is_file()).unwrap_or(pattern.len())];
    literal.rsplit_once('/').map_or(".", |(folder, _)| folder).to_owned()
}

/// A path or pattern as typed, such as `./tests/` or an absolute one, in the form that units have.
pub(crate) fn relative(root: &Path, typed: &str) -> String {
    let path = root.join(typed.trim()).clean();
    // The root is a real path, while a typed one may reach it through a link.
    let through_link = || {
        let alias = path.ancestors().find(|above| above.canonicalize().is_ok_and(|real| real == root))?;
        Some(path.strip_prefix(alias).ok()?.to_owned())
    };
    let inside = path.strip_prefix(root).ok().map(Path::to_owned).or_else(through_link);
    inside.or_else(|| pathdiff::diff_paths(&path, root)).unwrap_or(path).clean().to_string_lossy().into_owned()
}

fn glob(pattern: &str) -> Result<globset::Glob> {
    GlobBuilder::new(pattern)
        .literal_separator(true)
        .build()
        .with_context(|| format!("`{pattern}` is not a valid pattern"))
}

pub(crate) struct Exclusions(GlobSet);

impl Exclusions {
    pub(crate) fn new(root: &Path, patterns: &[String]) -> Result<Self> {
        let mut set = GlobSetBuilder::new();
        for pattern in patterns.iter().map(|pattern| relative(root, pattern)) {
            ensure!(!pattern.contains('\\') || pattern.contains('/'), "exclude `{pattern}`: separate folders with /");
            ensure!(
                !pattern.contains("::"),
                "exclude `{pattern}` names a test, and `exclude` takes files; use [[expect]] or a skip"
            );
            set.add(glob(&if root.join(&pattern).exists() { globset::escape(&pattern) } else { pattern })?);
        }
        Ok(Self(set.build()?))
    }

    /// Excluding a folder excludes all that is in it.
    pub(crate) fn covers(&self, unit: &str) -> bool {
        Path::new(unit).ancestors().any(|path| !path.as_os_str().is_empty() && self.0.is_match(path))
    }
}
