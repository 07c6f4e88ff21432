//! Starts a harness's processes, each for as many tests as it should have.

use std::rc::Rc;

use anyhow::{Context, Result};
use shardwatch_watchdog::Channel;

use super::follower::Follower;
use super::harness::Giving;
use super::known::{Known, Unlisted};
use super::listing::Listing;
use crate::api::{ProcessFolder, RequestSize, Suite, WorkerSetting};
use crate::model::{Absence, TestName, UnitId};
use crate::support::batch::{Launch, Launcher, RunArguments};

/// A larger request would cost time whenever it is handed back.
const MOST_IN_A_REQUEST: usize = 5000;
const CANNOT_WRITE: &str = "cannot write a temporary file for the harness";

pub(super) struct CustomLauncher {
    pub suite: Suite,
    pub known: Rc<Known>,
}

impl CustomLauncher {
    /// The first tests of the batch. A suspect comes alone.
    fn tests_for_one_process(&self, batch: &RunArguments<'_>) -> Vec<TestName> {
        let known = &self.known;
        let suspects = known.suspects.borrow();
        let mut room = RequestSize::COMMAND_LINE.bytes;
        let mut tests: Vec<TestName> = Vec::new();
        for (_, name) in batch.names().take(known.most_tests.get()) {
            let is_full = match known.harness.giving() {
                Giving::OneTest => true,
                Giving::Words => room == 0,
                Giving::File => false,
            };
            let must_be_apart = |first| suspects.contains(first) || suspects.contains(name);
            if tests
                .first()
                .is_some_and(|first| is_full || must_be_apart(first))
            {
                break;
            }
            room = room.saturating_sub(name.len() + RequestSize::COMMAND_LINE.bytes_per_name);
            tests.push(name.clone());
        }
        tests
    }

    fn command_for(&self, tests: &[TestName], folder: &ProcessFolder) -> Result<Vec<String>> {
        let harness = &self.known.harness;
        let listed = self.known.listed.borrow();
        let arguments: Vec<_> = tests.iter().map(|name| listed.argument_for(name)).collect();
        let file = folder.file("tests.txt");
        if harness.giving() == Giving::File {
            std::fs::write(&file, arguments.join("\n") + "\n").context(CANNOT_WRITE)?;
        }
        Ok(harness.run_command(&arguments, &file, &Follower::own_files(folder)))
    }
}

fn new_folder(setting: &WorkerSetting) -> Result<ProcessFolder> {
    let folder = setting.folder()?;
    std::fs::create_dir(Follower::own_files(&folder)).context(CANNOT_WRITE)?;
    Ok(folder)
}

impl Launcher for CustomLauncher {
    fn absence(&self, _unit: &UnitId) -> Option<Absence> {
        None
    }

    fn request_size(&self) -> RequestSize {
        let harness = &self.known.harness;
        match harness.giving() {
            _ if harness.list_is_partial => RequestSize::COMMAND_LINE,
            Giving::OneTest => RequestSize::ONE_TEST,
            Giving::Words | Giving::File => RequestSize {
                tests: MOST_IN_A_REQUEST,
                ..RequestSize::ONE_TEST
            },
        }
    }

    fn list(&self, _unit: &UnitId, setting: &WorkerSetting) -> Result<Launch> {
        let folder = new_folder(setting)?;
        let words = self
            .known
            .harness
            .list_command(&Follower::own_files(&folder));
        let spec = setting.spec(words, self.suite.working_folder());
        let listing = Listing::new(self.known.clone(), folder);
        Ok(Launch::new(spec.channel(Channel::Stdout), listing))
    }

    fn run(&self, batch: &RunArguments<'_>, setting: &WorkerSetting) -> Result<Launch> {
        let known = &self.known;
        let harness = &known.harness;
        let folder = new_folder(setting)?;
        let is_unfiltered = harness.list_is_partial
            && batch.is_whole_unit
            && known.suspects.borrow().is_empty()
            && known.unlisted.get() != Unlisted::Begun;
        if is_unfiltered {
            known.unlisted.set(Unlisted::Begun);
        }
        let tests = match is_unfiltered {
            true => batch.names().map(|(_, name)| name.clone()).collect(),
            false => self.tests_for_one_process(batch),
        };
        let words = match is_unfiltered {
            true => harness.invocation.running.clone(),
            false => self.command_for(&tests, &folder)?,
        };
        let mut spec = setting.spec(words, self.suite.working_folder());
        if harness.stdout_only {
            spec = spec.channel(Channel::Stdout);
        }
        let mut events = Vec::new();
        let output = setting.capture();
        let follower = Follower::new(known.clone(), tests, is_unfiltered, output, folder);
        follower.guess_start(&mut events);
        Ok(Launch {
            events,
            ..Launch::new(spec, follower)
        })
    }

    fn why_too_little_ran(&self) -> Option<String> {
        self.known.why_too_little_ran()
    }
}
