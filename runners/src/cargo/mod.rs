//! The cargo runner. Each test target is a unit, named by its source file. All are built once, and
//! then run directly.

mod build;
mod executables;
mod invocation;
mod libtest;
mod options;
mod targets;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use shardwatch_reports::record::Note;
use shardwatch_watchdog::{Deadline, Host};

use self::invocation::Invocation;
use crate::files::FINDING;
use crate::framework::{Detected, Framework, Preparation, Prepared};
use crate::ids::UnitId;
use crate::suite::Suite;

pub(crate) struct Cargo;

impl Framework for Cargo {
    fn name(&self) -> &'static str {
        "cargo"
    }

    fn mistake(&self, suite: &Suite) -> Option<&'static str> {
        let lacks_test =
            !suite.command.is_empty() && !suite.command.iter().any(|word| word == "test");
        let advice = "the cargo runner needs a `command` such as [\"cargo\", \"test\"]";
        suite
            .mistake_for_fixed_command()
            .or(lacks_test.then_some(advice))
    }

    fn project_files(&self) -> &'static [&'static str] {
        &["Cargo.toml"]
    }

    fn detect(
        &self,
        host: &Host,
        suite: &Suite,
        _has_rival: bool,
        _start_up_limit: Duration,
        deadline: &Deadline,
    ) -> Result<Option<Detected>> {
        let include = host.block_on_interruptible(
            FINDING,
            deadline.clone(),
            targets::default_patterns(host, suite),
        )?;
        Ok(Some(Detected {
            command: Some(vec!["cargo".into(), "test".into()]),
            include,
            exclude: None,
        }))
    }

    fn units(
        &self,
        host: &Host,
        suite: &Suite,
        files: Vec<UnitId>,
        deadline: &Deadline,
        notes: &mut Vec<Note>,
    ) -> Result<Vec<UnitId>> {
        host.block_on_interruptible(
            FINDING,
            deadline.clone(),
            targets::targets_among(host, suite, files, notes),
        )
    }

    fn selecting_arguments(&self, suite: &Suite, arguments: &[String]) -> Vec<String> {
        let invocation = Invocation::of(suite);
        let mut phrases = options::BUILD.selection(&invocation.flags);
        phrases.extend(options::LIBTEST.selection(&[&invocation.arguments, arguments].concat()));
        phrases
    }

    fn prepare<'a>(&self, preparation: Preparation<'a>) -> LocalBoxFuture<'a, Result<Prepared>> {
        Box::pin(build::build(preparation))
    }
}
