//! Gives each of a run's pytest processes its session.

use super::run::shared::PytestController;
use super::worker::session::PytestSession;
use crate::api::{Controller, RequestSize, Runner, Session, WorkerSetting};

impl Runner for PytestController {
    fn session(&self, setting: WorkerSetting) -> Box<dyn Session + '_> {
        Box::new(PytestSession::new(self, setting))
    }

    fn request_size(&self) -> RequestSize {
        RequestSize::ONE_TEST
    }

    fn controller(&self) -> Option<&dyn Controller> {
        Some(self)
    }

    fn failure_sets_exit_status(&self) -> bool {
        false
    }
}
