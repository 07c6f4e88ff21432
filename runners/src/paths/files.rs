//! Finds the files that a suite's patterns match.

use std::env::consts::EXE_SUFFIX;
use std::io::ErrorKind;
use std::path::{MAIN_SEPARATOR, Path};

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use globset::GlobBuilder;
use path_clean::PathClean;
use walkdir::WalkDir;

use super::globs::Globs;
use super::spelling::{as_on_disk, bare_program, for_matching, program_suffix};

/// What makes a pattern more than a path.
pub const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

/// Folders that link to one another can hold more paths than memory does.
const MAX_FILES: usize = 2_000_000;

/// Sorts by folder and then by name, as pytest walks them.
pub fn sort(files: &mut [String]) {
    files.sort_by(|a, b| Path::new(a).cmp(Path::new(b)));
}

/// What a search for one pattern found. Paths are relative to the lane's folder.
#[derive(Default)]
pub struct Found {
    /// A link to nothing is among them if its name matches, so that it is accounted for.
    pub files: Vec<String>,
    /// Other links to nothing, which may have led to folders of tests.
    pub dead_links: Vec<String>,
    /// What could not be looked into, and why.
    pub unreadable: Vec<(String, String)>,
}

/// Looks for the files that `pattern` matches. A folder stands for everything in it.
pub fn search(root: &Utf8Path, pattern: &str) -> Result<Found> {
    let mut pattern = relative(root, pattern);
    let mut found = Found::default();
    if on_disk(root, &pattern).is_file() {
        found.files.push(without_program_suffix(root, pattern));
        return Ok(found);
    } else if root.join(&pattern).is_dir() {
        pattern = relative(root, &format!("{}/**", globset::escape(&pattern)));
    }
    let matcher = Globs::new([glob(&pattern)?])?;
    let is_match = |path: &Path| {
        let path = path.to_string_lossy();
        let path = for_matching(&path);
        let bare = bare_program(&path);
        matcher.is_match(&path) || bare.is_some_and(|bare| matcher.is_match(bare))
    };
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
    let parts: Vec<_> = pattern.split('/').map(for_matching).collect();
    let is_spelt_out = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        parts.contains(&for_matching(&name))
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
                if entry.file_type().is_file() && is_match(&path) {
                    found
                        .files
                        .push(without_program_suffix(root, unit_name(&path)?));
                }
            }
            // What a link back to a folder above holds is found there.
            Err(error) if error.loop_ancestor().is_some() => {}
            Err(error) => {
                let place = error.path().unwrap_or(start.as_ref());
                let path = from_root(place);
                let shown = with_slashes(&path.to_string_lossy());
                let is_dead_link = place.is_symlink() && !place.exists();
                let may_hold_tests = error.depth() < depth;
                let cause = error.io_error();
                if !is_wanted(place, true) {
                    continue;
                } else if is_dead_link && is_match(&path) {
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
    let name = name
        .with_context(|| format!("the name {path:?} is not one line of UTF-8; rename the file"))?;
    Ok(with_slashes(name))
}

/// The path with `/` between its parts, which every system reads.
pub fn with_slashes(path: &str) -> String {
    path.replace(MAIN_SEPARATOR, "/")
}

/// A program's unit has no `.exe`, so that it has one name on every system.
pub fn without_program_suffix(root: &Utf8Path, name: String) -> String {
    match bare_program(&name) {
        Some(bare) if !root.join(bare).is_file() => bare.into(),
        _ => name,
    }
}

/// The file of the unit called `name`.
pub fn on_disk(root: &Utf8Path, name: &str) -> Utf8PathBuf {
    root.join(format!("{name}{}", program_suffix(root, name)))
}

/// Whether the pattern is a file's own name.
pub(crate) fn names_a_file(root: &Utf8Path, pattern: &str) -> bool {
    on_disk(root, &relative(root, pattern)).is_file()
}

/// Whether it is a hidden file, a virtual environment or build output. These are entered only by a
/// pattern that spells their name.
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
pub fn base_folder(root: &Utf8Path, pattern: &str) -> String {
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
pub fn relative(root: &Utf8Path, typed: &str) -> String {
    let typed = dunce::simplified(Path::new(typed.trim())).to_string_lossy();
    let path = clean(&root.join(&*typed));
    // The root is a real path, while a typed one may reach it through a link.
    let through_link = || {
        let alias = path
            .ancestors()
            .find(|above| same_file::is_same_file(above, root).unwrap_or(false))?;
        Some(path.strip_prefix(alias).ok()?.to_owned())
    };
    let inside = path
        .strip_prefix(root)
        .ok()
        .map(Utf8Path::to_owned)
        .or_else(through_link);
    let is_on_the_same_drive = path.components().next() == root.components().next();
    let relative = match inside {
        None if is_on_the_same_drive => pathdiff::diff_utf8_paths(&path, root),
        other => other,
    };
    let relative = clean(&relative.unwrap_or(path));
    as_on_disk(root, with_slashes(relative.as_str()))
}

/// The path without `.` and `..`, as far as its text allows.
pub fn clean(path: &Utf8Path) -> Utf8PathBuf {
    path.as_std_path()
        .clean()
        .to_string_lossy()
        .into_owned()
        .into()
}

/// Give it paths that have been through `for_matching`.
fn glob(pattern: &str) -> Result<globset::Glob> {
    GlobBuilder::new(&for_matching(pattern))
        .literal_separator(true)
        .build()
        .with_context(|| format!("`{pattern}` is not a valid pattern"))
}

/// Tells which units an `include` pattern matches.
pub(crate) fn matcher(root: &Utf8Path, pattern: &str) -> Result<impl Fn(&str) -> bool> {
    let pattern = relative(root, pattern);
    let literal = root
        .join(&pattern)
        .exists()
        .then(|| Utf8PathBuf::from(&pattern));
    let wildcards = if literal.is_some() {
        None
    } else {
        Some(Globs::new([glob(&pattern)?])?)
    };
    let root = root.to_owned();
    let matches = move |unit: &str| {
        literal
            .as_ref()
            .is_some_and(|path| path == "." || Utf8Path::new(unit).starts_with(path))
            || wildcards
                .as_ref()
                .is_some_and(|wildcards| wildcards.is_match(&for_matching(unit)))
    };
    Ok(move |unit: &str| {
        matches(unit) || matches(&format!("{unit}{}", program_suffix(&root, unit)))
    })
}

/// The `exclude` patterns of a suite.
pub struct Exclusions(Globs);

impl Exclusions {
    pub fn new(root: &Utf8Path, patterns: &[String]) -> Result<Self> {
        let mut globs = Vec::new();
        for pattern in patterns.iter().map(|pattern| relative(root, pattern)) {
            ensure!(
                !pattern.contains('\\') || pattern.contains('/'),
                "exclude `{pattern}`: separate folders with /"
            );
            ensure!(
                !pattern.contains("::"),
                "exclude `{pattern}` names a test, and `exclude` takes files; use [[expect]] or a skip"
            );
            globs.push(glob(&if root.join(&pattern).exists() {
                globset::escape(&pattern)
            } else {
                pattern
            })?);
        }
        Ok(Self(Globs::new(globs)?))
    }

    /// Whether the unit is excluded. Excluding a folder excludes all that is in it.
    pub fn covers(&self, unit: &str) -> bool {
        let unit = &*for_matching(unit);
        let is_excluded_program = cfg!(windows) && self.0.is_match(&format!("{unit}{EXE_SUFFIX}"));
        is_excluded_program
            || Utf8Path::new(unit)
                .ancestors()
                .any(|path| !path.as_str().is_empty() && self.0.is_match(path.as_str()))
    }
}
