//! Judges a test that has a process of its own by GoogleTest's report, where its printed lines cannot
//! be followed.

use shardwatch_watchdog::Termination;

use crate::api::Event;
use crate::frameworks::gtest::report::ReportFile;
use crate::model::{Status, TestName};
use crate::support::single_process::{ExitJudge, ExitVerdict};

pub(crate) struct ReportJudge {
    pub name: TestName,
    pub report: ReportFile,
}

impl ExitJudge for ReportJudge {
    fn judge(
        &mut self,
        termination: &Termination,
        _output: &mut String,
        _events: &mut Vec<Event>,
    ) -> ExitVerdict {
        let report = self
            .report
            .read()
            .and_then(|mut all| all.remove(&*self.name));
        match (report, termination.code()) {
            (Some(report), Some(code)) if code == 0 || report.status == Status::Failed => {
                report.into()
            }
            (Some(_), Some(_)) => ExitVerdict::ByStatus,
            _ => ExitVerdict::Unfinished,
        }
    }
}
