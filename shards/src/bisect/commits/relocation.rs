//! Points a lane at the bisection's clone, so that it neither reads nor writes the user's checkout.

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use shardwatch_runners::files;

use super::work_tree::WorkTree;
use crate::lane::config::Lane;

const LIST_SEPARATOR: &str = if cfg!(windows) { ";" } else { ":" };
/// Where code is loaded from. What they name in the checkout is the code under test even if it is
/// built, and so not tracked.
const CODE_PATHS: [&str; 3] = ["DYLD_LIBRARY_PATH", "LD_LIBRARY_PATH", "PYTHONPATH"];
/// Cargo goes by files' times. In a folder that it shares with the user's checkout, it would take
/// an old commit's build for theirs.
const CARGO_FOLDERS: [&str; 2] = ["CARGO_BUILD_BUILD_DIR", "CARGO_TARGET_DIR"];
const OWN_CARGO_FOLDER: &str = "target";

/// The lane as it is configured now, in the clone, which must have `HEAD` checked out.
pub(super) fn relocate(lane: &Lane, tree: &WorkTree<'_>) -> Result<Lane> {
    let moved = |path: &Utf8Path| {
        twin(path, tree)
            .with_context(|| format!("{path} is not in the repository {}", tree.original))
    };
    let mut lane = lane.clone();
    let suite = &mut lane.suite;
    suite.root = moved(&suite.root)?;
    suite.command = words(&suite.command, tree);
    if let Some(line) = &mut suite.line {
        line.folder = moved(&line.folder)?;
        line.typed = words(&line.typed, tree);
    }
    suite.forbidden_checkout = Some(tree.original.clone());

    let inherited = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .filter(|(name, value)| name != "HOME" && variable(name, value, tree) != *value);
    suite.env.splice(..0, inherited);
    for (name, value) in &mut suite.env {
        *value = variable(name, value, tree);
    }
    for name in CARGO_FOLDERS {
        suite.env.push((name.into(), OWN_CARGO_FOLDER.into()));
    }
    // Python takes its compiled copy of a file for current if the size and the second are the same.
    suite
        .env
        .push(("PYTHONDONTWRITEBYTECODE".into(), "1".into()));
    Ok(lane)
}

/// A command's words, with each absolute path into the checkout as if it were a relative one.
pub(super) fn words(words: &[String], tree: &WorkTree<'_>) -> Vec<String> {
    let mut moved = Vec::new();
    for word in words {
        let follows_option = moved.last().is_some_and(|last| last == "--target-dir");
        let value_start = word.find('=').map_or(0, |at| at + 1);
        let (before, value) = word.split_at(value_start);
        moved.push(match twin(value.into(), tree) {
            _ if follows_option => OWN_CARGO_FOLDER.into(),
            _ if before == "--target-dir=" => format!("{before}{OWN_CARGO_FOLDER}"),
            Some(twin) if !is_in_an_environment(value.into()) => format!("{before}{twin}"),
            _ => word.clone(),
        });
    }
    moved
}

/// As `words`, for a line that a shell is to run.
pub(super) fn shell_line(line: &str, tree: &WorkTree<'_>) -> String {
    let is_a_boundary = |c: char| c.is_whitespace() || "\"';&|()".contains(c);
    let move_word = |piece: &str| {
        let word = piece.trim_end_matches(is_a_boundary);
        words(&[word.into()], tree).concat() + &piece[word.len()..]
    };
    line.split_inclusive(is_a_boundary).map(move_word).collect()
}

/// What git does not track stays, since it is mostly tools, caches and data.
fn variable(name: &str, value: &str, tree: &WorkTree<'_>) -> String {
    let move_path = |path: &str| match twin(path.into(), tree) {
        Some(twin) if twin.exists() => twin.into_string(),
        Some(twin) if CODE_PATHS.contains(&name) && !is_in_an_environment(path.into()) => {
            twin.into_string()
        }
        _ => path.to_owned(),
    };
    let paths: Vec<_> = value.split(LIST_SEPARATOR).map(move_path).collect();
    paths.join(LIST_SEPARATOR)
}

/// The same place in the clone, for an absolute `path` into the checkout.
fn twin(path: &Utf8Path, tree: &WorkTree<'_>) -> Option<Utf8PathBuf> {
    if !path.is_absolute() {
        return None;
    }
    let path = files::clean(path);
    // The checkout may be reached through a link.
    let is_the_checkout =
        |above: &&Utf8Path| same_file::is_same_file(above, &tree.original).unwrap_or(false);
    let inside = path.strip_prefix(path.ancestors().find(is_the_checkout)?);
    Some(files::clean(&tree.path.join(inside.ok()?)))
}

/// Whether it is part of a Python or conda environment, which many keep in their checkout.
fn is_in_an_environment(path: &Utf8Path) -> bool {
    path.ancestors()
        .any(|above| above.join("pyvenv.cfg").exists() || above.join("conda-meta").exists())
}
