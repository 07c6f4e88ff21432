//! Chooses the reporters of one process: those of the line that it can keep, and the ones we read.

use anyhow::Result;

use super::console;
use super::listing::Way;
use super::options::{Arguments, name_of_reporter};
use crate::support::executable::{self, Executables};
use crate::support::xml::XmlUse;

/// Any other reporter captures what tests write to `std::cout` and `std::cerr`, or may do so.
const NOT_CAPTURING: [&str; 3] = ["console", "compact", "tap"];

#[derive(Default)]
pub(super) struct Reporting {
    /// The line's own, but for XML that can come from our reporter.
    reporters: Vec<String>,
    pub xml_use: XmlUse,
    /// On the line's own reports that the process leaves unwritten.
    pub notes: Vec<String>,
    /// The line's console reporter prints.
    pub has_console: bool,
}

impl Reporting {
    /// Version 2 has one reporter at a time, which must be the one that we read.
    pub(super) fn new(
        arguments: &Arguments,
        executables: &Executables,
        way: Way,
        is_whole_line: bool,
    ) -> Result<Self> {
        let has_several = way != Way::Version2;
        let mut reporting = Self::default();
        for printer in &arguments.printers {
            let name = name_of_reporter(printer);
            if name == "xml" {
                reporting.xml_use = XmlUse::Console;
            } else if has_several {
                reporting.has_console |= name == "console";
                reporting.reporters.push(printer.clone());
            } else if name != "console" {
                let note =
                    format!("Catch2 2 has one reporter at a time, so `{printer}` needs a file");
                reporting.notes.push(note);
            }
        }
        for (reporter, file) in &arguments.reporters {
            if is_whole_line && has_several {
                reporting.reporters.push(reporter.clone());
            } else if is_whole_line && name_of_reporter(reporter) == "xml" {
                reporting.xml_use = executables.xml_file(file)?;
            } else if arguments.junit.as_ref() != Some(file) {
                reporting.notes.push(executable::note_on_report(file));
            }
        }
        Ok(reporting)
    }

    /// Whether the line's own reporters leave the tests their streams, and print on standard output.
    /// Only there can we take our durations out again.
    pub(super) fn suits_the_console(&self) -> bool {
        let suits = |reporter: &String| {
            NOT_CAPTURING.contains(&name_of_reporter(reporter).as_str())
                && !reporter.replace("::out=-", "").contains("::out=")
        };
        matches!(self.xml_use, XmlUse::None) && self.reporters.iter().all(suits)
    }

    pub(super) fn words_for_the_console(&self) -> Vec<String> {
        let mut ours = vec![console::VERDICT_REPORTER];
        if !self.has_console {
            ours.insert(0, "console::out=-");
        }
        let mut words = self.words_with(&ours);
        words.extend(console::FLUSHING_WORDS.map(String::from));
        words
    }

    /// Only one reporter may leave unsaid where it prints, and version 2 cannot be told.
    pub(super) fn words_for_xml(&self) -> Vec<String> {
        let is_alone = self.reporters.is_empty();
        self.words_with(&[if is_alone { "xml" } else { "xml::out=-" }])
    }

    fn words_with(&self, ours: &[&str]) -> Vec<String> {
        let theirs = self.reporters.iter().map(String::as_str);
        let all = theirs.chain(ours.iter().copied());
        all.flat_map(|reporter| ["--reporter".into(), reporter.into()])
            .collect()
    }
}
