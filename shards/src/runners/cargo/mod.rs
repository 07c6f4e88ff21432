//! The cargo runner: each test target is a unit, named by its source file, built once and then run
//! directly.

mod build;
mod libtest;
mod targets;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
pub(super) use build::build;
use cargo_metadata::{Metadata, PackageId};
pub(crate) use targets::default_patterns;
pub(super) use targets::targets_among;

use super::arguments::Options;
use super::{Absence, Launch, Request, Runner, Seat, command};
use crate::Host;
use crate::config::Lane;
use crate::watchdog::{CommandLine, run_when_there_is_room};

/// libtest's options.
pub(super) const OPTIONS: Options = Options {
    selecting: &["--skip"],
    harmless: &[
        ("--test-threads", true),
        ("--format", true),
        ("--color", true),
        ("--logfile", true),
        ("--shuffle-seed", true),
        ("--shuffle", false),
        ("--nocapture", false),
        ("--no-capture", false),
        ("--show-output", false),
        ("--quiet", false),
        ("-q", false),
    ],
    switches: &[
        "--exact",
        "--ignored",
        "--include-ignored",
        "--test",
        "--bench",
    ],
    has_name_filters: true,
};

/// The options of `cargo test` itself.
const BUILD_OPTIONS: Options = Options {
    selecting: &[
        "-p",
        "--package",
        "--exclude",
        "-F",
        "--features",
        "--test",
        "--bin",
        "--example",
        "--bench",
    ],
    harmless: &[
        ("-j", true),
        ("--jobs", true),
        ("--target-dir", true),
        ("--locked", false),
        ("--offline", false),
    ],
    switches: &[],
    has_name_filters: false,
};

/// The flags of `cargo test` that take the next word.
const FLAGS_WITH_A_VALUE: [&str; 21] = [
    "-p",
    "--package",
    "--exclude",
    "-F",
    "--features",
    "--test",
    "--bin",
    "--example",
    "--bench",
    "-j",
    "--jobs",
    "--target",
    "--target-dir",
    "--profile",
    "--manifest-path",
    "--lockfile-path",
    "--message-format",
    "--color",
    "--config",
    "-Z",
    "-C",
];

struct Cargo {
    root: PathBuf,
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
        self.executables
            .get(unit)
            .is_none_or(|executable| executable.harness)
    }

    fn absence(&self, unit: &str) -> Option<Absence> {
        if self.executables.contains_key(unit) {
            return None;
        }
        let left_out =
            Absence::LeftOut("the packages and features in `command` do not build it".into());
        Some(Absence::of_file(&self.root, unit).unwrap_or(left_out))
    }

    fn launch(&self, request: &Request<'_>, seat: &Seat<'_>) -> Result<Launch> {
        let (Request::Collect { unit, .. } | Request::Run { unit, .. }) = request else {
            bail!("a test executable serves one request")
        };
        let executable = self
            .executables
            .get(*unit)
            .with_context(|| format!("{unit} was not built"))?;
        let mut command = seat.command([&executable.path], &executable.folder);
        command.env.splice(..0, executable.env.iter().cloned());
        let command = command.prepend("LD_LIBRARY_PATH", executable.libraries.iter().cloned())?;
        match request {
            _ if !executable.harness => Ok(command::opaque(
                command.args(&self.arguments),
                unit,
                false,
                seat,
            )),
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
        let words = if lane.command.is_empty() {
            &["cargo".into(), "test".into()][..]
        } else {
            &lane.command
        };
        let (cargo, rest) = words.split_at(
            words
                .iter()
                .position(|word| word == "test")
                .unwrap_or(words.len()),
        );
        let mut parts = rest
            .get(1..)
            .unwrap_or_default()
            .splitn(2, |word| word == "--")
            .map(<[_]>::to_vec);
        let mut flags: Vec<String> = Vec::new();
        let mut arguments = Vec::new();
        for word in parts.next().unwrap_or_default() {
            let is_value = flags
                .last()
                .is_some_and(|flag| FLAGS_WITH_A_VALUE.contains(&flag.as_str()));
            // cargo hands any other word to the executables, as a name filter.
            if word.starts_with('-') || is_value {
                flags.push(word);
            } else {
                arguments.push(word);
            }
        }
        arguments.extend(parts.next().unwrap_or_default());
        Self {
            lane,
            cargo: cargo.to_vec(),
            flags,
            arguments,
        }
    }

    fn command(&self, subcommand: &[&str]) -> CommandLine {
        CommandLine {
            env: self.lane.env.clone(),
            ..CommandLine::new(&self.cargo, &self.lane.root)
        }
        .args(subcommand.iter().copied())
    }

    /// The values of an option that has these `names`.
    fn values_of<'b>(&'b self, names: &'b [&str]) -> impl Iterator<Item = &'b str> {
        self.flags
            .iter()
            .enumerate()
            .filter_map(|(at, flag)| match flag.split_once('=') {
                Some((name, value)) if names.contains(&name) => Some(value),
                _ if names.contains(&flag.as_str()) => self.flags.get(at + 1).map(String::as_str),
                _ => None,
            })
    }

    /// The packages that the command builds or, where its flags are not plain, all that it may
    /// build.
    fn chosen_packages(&self, metadata: &Metadata) -> HashSet<PackageId> {
        let names: Vec<_> = self.values_of(&["-p", "--package"]).collect();
        let is_member = |name: &&str| {
            metadata
                .packages
                .iter()
                .any(|package| package.name.as_str() == *name)
        };
        let takes_more = |flag: &String| {
            flag == "--workspace" || flag == "--all" || (flag.starts_with("-p") && flag != "-p")
        };
        let packages = if self.flags.iter().any(takes_more) || !names.iter().all(is_member) {
            metadata.packages.iter().collect()
        } else if names.is_empty() {
            metadata.workspace_default_packages()
        } else {
            metadata
                .packages
                .iter()
                .filter(|package| names.contains(&package.name.as_str()))
                .collect()
        };
        packages
            .into_iter()
            .map(|package| package.id.clone())
            .collect()
    }

    async fn metadata(&self, host: &Host) -> Result<Metadata> {
        let manifest = self.values_of(&["--manifest-path"]).next();
        let command = self
            .command(&["metadata", "--no-deps", "--format-version=1"])
            .args(manifest.map(|path| format!("--manifest-path={path}")));
        let ran = run_when_there_is_room(
            &host.keepers,
            &command,
            self.lane.build_timeout,
            &host.cancelled,
        )
        .await?;
        ensure!(
            ran.succeeded(),
            "`cargo metadata` failed: {}",
            ran.complaint()
        );
        serde_json::from_str(ran.stdout.last().map_or("", String::as_str))
            .context("cannot read what `cargo metadata` printed")
    }
}

/// What chooses tests in the lane's command and in `arguments`.
pub(super) fn selecting_arguments(lane: &Lane, arguments: &[String]) -> Vec<String> {
    let invocation = Invocation::of(lane);
    let mut phrases = BUILD_OPTIONS.selection(&invocation.flags);
    phrases.extend(OPTIONS.selection(&[&invocation.arguments, arguments].concat()));
    phrases
}
