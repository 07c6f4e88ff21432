//! The suite's own command, with a trial's files in it.

use anyhow::{Result, ensure};
use camino::Utf8PathBuf;
use shardwatch_runners::{ObservedCommand, files};
use shardwatch_watchdog::Stop;

use super::options::Options;
use super::watch::Watch;
use crate::devices::Roster;
use crate::lane::config::Lane;
use crate::lane::selection::{Pick, Tests};
use crate::shell;
use crate::supervise::{LaneRun, Observer, RunContext, supervise};

const FILES: &str = "{files}";

pub(super) struct UserCommand {
    words: Vec<String>,
    /// The lane's folder, and the one that the command runs in.
    root: Utf8PathBuf,
    folder: Utf8PathBuf,
    runner: ObservedCommand,
}

impl UserCommand {
    pub(super) fn new(lane: &Lane, options: &Options) -> Result<Self> {
        ensure!(
            options.command.iter().any(|word| word.contains(FILES)),
            "the command needs {FILES} where the files go, as in `-- {} {FILES}`",
            lane.framework.name()
        );
        Ok(Self {
            words: options.command.clone(),
            root: lane.root().to_owned(),
            folder: options.folder.clone(),
            runner: ObservedCommand::new(lane.root().to_owned(), options.folder.clone()),
        })
    }

    /// The command for `units`. Inside a longer word, such as a shell's script, they are quoted.
    pub(super) fn words(&self, units: &[impl AsRef<str>]) -> Vec<String> {
        let path = |unit: &str| {
            shell::path_from(
                &self.folder,
                files::clean(&files::on_disk(&self.root, unit)),
            )
        };
        let paths: Vec<_> = units.iter().map(|unit| path(unit.as_ref())).collect();
        let expand = |word: &String| {
            if word == FILES {
                paths.clone()
            } else {
                vec![word.replace(FILES, &shell::words(&paths))]
            }
        };
        self.words.iter().flat_map(expand).collect()
    }

    /// How the latest trial ended, if it did so by itself.
    pub(super) fn last_ending(&self) -> String {
        self.runner.last_ending()
    }

    /// Runs one trial, with the lane's `test-timeout` multiplied by `stretch`.
    pub(super) async fn run(
        &mut self,
        run: &LaneRun<'_>,
        picks: &[Pick],
        stretch: u32,
        observer: &mut Observer<'_>,
    ) -> Result<()> {
        let units: Vec<_> = picks.iter().map(|pick| &pick.unit).collect();
        let tests = picks.iter().map(|pick| match &pick.tests {
            Tests::Exactly(names) => Some((&pick.unit, names)),
            Tests::All | Tests::Typed(_) => None,
        });
        self.runner.set(self.words(&units), tests.collect());
        let context = RunContext {
            run,
            runner: &self.runner,
            devices: &Roster::default(),
            halt: Stop::default(),
            slots: 1,
        };
        let mut watch = Watch::new(run.lane.timeouts.test.after * stretch, run.origin);
        supervise(&context, &mut watch, observer).await
    }
}
