//! Takes a suite's `cargo test` line apart, and runs other cargo commands in the same way.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use cargo_metadata::{Metadata, PackageId};
use shardwatch_watchdog::{Host, Spec, run_when_there_is_room};

use super::options::FLAGS_WITH_A_VALUE;
use crate::suite::Suite;

pub(super) struct Invocation<'a> {
    suite: &'a Suite,
    /// The words before `test`.
    cargo: Vec<String>,
    /// For `cargo test` itself.
    pub flags: Vec<String>,
    /// For the test executables.
    pub arguments: Vec<String>,
}

impl<'a> Invocation<'a> {
    pub(super) fn of(suite: &'a Suite) -> Self {
        let mut words = suite.command.iter().cloned();
        let mut cargo: Vec<_> = words.by_ref().take_while(|word| word != "test").collect();
        if suite.command.is_empty() {
            cargo.push("cargo".into());
        }
        let mut flags: Vec<String> = Vec::new();
        let mut arguments = Vec::new();
        for word in words.by_ref().take_while(|word| word != "--") {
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
        arguments.extend(words);
        Self {
            suite,
            cargo,
            flags,
            arguments,
        }
    }

    pub(super) fn spec(&self, subcommand: &[&str]) -> Spec {
        self.suite
            .spec(&self.cargo)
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
    pub(super) fn chosen_packages(&self, metadata: &Metadata) -> HashSet<PackageId> {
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

    pub(super) async fn metadata(&self, host: &Host) -> Result<Metadata> {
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
