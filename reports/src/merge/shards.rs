//! Finds the shards' report folders, and proves that they all ran one lane.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::disk::finding::report_folders;
use crate::disk::{earlier, journal, reruns};
use crate::stored::identity::{Commits, Identity};
use crate::stored::record::{MAX_SHARDS, Note, NoteKind, Start};
use crate::text;

pub(super) struct Shards {
    /// The first record of one of the shards.
    pub model: Start,
    /// The folder of each shard's last run, by the shard's number.
    pub folders: BTreeMap<usize, PathBuf>,
    /// The `Start::lineage` of each of those runs.
    lineages: BTreeMap<usize, Vec<String>>,
    /// The folders that were given, by the id of their run.
    given: BTreeMap<String, PathBuf>,
    /// What could not be checked.
    pub notes: Vec<Note>,
}

impl Shards {
    pub(super) fn find(inputs: &[PathBuf], out: &Path) -> Result<Self> {
        let out = out.canonicalize().ok();
        let mut notes = Vec::new();
        let found = report_folders(inputs);
        // If a shard was in what cannot be read, that shard is missing.
        if let Some(error) = found.errors.first() {
            let text = format!("merge passed over what it cannot read: {error}");
            notes.push(Note::new(NoteKind::Unreadable, text));
        }
        let paths = found.folders;
        let mut given = BTreeMap::new();
        let mut lineages: BTreeMap<usize, Vec<String>> = BTreeMap::new();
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
            let lineage = start.lineage();
            given.extend(start.id().map(|id| (id.to_owned(), path.clone())));
            // A rerun has selected only what was left, so its first run stands for it.
            let start = match start.goes_on_from_a_run() {
                true => reruns::first_start(path)?,
                false => start,
            };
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
            if let Some(twin) = lineages.get(&start.shard) {
                if goes_on_from(twin, &lineage) {
                    continue;
                }
                ensure!(
                    goes_on_from(&lineage, twin),
                    "shard {label} is given twice: {} and {}, and neither is a --rerun of the other",
                    folders[&start.shard].display(),
                    path.display()
                );
            }
            lineages.insert(start.shard, lineage);
            folders.insert(start.shard, path.clone());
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
            lineages,
            given,
            notes,
        })
    }

    /// The folders of those of a shard's runs that are at hand, the earliest first.
    pub(super) fn folders_of_all_runs(&self, number: usize) -> Vec<PathBuf> {
        let Some(last) = self.folders.get(&number) else {
            return Vec::new();
        };
        let folder_of = |id: &String| {
            let holds_it = |folder: &PathBuf| {
                journal::Reader::open(folder).is_ok_and(|reader| reader.start().id() == Some(id))
            };
            let kept = || earlier::runs(last).into_iter().find(holds_it);
            self.given.get(id).cloned().or_else(kept)
        };
        let mut earlier_ids = self.lineages[&number].iter();
        earlier_ids.next_back();
        let earlier = earlier_ids.filter_map(folder_of);
        earlier.chain([last.clone()]).collect()
    }
}

/// Each of the two is a `Start::lineage`.
fn goes_on_from(later: &[String], earlier: &[String]) -> bool {
    !earlier.is_empty() && later.len() > earlier.len() && later.starts_with(earlier)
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
