//! The cargo runner: each test target is a unit, named by its source file, built once and then run directly.

mod build;
mod libtest;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
pub(super) use build::build;
use cargo_metadata::Metadata;

use super::{Launch, Request, Runner, Seat, command};
use crate::config::Lane;
use crate::watchdog::{CommandLine, run_once};
use crate::{Host, discovery};

struct Cargo {
    executables: HashMap<String, Executable>,
    /// For the test executables.
    arguments: Vec<String>,
}

/// A built target, with the surroundings that `cargo test` would give it.
struct Executable {
    path: String,
    folder: PathBuf,
    env: Vec<(String, String)>,
    libraries: Vec<String>,
    /// Without libtest, the target is one test.
    harness: bool,
}

impl Runner for Cargo {
    fn has_tests(&self, unit: &str) -> bool {
        self.executables.get(unit).is_none_or(|executable| executable.harness)
    }

    fn absence(&self, unit: &str) -> Option<String> {
        (!self.executables.contains_key(unit)).then(|| "the packages and features in `command` do not build it".into())
    }

    fn launch(&self, request: &Request<'_>, seat: &Seat<'_>) -> Result<Launch> {
        let (Request::Collect { unit, .. } | Request::Run { unit, .. }) = request else {
            bail!("a test executable serves one request")
        };
        let executable = self.executables.get(*unit).with_context(|| format!("{unit} was not built"))?;
        let mut command = seat.command([&executable.path], &executable.folder);
        command.env.splice(..0, executable.env.iter().cloned());
        let command = command.prepend("LD_LIBRARY_PATH", executable.libraries.iter().cloned());
        match request {
            _ if !executable.harness => Ok(command::opaque(command.args(&self.arguments), unit, false, seat)),
            Request::Run { tests, .. } => libtest::run(command, &self.arguments, unit, tests, seat),
            _ => Ok(libtest::list(command, &self.arguments)),
        }
    }
}

/// A lane's `command`, taken apart at `test` and at `--`.
struct Invocation<'a> {
    lane: &'a Lane,
    cargo: Vec<String>,
    flags: Vec<String>,
    arguments: Vec<String>,
}

impl<'a> Invocation<'a> {
    fn of(lane: &'a Lane) -> Self {
        let words = if lane.command.is_empty() { &["cargo".into(), "test".into()][..] } else { &lane.command };
        let (cargo, rest) = words.split_at(words.iter().position(|word| word == "test").unwrap_or(words.len()));
        let mut parts = rest.get(1..).unwrap_or_default().splitn(2, |word| word == "--").map(<[_]>::to_vec);
        Self {
            lane,
            cargo: cargo.to_vec(),
            flags: parts.next().unwrap_or_default(),
            arguments: parts.next().unwrap_or_default(),
        }
    }

    fn command(&self, subcommand: &[&str]) -> CommandLine {
        CommandLine { env: self.lane.env.clone(), ..CommandLine::new(&self.cargo, &self.lane.root) }
            .args(subcommand.iter().copied())
    }

    async fn metadata(&self, host: &Host) -> Result<Metadata> {
        let manifest = self.flags.iter().enumerate().find_map(|(at, flag)| match flag.as_str() {
            "--manifest-path" => self.flags.get(at + 1).map(String::as_str),
            _ => flag.strip_prefix("--manifest-path="),
        });
        let command = self
            .command(&["metadata", "--no-deps", "--format-version=1"])
            .args(manifest.map(|path| format!("--manifest-path={path}")));
        let ran =
            run_once(&host.keepers, &command, self.lane.build_timeout.min(self.lane.lane_timeout), &host.cancelled)
                .await?;
        ensure!(ran.succeeded(), "`cargo metadata` failed: {}", ran.complaint());
        serde_json::from_str(ran.stdout.last().map_or("", String::as_str))
            .context("cannot read what `cargo metadata` printed")
    }
}

/// The source files of the targets that `cargo test` can run.
async fn test_targets(host: &Host, lane: &Lane) -> Result<(Vec<String>, Metadata)> {
    let metadata = Invocation::of(lane).metadata(host).await?;
    let targets =
        metadata.packages.iter().flat_map(|package| &package.targets).filter(|target| !target.is_custom_build());
    let named = |target: &&cargo_metadata::Target| {
        target.test
            || lane.command.iter().any(|word| {
                word.starts_with("--all-targets")
                    || word.starts_with("--bench")
                    || word.starts_with("--example")
                    || *word == target.name
            })
    };
    Ok((
        targets.filter(named).map(|target| discovery::relative(&lane.root, target.src_path.as_str())).collect(),
        metadata,
    ))
}

/// Modules that targets share, such as `tests/common/mod.rs`, are no units.
pub(super) async fn targets_among(host: &Host, lane: &Lane, mut files: Vec<String>) -> Result<Vec<String>> {
    let (targets, _) = test_targets(host, lane).await?;
    let known: HashSet<_> = targets.iter().collect();
    files.retain(|file| known.contains(file));
    let some = shardwatch_reports::text::some_of(&targets, 5);
    ensure!(
        !files.is_empty(),
        "{}: lane {}: `include` matches no test target's main file, such as {some}",
        lane.origin,
        lane.name
    );
    Ok(files)
}

/// Patterns for what a plain `cargo test` in `root` would run.
pub(crate) async fn default_patterns(host: &Host, root: &Path) -> Result<Vec<String>> {
    let (targets, metadata) = test_targets(host, &Lane::bare(root)).await?;
    let packages = metadata.workspace_default_packages();
    let sources = packages
        .iter()
        .flat_map(|package| &package.targets)
        .map(|target| discovery::relative(root, target.src_path.as_str()));
    let mut patterns: Vec<_> = sources
        .filter(|source| targets.contains(source))
        .map(|source| match Path::new(&source).parent() {
            Some(folder) if folder.ends_with("tests") => format!("{}/*.rs", globset::escape(&folder.to_string_lossy())),
            _ => source,
        })
        .collect();
    patterns.sort();
    patterns.dedup();
    ensure!(!patterns.is_empty(), "the cargo project in {} has no test target", root.display());
    Ok(patterns)
}
