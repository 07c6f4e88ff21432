//! The suite's own command, with a trial's files in it.

use anyhow::{Result, ensure};
use camino::Utf8PathBuf;
use shardwatch_runners::{Line, files};

use super::options::Options;
use crate::follow::WHOLE_LINE;
use crate::lane::config::Lane;
use crate::lane::project;
use crate::lane::selection::{Pick, Tests};
use crate::shell;
use crate::supervise::{LaneRun, LineOf, Observer, follow_line, get_ready};

const FILES: &str = "{files}";
/// What a shell exits with when it cannot run or find a program.
const SHELL_REFUSALS: [i32; 2] = [126, 127];

pub(super) struct UserCommand {
    words: Vec<String>,
    /// The lane's folder, and the one that the command runs in.
    root: Utf8PathBuf,
    folder: Utf8PathBuf,
    /// How the latest trial ended that did so by itself.
    last_ending: Option<String>,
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
            last_ending: None,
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
        self.last_ending.clone().unwrap_or_default()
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
        let line = Line::new(self.words(&units), self.folder.clone());
        let mut lane = project::followed(run.lane.clone(), line);
        lane.timeouts.test.after *= stretch;
        lane.devices = None;
        // A command of which nothing is known may not take to being traced.
        lane.workers.forbid_tracing();
        // The command is given the files, so only a choice of tests is ours to make.
        let is_narrowed = picks.iter().all(|pick| pick.tests != Tests::All);
        let picks = if is_narrowed {
            picks.to_vec()
        } else {
            vec![Pick::whole(WHOLE_LINE)]
        };
        let own_run = LaneRun {
            stop: run.stop.clone(),
            ..LaneRun::trial(run.host, &lane, &[], &[], run.deadline.clone())
        };
        let Some(ready) = get_ready(&own_run, &picks, observer).await? else {
            return Ok(());
        };
        let exit =
            follow_line(&own_run, &*ready.runner, picks, LineOf::Bisection, observer).await?;
        if let Some((termination, output)) = exit {
            let is_refusal = termination
                .code()
                .is_some_and(|code| SHELL_REFUSALS.contains(&code));
            ensure!(
                !is_refusal || self.last_ending.is_some(),
                "the command {termination}:\n{output}"
            );
            let last_line = output.lines().last().unwrap_or_default();
            self.last_ending = Some(format!("{termination}: {last_line}"));
        }
        Ok(())
    }
}
