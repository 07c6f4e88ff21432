//! Finds a cargo project's test targets, and gives each a unit.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Result, ensure};
use camino::Utf8Path;
use cargo_metadata::{Metadata, Package, PackageId, Target};
use shardwatch_reports::record::{Note, NoteKind};
use shardwatch_reports::text;
use shardwatch_watchdog::Host;

use crate::api::Suite;
use crate::frameworks::cargo::reading::invocation::Invocation;
use crate::frameworks::cargo::running::doctests;
use crate::model::UnitId;
use crate::paths::files;

/// The targets that `cargo test` can run, by their main source file.
pub(crate) struct Targets {
    by_source: BTreeMap<String, Vec<TestTarget>>,
    metadata: Metadata,
    chosen: HashSet<PackageId>,
}

struct TestTarget {
    package: PackageId,
    package_name: String,
    name: String,
    kind: String,
}

impl Targets {
    pub(crate) async fn of(host: &Host, suite: &Suite) -> Result<Self> {
        let invocation = Invocation::of(suite);
        let metadata = invocation.metadata(host).await?;
        let chosen = invocation.chosen_packages(&metadata);
        let mut by_source: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for package in &metadata.packages {
            for target in package
                .targets
                .iter()
                .filter(|target| may_be_tested(target, suite))
            {
                let source = files::relative(&suite.root, target.src_path.as_str());
                by_source
                    .entry(source)
                    .or_default()
                    .push(TestTarget::new(package, target));
            }
        }
        // A lane that builds only one of a file's targets needs no name for it but the file's.
        for targets in by_source.values_mut() {
            if targets
                .iter()
                .any(|target| chosen.contains(&target.package))
            {
                targets.retain(|target| chosen.contains(&target.package));
            }
        }
        Ok(Self {
            by_source,
            metadata,
            chosen,
        })
    }

    /// The unit of a target that was built. `None` if the lane has none for it.
    pub(crate) fn unit_of(
        &self,
        source: &str,
        package: &PackageId,
        built: &Target,
    ) -> Option<UnitId> {
        let is_it = |target: &TestTarget| {
            target.package == *package && target.name == built.name && target.kind == kind_of(built)
        };
        let position = self.by_source.get(source)?.iter().position(is_it)?;
        Some(self.units_of(source).swap_remove(position))
    }

    /// Each unit, by what nextest calls its executable.
    pub(crate) fn by_binary_id(&self) -> HashMap<String, UnitId> {
        let mut units = HashMap::new();
        for (source, targets) in &self.by_source {
            let ids = targets.iter().map(TestTarget::binary_id);
            units.extend(ids.zip(self.units_of(source)));
        }
        units
    }

    pub(crate) fn package(&self, id: &PackageId) -> Option<&Package> {
        let mut packages = self.metadata.packages.iter();
        packages.find(|package| package.id == *id)
    }

    fn chosen_targets(&self) -> impl Iterator<Item = &Target> {
        let packages = self
            .metadata
            .packages
            .iter()
            .filter(|package| self.chosen.contains(&package.id));
        packages.flat_map(|package| &package.targets)
    }

    /// The source file itself or, if several targets share it, the file with the least that tells
    /// each apart.
    fn units_of(&self, source: &str) -> Vec<UnitId> {
        let targets = self.by_source.get(source).map_or(&[][..], Vec::as_slice);
        if targets.len() == 1 {
            return vec![source.into()];
        }
        let namings: [fn(&TestTarget) -> String; 3] = [
            |target| target.package_name.clone(),
            |target| format!("{}.{}", target.package_name, target.name),
            |target| format!("{}.{}.{}", target.package_name, target.name, target.kind),
        ];
        let tells_apart = |naming: &&fn(&TestTarget) -> String| {
            targets.iter().map(naming).collect::<HashSet<_>>().len() == targets.len()
        };
        let naming = namings.iter().find(tells_apart).unwrap_or(&namings[2]);
        targets
            .iter()
            .map(|target| UnitId::with_variant(source, &naming(target)))
            .collect()
    }
}

impl TestTarget {
    fn binary_id(&self) -> String {
        let Self {
            package_name,
            name,
            kind,
            ..
        } = self;
        match kind.as_str() {
            "test" => format!("{package_name}::{name}"),
            "bin" | "bench" | "example" => format!("{package_name}::{kind}/{name}"),
            _ => package_name.clone(),
        }
    }

    fn new(package: &Package, target: &Target) -> Self {
        Self {
            package: package.id.clone(),
            package_name: package.name.to_string(),
            name: target.name.clone(),
            kind: kind_of(target),
        }
    }
}

fn kind_of(target: &Target) -> String {
    target
        .kind
        .first()
        .map(ToString::to_string)
        .unwrap_or_default()
}

/// Whether the target is tested by default, or the lane's command may ask for it.
fn may_be_tested(target: &Target, suite: &Suite) -> bool {
    let asks_for_it = |word: &String| {
        ["--all-targets", "--bench", "--example"]
            .iter()
            .any(|start| word.starts_with(start))
            || word.rsplit('=').next() == Some(&target.name)
            || (word == "--bins" && target.is_bin())
            || (word == "--lib"
                && !(target.is_bin()
                    || target.is_test()
                    || target.is_bench()
                    || target.is_example()))
    };
    !target.is_custom_build() && (target.test || suite.command.iter().any(asks_for_it))
}

/// The units of the targets whose source is among `files`. Modules that targets share, such as
/// `tests/common/mod.rs`, are no units.
pub(crate) async fn targets_among(
    host: &Host,
    suite: &Suite,
    files: Vec<UnitId>,
    notes: &mut Vec<Note>,
) -> Result<Vec<UnitId>> {
    let targets = Targets::of(host, suite).await?;
    let place = &suite.origin;
    let some = text::some_of(&targets.by_source.keys().collect::<Vec<_>>(), 5);
    let exclusions = files::Exclusions::new(&suite.root, &suite.exclude)?;
    let mut units: Vec<_> = files
        .iter()
        .flat_map(|file| targets.units_of(file))
        .collect();
    units.retain(|unit| !exclusions.covers(unit));
    ensure!(
        !units.is_empty(),
        "{place}: `include` matches no test target's main file, such as {some}"
    );
    for pattern in &suite.include {
        let matches = files::matcher(&suite.root, pattern)?;
        let matched: Vec<_> = files.iter().filter(|file| matches(file)).collect();
        if !matched.is_empty()
            && matched
                .iter()
                .all(|file| !targets.by_source.contains_key(&***file))
        {
            let complaint = format!(
                "include `{pattern}` matches no file that is a test target of the workspace"
            );
            // A file that is named outright is meant to run.
            ensure!(
                !files::names_a_file(&suite.root, pattern),
                "{place}: {complaint}"
            );
            notes.push(Note::new(NoteKind::Unused, complaint));
        }
    }
    // A library's doctests go with its other tests, if it has any.
    let is_wanted = |target: &Target| {
        let source = files::relative(&suite.root, target.src_path.as_str());
        target.doctest && (!target.test || units.iter().any(|unit| unit.path() == source))
    };
    let manifest = targets.metadata.workspace_root.join(doctests::MANIFEST);
    let manifest = UnitId::from(files::relative(&suite.root, manifest.as_str()));
    if Invocation::of(suite).has_doctests()
        && targets.chosen_targets().any(is_wanted)
        && !exclusions.covers(&manifest)
    {
        units.push(manifest);
    }
    Ok(units)
}

/// Patterns for what the suite's command, or a plain `cargo test`, would run in its folder.
pub(crate) async fn default_patterns(host: &Host, suite: &Suite) -> Result<Vec<String>> {
    let targets = Targets::of(host, suite).await?;
    let root = &suite.root;
    let invocation = Invocation::of(suite);
    let names_tests = invocation.values_of(&["--test"]).next().is_some();
    let sources = targets
        .chosen_targets()
        .filter(|target| invocation.may_choose(target))
        .map(|target| files::relative(root, target.src_path.as_str()));
    let mut patterns: Vec<_> = sources
        .filter(|source| targets.by_source.contains_key(source))
        .map(|source| match Utf8Path::new(&source).parent() {
            Some(folder) if folder.ends_with("tests") && !names_tests => {
                format!("{}/*.rs", globset::escape(folder.as_str()))
            }
            _ => source,
        })
        .collect();
    patterns.sort();
    patterns.dedup();
    ensure!(
        !patterns.is_empty(),
        "the cargo project in {root} has no test target"
    );
    Ok(patterns)
}
