//! Writes `junit.xml`. `junit-report` sanitises nothing, so all text passes through this module's
//! guards.

use std::io::Write;

use anyhow::Result;
use junit_report::{Duration, OffsetDateTime, Report, TestCase, TestResult, TestSuite};

use crate::record::unit_path;
use crate::{Outcome, Row, Run, text};

pub(crate) const FILE: &str = "junit.xml";

pub(crate) fn write(run: &Run, out: &mut dyn Write) -> Result<()> {
    let mut report = Report::new();
    let mut rows = run.rows().peekable();
    while let Some(first) = rows.next() {
        let mut suite = TestSuite::new(&text::one_line(&first.unit));
        let started =
            OffsetDateTime::from_unix_timestamp(run.shards[first.shard].start.time as i64);
        suite.set_timestamp(
            started
                .ok()
                .filter(|time| time.year() >= 0)
                .unwrap_or(OffsetDateTime::UNIX_EPOCH),
        );
        suite.add_testcase(case(&first));
        while let Some(row) = rows.next_if(|row| row.unit == first.unit) {
            suite.add_testcase(case(&row));
        }
        suite.testcases.shrink_to_fit();
        report.add_testsuite(suite);
    }
    report.write_xml(out).map_err(|error| match error {
        junit_report::Error::Io(error) => error.into(),
        other => other.into(),
    })
}

fn case(row: &Row<'_>) -> TestCase {
    let (classname, name) = pytest_names(row);
    let device = row.device.map(|device| format!("device: {device}"));
    let (result, mut system_out) = match row.outcome {
        Outcome::Pass => (TestResult::Success, None),
        outcome => {
            // Consumers each read a different one of type, message and body, so all three name the
            // outcome.
            let type_ = outcome.name().to_owned();
            let message = match row.message.is_empty() {
                true => type_.clone(),
                false => format!("{type_}: {}", text::one_line(&row.message)),
            };
            let cause = Some(cdata(format!("{message}\n\n{}", row.detail).trim_end()));
            match outcome {
                Outcome::Xpass | Outcome::Flaky => (TestResult::Success, cause),
                Outcome::Skip | Outcome::Xfail | Outcome::Refused => (
                    TestResult::SkippedWithCause {
                        type_,
                        message,
                        cause,
                    },
                    None,
                ),
                Outcome::Fail | Outcome::StrictXpass => (
                    TestResult::Failure {
                        type_,
                        message,
                        cause,
                    },
                    None,
                ),
                _ => (
                    TestResult::Error {
                        type_,
                        message,
                        cause,
                    },
                    None,
                ),
            }
        }
    };
    if let Some(device) = device.as_deref().map(cdata) {
        system_out =
            Some(system_out.map_or(device.clone(), |earlier| format!("{earlier}\n{device}")));
    }
    TestCase {
        name: text::one_line(name).into_owned(),
        classname: Some(text::one_line(&classname).into_owned()),
        filepath: Some(text::one_line(unit_path(&row.unit)).into_owned()),
        time: Duration::saturating_seconds_f64(row.seconds.min(1e9)),
        result,
        system_out,
        system_err: None,
    }
}

/// The `classname` and `name` that pytest gives: `::` separates only before the parameters.
fn pytest_names<'a>(row: &'a Row<'_>) -> (String, &'a str) {
    let module = row.module.unwrap_or(&row.unit);
    let module = module
        .strip_suffix(".py")
        .unwrap_or(module)
        .replace('/', ".");
    let Some(name) = row.name else {
        return (module, &row.unit);
    };
    match name[..name.find('[').unwrap_or(name.len())].rfind("::") {
        Some(at) => (
            format!("{module}.{}", name[..at].replace("::", ".")),
            &name[at + 2..],
        ),
        None => (module, name),
    }
}

/// Text for a CDATA section. A `]]>` is kept by splitting it across two sections.
fn cdata(text: &str) -> String {
    text::plain(text).replace("]]>", "]]]]><![CDATA[>")
}
