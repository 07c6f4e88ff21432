//! The suite's own command, with a trial's files in it and our plugin in its environment.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use shardwatch_reports::text;

use super::Options;
use super::watch::{Ended, Subject, watch};
use crate::config::Lane;
use crate::runners::pytest;
use crate::scheduler::Observer;
use crate::selection::{Pick, Tests};
use crate::stop::Stop;
use crate::watchdog::{Channel, CommandLine, Exit, Tree};
use crate::{Host, shell};

const FILES: &str = "{files}";

pub(super) struct UserCommand {
    words: Vec<String>,
    folder: PathBuf,
    /// False once the command has turned out to lose our plugin on the way to pytest.
    takes_plugin: bool,
    /// How the latest trial ended, if it did so by itself.
    pub last_words: String,
    has_run: bool,
}

impl UserCommand {
    pub(super) fn new(options: &Options) -> Result<Self> {
        ensure!(
            options.command.iter().any(|word| word.contains(FILES)),
            "the command needs {FILES} where the files go, as in `-- pytest {FILES}`"
        );
        Ok(Self {
            words: options.command.clone(),
            folder: options.folder.clone(),
            takes_plugin: true,
            last_words: String::new(),
            has_run: false,
        })
    }

    /// Inside a longer word, such as the script of `sh -c`, the files are quoted for a shell.
    pub(super) fn words(&self, root: &Path, units: &[&String]) -> Vec<String> {
        let files: Vec<_> = units
            .iter()
            .map(|unit| shell::path_from(&self.folder, &path_clean::clean(root.join(unit))))
            .collect();
        let expand = |word: &String| {
            if word == FILES {
                files.clone()
            } else {
                vec![word.replace(FILES, &shell::line(&files))]
            }
        };
        self.words.iter().flat_map(expand).collect()
    }

    pub(super) async fn run(
        &mut self,
        host: &Host,
        lane: &Lane,
        picks: &[Pick],
        stretch: u32,
        stop: &Stop,
        observer: &mut Observer<'_>,
    ) -> Result<()> {
        let folder = tempfile::tempdir_in(host.keepers.scratch()?)?;
        let kept = picks.iter().map(|pick| match &pick.tests {
            Tests::Exactly(names) => Some((path_clean::clean(lane.root.join(&pick.unit)), names)),
            _ => None,
        });
        std::fs::write(
            folder.path().join("keep"),
            serde_json::to_vec(&kept.collect::<Option<BTreeMap<_, _>>>())?,
        )?;
        let units: Vec<_> = picks.iter().map(|pick| &pick.unit).collect();
        let mut command = CommandLine {
            env: lane.env.clone(),
            ..CommandLine::new(self.words(&lane.root, &units), &self.folder)
        };
        if self.takes_plugin {
            let plugins = command
                .lookup("PYTEST_PLUGINS")
                .into_iter()
                .chain([format!("{}.observer", pytest::PACKAGE)]);
            command = pytest::with_plugin(command.clone(), host.keepers.scratch()?)?
                .env(
                    "PYTEST_PLUGINS",
                    plugins
                        .filter(|name| !name.is_empty())
                        .collect::<Vec<_>>()
                        .join(","),
                )
                .env("SHARDWATCH_OBSERVER", folder.path().to_string_lossy());
        }
        let tree = Tree::spawn(
            &host.keepers,
            &command,
            Channel::Named(folder.path().join("events")),
        )?;
        let subject = Subject {
            host,
            lane,
            stop,
            folder: folder.path(),
            limit: lane.test_timeout * stretch,
        };
        let is_first = !std::mem::replace(&mut self.has_run, true);
        let Ended {
            exit: Some(exit),
            output,
            was_visible,
        } = watch(subject, tree, observer).await?
        else {
            return Ok(());
        };
        self.last_words = format!("{exit}: {}", text::last_lines(&output, 1).concat());
        let was_refused = matches!(exit, Exit::Code(126 | 127))
            || (was_visible && exit == Exit::Code(pytest::USAGE_ERROR));
        ensure!(
            !(is_first && was_refused),
            "the command {exit}:\n{}",
            text::last_lines(&output, 6).join("\n")
        );
        // A wrapper that sets PYTHONPATH for itself leaves pytest asking for a plugin that it
        // cannot find.
        if !was_visible
            && output.contains(&format!("{}.observer", pytest::PACKAGE))
            && std::mem::take(&mut self.takes_plugin)
        {
            return Box::pin(self.run(host, lane, picks, stretch, stop, observer)).await;
        }
        Ok(())
    }
}
