//! Writes `junit.xml`. XML cannot hold every character, so all text passes through `text`.

use std::borrow::Cow;
use std::io::{self, Write};

use anyhow::Result;
use quick_xml::Writer;
use quick_xml::events::{BytesCData, BytesDecl, Event};

use crate::model::attempts::Attempt;
use crate::stored::record::{Start, unit_path};
use crate::{Name, Outcome, Row, Run, text};

pub(crate) const FILE: &str = "junit.xml";
/// Longer times can come only from a damaged journal.
const MOST_SECONDS: f64 = 1e9;

type Xml<'a> = Writer<&'a mut dyn Write>;

pub(crate) fn write(run: &Run, out: &mut dyn Write) -> Result<()> {
    let mut xml = Writer::new(out);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("utf-8"), None)))?;
    xml.create_element("testsuites")
        .write_inner_content(|xml| {
            // One pass over the rows adds up each suite, and a second one follows to write it.
            let mut ahead = run.rows().peekable();
            let mut rows = run.rows();
            let mut number = 0;
            while let Some(first) = ahead.next() {
                let mut totals = Totals::default();
                totals.add(&first);
                while let Some(row) = ahead.next_if(|row| row.unit == first.unit) {
                    totals.add(&row);
                }
                let suite = Suite {
                    number,
                    name: &first.unit,
                    start: &run.shards[first.shard].start,
                    totals,
                };
                write_suite(xml, &suite, &mut rows)?;
                number += 1;
            }
            Ok(())
        })?;
    Ok(())
}

/// The element that marks a test with this outcome. A pass has none.
fn mark(outcome: Outcome) -> Option<&'static str> {
    match outcome {
        Outcome::Pass | Outcome::Xpass | Outcome::Flaky => None,
        Outcome::Skip | Outcome::Xfail | Outcome::Refused => Some("skipped"),
        Outcome::Fail | Outcome::StrictXpass => Some("failure"),
        _ => Some("error"),
    }
}

/// One unit's element.
struct Suite<'a> {
    number: usize,
    name: &'a str,
    start: &'a Start,
    totals: Totals,
}

#[derive(Default)]
struct Totals {
    tests: usize,
    errors: usize,
    failures: usize,
    skipped: usize,
    seconds: f64,
}

impl Totals {
    fn add(&mut self, row: &Row<'_>) {
        self.tests += 1;
        self.seconds += row.seconds;
        match mark(row.outcome) {
            None => {}
            Some("skipped") => self.skipped += 1,
            Some("failure") => self.failures += 1,
            Some(_) => self.errors += 1,
        }
    }
}

/// The suite's tests are the next ones in `rows`.
fn write_suite<'a>(
    xml: &mut Xml<'_>,
    suite: &Suite<'_>,
    rows: &mut impl Iterator<Item = Row<'a>>,
) -> io::Result<()> {
    let Suite {
        number,
        start,
        totals,
        ..
    } = suite;
    let name = text::one_line(suite.name);
    xml.create_element("testsuite")
        .with_attributes([
            ("id", &*number.to_string()),
            ("name", &name),
            ("package", &format!("testsuite/{name}")),
            ("tests", &totals.tests.to_string()),
            ("errors", &totals.errors.to_string()),
            ("failures", &totals.failures.to_string()),
            ("skipped", &totals.skipped.to_string()),
            ("hostname", "localhost"),
            ("timestamp", &text::timestamp(start.time)),
            ("time", &time(totals.seconds)),
        ])
        .write_inner_content(|xml| {
            for row in rows.take(totals.tests) {
                write_case(xml, &row, start.line.is_some())?;
            }
            Ok(())
        })?;
    Ok(())
}

fn time(seconds: f64) -> String {
    format!("{:.3}", seconds.clamp(0.0, MOST_SECONDS))
}

fn write_case(xml: &mut Xml<'_>, row: &Row<'_>, is_from_line: bool) -> io::Result<()> {
    let (classname, name) = pytest_names(row, is_from_line);
    let case = xml.create_element("testcase").with_attributes([
        ("name", &*text::one_line(&name)),
        ("time", &time(row.seconds)),
        ("classname", &text::one_line(&classname)),
        ("file", &text::one_line(unit_path(&row.unit))),
    ]);
    if row.outcome == Outcome::Pass && row.device.is_none() && row.properties.is_empty() {
        case.write_empty()?;
    } else {
        case.write_inner_content(|xml| {
            write_properties(xml, row.properties)?;
            write_outcome(xml, row)
        })?;
    }
    Ok(())
}

fn write_properties(xml: &mut Xml<'_>, properties: &[(String, String)]) -> io::Result<()> {
    if properties.is_empty() {
        return Ok(());
    }
    xml.create_element("properties")
        .write_inner_content(|xml| {
            for (name, value) in properties {
                xml.create_element("property")
                    .with_attributes([
                        ("name", &*text::one_line(name)),
                        ("value", &text::one_line(value)),
                    ])
                    .write_empty()?;
            }
            Ok(())
        })?;
    Ok(())
}

fn write_outcome(xml: &mut Xml<'_>, row: &Row<'_>) -> io::Result<()> {
    // Consumers each read a different one of type, message and body, so all three name the outcome.
    let outcome = row.outcome.name();
    let mut message = outcome.to_owned();
    if !row.message.is_empty() {
        message += &format!(": {}", text::one_line(&row.message));
    }
    let body = format!("{message}\n\n{}", row.detail);
    let mut output = Vec::new();
    match mark(row.outcome) {
        Some(element) => {
            xml.create_element(element)
                .with_attributes([("type", outcome), ("message", &message)])
                .write_inner_content(|xml| write_text(xml, body.trim_end()))?;
        }
        None if row.outcome == Outcome::Pass => {}
        None => output.push(body.trim_end().to_owned()),
    }
    write_earlier_attempts(xml, row)?;
    output.extend(row.device.map(|device| format!("device: {device}")));
    if !output.is_empty() {
        xml.create_element("system-out")
            .write_inner_content(|xml| write_text(xml, &output.join("\n")))?;
    }
    Ok(())
}

/// In the elements that nextest and Surefire use, which services for flaky tests read.
fn write_earlier_attempts(xml: &mut Xml<'_>, row: &Row<'_>) -> io::Result<()> {
    let is_flaky = row.outcome == Outcome::Flaky;
    // A framework that retries by itself gives one result for all its attempts.
    if is_flaky && row.attempts.is_empty() {
        let attempt = Attempt {
            outcome: Outcome::Fail,
            seconds: 0.0,
            place: None,
            device: Name::default(),
            message: row.message.to_string(),
            detail: String::new(),
        };
        return write_attempt(xml, "flaky", &attempt);
    }
    let red = row
        .attempts
        .iter()
        .filter(|attempt| attempt.outcome.is_red());
    let red = Vec::from_iter(red);
    // Of a red test's attempts, one is its `failure` or `error`.
    let (kind, earlier) = match is_flaky {
        true => ("flaky", &red[..]),
        false => ("rerun", &red[..red.len().saturating_sub(1)]),
    };
    earlier
        .iter()
        .try_for_each(|attempt| write_attempt(xml, kind, attempt))
}

fn write_attempt(xml: &mut Xml<'_>, kind: &str, attempt: &Attempt) -> io::Result<()> {
    let element = match mark(attempt.outcome) {
        Some("failure") => format!("{kind}Failure"),
        _ => format!("{kind}Error"),
    };
    xml.create_element(element)
        .with_attributes([
            ("type", attempt.outcome.name()),
            ("message", &text::one_line(&attempt.message)),
            ("time", &time(attempt.seconds)),
        ])
        .write_inner_content(|xml| {
            xml.create_element("stackTrace")
                .write_inner_content(|xml| write_text(xml, &attempt.detail))?;
            Ok(())
        })?;
    Ok(())
}

/// A `]]>` in the text is kept by splitting it across two sections.
fn write_text(xml: &mut Xml<'_>, text: &str) -> io::Result<()> {
    for section in BytesCData::escaped(&text::plain(text)) {
        xml.write_event(Event::CData(section))?;
    }
    Ok(())
}

/// The `classname` and `name` that pytest gives: `::` separates only before the parameters.
///
/// In a configured lane, a result of a whole file has that file's name, which tools already rely on.
fn pytest_names<'a>(row: &'a Row<'_>, is_from_line: bool) -> (String, Cow<'a, str>) {
    let module = row.module.unwrap_or(&row.unit);
    let dotted = module
        .strip_suffix(".py")
        .unwrap_or(module)
        .replace('/', ".");
    let Some(name) = row.name else {
        if is_from_line && module.ends_with(".py") {
            return (String::new(), dotted.into());
        }
        return (dotted, Cow::Borrowed(&row.unit));
    };
    match name[..name.find('[').unwrap_or(name.len())].rfind("::") {
        Some(at) => (
            format!("{dotted}.{}", name[..at].replace("::", ".")),
            name[at + 2..].into(),
        ),
        None => (dotted, name.into()),
    }
}
