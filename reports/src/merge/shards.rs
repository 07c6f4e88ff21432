//! Finds the shards' report folders, and proves that they all ran one lane.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use walkdir::WalkDir;

use crate::disk::{earlier, journal};
use crate::stored::identity::{Commits, Identity};
use crate::stored::record::{MAX_SHARDS, Note, NoteKind, Start};
use crate::text;

pub(super) struct Shards {
    /// The first record of one of the shards.
    pub model: Start,
    /// Each shard's folder, by its number.
    pub folders: BTreeMap<usize, PathBuf>,
    /// What could not be checked.
    pub notes: Vec<Note>,
}

impl Shards {
    pub(super) fn find(inputs: &[PathBuf], out: &Path) -> Result<Self> {
        let out = out.canonicalize().ok();
        let mut notes = Vec::new();
        let paths: Vec<_> = inputs
            .iter()
            .flat_map(|input| report_folders(input, &mut notes))
            .collect();
        let mut model: Option<Start> = None;
        // Each different identity, with the first folder that had it.
        let mut identities: Vec<(Identity, &Path)> = Vec::new();
        let mut folders: BTreeMap<usize, PathBuf> = BTreeMap::new();
        for path in &paths {
            let Some(reader) = journal::Reader::open_if_begun(path)? else {
                continue;
            };
            let (start, _) = reader.split();
            let is_out = path.canonicalize().ok() == out;
            // An earlier merge into the downloaded folder is not one of its shards.
            if start.unplanned || (is_out && start.merged) {
                continue;
            }
            let label = format!("{}/{}", start.shard, start.shards);
            ensure!(
                !is_out,
                "--out {} would overwrite shard {label}; choose another folder",
                path.display()
            );
            ensure!(
                !start.merged,
                "{} is itself a merged report; merge the shards' own folders",
                path.display()
            );
            ensure!(
                (1..=start.shards).contains(&start.shard)
                    && start.shards <= MAX_SHARDS
                    && (start.plan.is_empty() || start.plan.len() == start.shards),
                "{} claims to be shard {label}, which its plan does not have",
                path.display(),
            );
            if let Some(identity) = &start.identity {
                let identity = Identity {
                    id: String::new(),
                    machine: String::new(),
                    ..identity.clone()
                };
                for (known, known_path) in &identities {
                    check_same_tests((known, known_path), (&identity, path))?;
                }
                if identities.iter().all(|(known, _)| *known != identity) {
                    identities.push((identity, path));
                }
            }
            if let Some(model) = &model {
                check_same_plan((model, &folders[&model.shard]), (&start, path), &mut notes)?;
            }
            if let Some(twin) = folders.insert(start.shard, path.clone()) {
                bail!(
                    "shard {label} is given twice: {} and {}",
                    twin.display(),
                    path.display()
                );
            }
            model.get_or_insert(start);
        }
        let names: Vec<_> = inputs
            .iter()
            .map(|input| input.display().to_string())
            .collect();
        let model = model.with_context(|| {
            format!(
                "no {} of a run that has begun is at or below {}",
                journal::FILE,
                names.join(", ")
            )
        })?;
        Ok(Self {
            model,
            folders,
            notes,
        })
    }
}

fn check_same_plan(
    first: (&Start, &Path),
    second: (&Start, &Path),
    notes: &mut Vec<Note>,
) -> Result<()> {
    let both = format!("{} and {}", first.1.display(), second.1.display());
    let first = first.0;
    let second = second.0;
    ensure!(
        first.fingerprint == second.fingerprint && first.shards == second.shards,
        "{both} come from different plans ({}; {}). Every shard needs the same files, shard count and --timings file",
        describe_plan(first),
        describe_plan(second),
    );
    ensure!(
        first.identity.is_some() == second.identity.is_some(),
        "{both} come from different releases, so their commits cannot be compared; \
         run every shard with the same release"
    );
    if first.repeat != second.repeat {
        add_once(
            notes,
            NoteKind::Repeat,
            format!(
                "{both} ran with --repeat {} and {}",
                first.repeat, second.repeat
            ),
        );
    }
    if first.arguments != second.arguments {
        let arguments = |start: &Start| text::shorten(&start.arguments.join(" "), 200).into_owned();
        let difference = format!("`{}` and `{}`", arguments(first), arguments(second));
        add_once(
            notes,
            NoteKind::Arguments,
            format!("{both} passed on different arguments: {difference}"),
        );
    }
    Ok(())
}

fn check_same_tests(first: (&Identity, &Path), second: (&Identity, &Path)) -> Result<()> {
    let both = format!("{} and {}", first.1.display(), second.1.display());
    let first = first.0;
    let second = second.0;
    match first.compare_commits(second) {
        Commits::Same => {}
        Commits::Different(one, other) => {
            bail!(
                "{both} come from different commits ({one} and {other}); one of them may be left from an earlier run"
            )
        }
        Commits::Unknown => {
            bail!(
                "only one of {both} knows its commit, so they may come from different ones; \
                 give every shard git, or the commit in GIT_COMMIT"
            )
        }
    }
    ensure!(
        first.selection == second.selection,
        "{both} ran different selections ({}; {}). Every shard needs the same tests and filters",
        describe_selection(first),
        describe_selection(second),
    );
    Ok(())
}

/// One example of a kind is enough, however many shards there are.
fn add_once(notes: &mut Vec<Note>, kind: NoteKind, text: String) {
    if notes.iter().all(|note| note.kind != kind) {
        notes.push(Note::new(kind, text));
    }
}

fn describe_plan(start: &Start) -> String {
    format!(
        "lane {}, {} shards, fingerprint {}",
        start.lane, start.shards, start.fingerprint
    )
}

fn describe_selection(identity: &Identity) -> String {
    if identity.selection.is_empty() {
        return "everything".into();
    }
    text::shorten(&text::some_of(&identity.selection, 8), 400).into_owned()
}

/// The report folders at any depth, which is where artifact downloads put them. What is not there
/// or cannot be read holds none, and if a shard was in it, that shard is missing.
fn report_folders(input: &Path, notes: &mut Vec<Note>) -> Vec<PathBuf> {
    let mut visited = HashSet::new();
    let walk = WalkDir::new(input)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| {
            let is_earlier_run = entry.depth() > 0 && entry.file_name() == earlier::FOLDER;
            // A link such as `latest` leads to a folder that is no second shard.
            let is_new = !entry.file_type().is_dir()
                || visited.insert(entry.path().canonicalize().unwrap_or_default());
            is_new && !is_earlier_run
        });
    let mut folders = Vec::new();
    for entry in walk {
        match entry {
            Ok(entry) if entry.file_name() == journal::FILE && !entry.file_type().is_dir() => {
                folders.extend(entry.path().parent().map(Path::to_owned));
            }
            Ok(_) => {}
            Err(error) => add_once(
                notes,
                NoteKind::Unreadable,
                format!("merge passed over what it cannot read: {error}"),
            ),
        }
    }
    folders
}
