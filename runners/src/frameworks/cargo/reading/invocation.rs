//! Takes a suite's `cargo test` or `cargo nextest run` line apart, and runs other cargo commands in the same way.

use std::collections::HashSet;
use std::ffi::OsString;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use cargo_config2::{Config, ResolveOptions};
use cargo_metadata::{Metadata, PackageId, Target};
use shardwatch_watchdog::{Host, Spec, on_a_thread, run_when_there_is_room};

use super::archive::Archive;
use super::nextest::Nextest;
use super::options::{TARGET_FLAGS, takes_a_value};
use crate::api::Suite;
use crate::command_line::line;
use crate::command_line::words::{self, Value, program_name};
use crate::paths::files;

pub(crate) struct Invocation<'a> {
    suite: &'a Suite,
    /// The words before `test`.
    cargo: Vec<String>,
    /// For `cargo test` itself.
    pub flags: Vec<String>,
    /// For the test executables.
    pub arguments: Vec<String>,
    /// A name filter stands before the `--`.
    has_own_filter: bool,
    pub nextest: Option<Nextest>,
}

pub(crate) fn position_of_cargo(words: &[String]) -> Option<usize> {
    line::position_behind_wrappers(words, |word| {
        matches!(program_name(word), "cargo" | "cargo-nextest")
    })
}

/// Where `test` or `nextest run` stands.
pub(crate) fn subcommand(words: &[String]) -> Option<Range<usize>> {
    let start = words
        .iter()
        .position(|word| matches!(&**word, "test" | "t" | "nextest"))?;
    if words[start] != "nextest" {
        return Some(start..start + 1);
    }
    matches!(&**words.get(start + 1)?, "run" | "r").then_some(start..start + 2)
}

/// Whether these words, from cargo's name on, only build test targets and run them.
pub(crate) fn runs_test_targets(words: &[String]) -> bool {
    let Some(subcommand) = subcommand(words) else {
        return false;
    };
    let is_option = |word: &String| word.starts_with(['+', '-']);
    let does_otherwise =
        |word: &String| matches!(&**word, "--doc" | "--no-run" | "--list" | "--help" | "-h");
    words[1..subcommand.start].iter().all(is_option) && !words.iter().any(does_otherwise)
}

pub(crate) fn configuration(suite: &Suite) -> Result<Config> {
    let own = suite
        .env
        .iter()
        .map(|(name, value)| (OsString::from(name), OsString::from(value)));
    let options = ResolveOptions::default().env(std::env::vars_os().chain(own));
    Config::load_with_options(suite.working_folder(), options)
        .context("cannot read cargo's configuration")
}

/// The suite's command, with what an alias stands for in its place. A project may redefine `t`.
pub(crate) fn without_alias(suite: &Suite) -> Vec<String> {
    let mut words = suite.command.clone();
    let is_subcommand = |word: &String| !word.starts_with(['+', '-']);
    let Some(start) = position_of_cargo(&words).map(|position| position + 1) else {
        return words;
    };
    let mut aliases = None;
    while let Some(offset) = words[start..].iter().position(is_subcommand) {
        let position = start + offset;
        if ["test", "nextest"].contains(&&*words[position]) {
            break;
        }
        // cargo itself will say what is wrong with a configuration.
        let read = || {
            configuration(suite)
                .map(|config| config.alias)
                .unwrap_or_default()
        };
        // Each is used once, so a circle of them ends.
        let Some(alias) = aliases.get_or_insert_with(read).remove(&words[position]) else {
            break;
        };
        words.splice(position..=position, alias.list);
    }
    words
}

impl<'a> Invocation<'a> {
    pub(crate) fn of(suite: &'a Suite) -> Self {
        let command = &without_alias(suite);
        let subcommand = subcommand(command).unwrap_or(0..0);
        let mut cargo = command[..subcommand.start].to_vec();
        if command.is_empty() {
            cargo.push("cargo".into());
        }
        let mut own_words = command[subcommand.end..].to_vec();
        let mut later = own_words
            .iter()
            .position(|word| word == "--")
            .map_or(Vec::new(), |at| own_words.drain(at..).skip(1).collect());
        let nextest =
            (subcommand.len() == 2).then(|| Nextest::take_from(&cargo, &mut own_words, &mut later));
        for word in &mut cargo {
            if program_name(word) == "cargo-nextest" {
                *word = "cargo".into();
            }
        }
        words::take(&mut own_words, &["--message-format"], Value::Required);
        let mut flags: Vec<String> = Vec::new();
        let mut arguments = Vec::new();
        let mut is_value = false;
        for word in own_words {
            let is_flag = word.starts_with('-') || is_value;
            is_value = !is_value && takes_a_value(&word);
            // cargo hands any other word to the executables, as a name filter.
            if is_flag {
                flags.push(word);
            } else {
                arguments.push(word);
            }
        }
        Self {
            suite,
            cargo,
            flags,
            has_own_filter: !arguments.is_empty(),
            arguments: [arguments, later].concat(),
            nextest,
        }
    }

    /// The words before cargo's name.
    pub(crate) fn wrapper(&self) -> &[String] {
        &self.cargo[..position_of_cargo(&self.cargo).unwrap_or(0)]
    }

    pub(crate) fn archive(&self) -> Option<Archive> {
        let nextest = self.nextest.as_ref()?;
        let folder = self.suite.working_folder();
        Some(Archive {
            file: folder.join(nextest.archive.as_ref()?),
            workspace: files::clean(&folder.join(nextest.workspace.as_deref().unwrap_or("."))),
        })
    }

    fn has(&self, flag: &str) -> bool {
        self.flags
            .iter()
            .any(|own| own.split('=').next() == Some(flag))
    }

    /// Whether cargo itself would run doctests too.
    pub(crate) fn has_doctests(&self) -> bool {
        self.nextest.is_none()
            && !self.has_own_filter
            && !TARGET_FLAGS.iter().any(|flag| self.has(flag))
    }

    /// Whether the flags choose this target or, where they are not plain, may choose it.
    pub(crate) fn may_choose(&self, target: &Target) -> bool {
        let is_named = |flag| {
            self.values_of(&[flag])
                .any(|name| name == target.name || name.contains(files::WILDCARDS))
        };
        let is_plain = |flag: &&str| ["--lib", "--bin", "--test"].contains(flag);
        let given: Vec<_> = TARGET_FLAGS
            .into_iter()
            .filter(|flag| self.has(flag))
            .collect();
        if given.is_empty() || !given.iter().all(is_plain) {
            true
        } else if target.is_test() {
            is_named("--test")
        } else if target.is_bin() {
            is_named("--bin")
        } else {
            self.has("--lib") && !target.is_example() && !target.is_bench()
        }
    }

    pub(crate) fn spec(&self, subcommand: &[&str]) -> Spec {
        self.suite
            .spec(&self.cargo)
            .args(subcommand.iter().copied())
    }

    /// The values of an option that has these `names`.
    pub(crate) fn values_of<'b>(&'b self, names: &'b [&str]) -> impl Iterator<Item = &'b str> {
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
    pub(crate) fn chosen_packages(&self, metadata: &Metadata) -> HashSet<PackageId> {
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
        let excluded: Vec<_> = self.values_of(&["--exclude"]).collect();
        let packages: Vec<_> = if self.archive().is_some()
            || self.flags.iter().any(takes_more)
            || !names.iter().all(is_member)
        {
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
            .filter(|package| !excluded.contains(&package.name.as_str()))
            .map(|package| package.id.clone())
            .collect()
    }

    pub(crate) async fn metadata(&self, host: &Host) -> Result<Metadata> {
        if let Some(archive) = self.archive() {
            return Ok(
                on_a_thread("reading the archive", move || archive.contents())
                    .await?
                    .metadata,
            );
        }
        let manifest = self.values_of(&["--manifest-path"]).next();
        let spec = self
            .spec(&["metadata", "--no-deps", "--format-version=1"])
            .args(manifest.map(|path| format!("--manifest-path={path}")));
        let ran =
            run_when_there_is_room(host, &spec, self.suite.build_timeout, &host.cancelled).await?;
        ensure!(
            ran.succeeded(),
            "`cargo metadata` failed: {}",
            ran.complaint()
        );
        let json = ran.stdout.last().map_or("", String::as_str);
        serde_json::from_str(json).context("cannot read what `cargo metadata` printed")
    }
}
