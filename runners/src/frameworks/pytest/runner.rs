//! One run's pytest processes: what they have in common, and how each gets its session.

use std::cell::RefCell;

use anyhow::Result;

use super::run::history::History;
use super::run::relay::Relay;
use super::run::shared::PytestController;
use super::run::start::Starter;
use super::worker::session::PytestSession;
use crate::api::{Controller, Preparation, RequestSize, Runner, Session, WorkerSetting};

pub(super) struct PytestRunner {
    controller: PytestController,
}

impl PytestRunner {
    pub(super) fn new(preparation: Preparation<'_>) -> Result<Self> {
        Ok(Self {
            controller: PytestController {
                starter: Starter::new(preparation)?,
                is_narrowed: preparation.units.iter().any(|wanted| wanted.is_narrowed),
                relay: RefCell::new(Relay::default()),
                history: RefCell::new(History::default()),
                stage: Default::default(),
            },
        })
    }
}

impl Runner for PytestRunner {
    fn session(&self, setting: WorkerSetting) -> Box<dyn Session + '_> {
        Box::new(PytestSession::new(&self.controller, setting))
    }

    fn request_size(&self) -> RequestSize {
        RequestSize::ONE_TEST
    }

    fn controller(&self) -> Option<&dyn Controller> {
        Some(&self.controller)
    }

    fn failure_sets_exit_status(&self) -> bool {
        false
    }
}
