//! Gathers what the XML says of the running test.

use super::scanner::Tag;
use crate::support::test_cases::{Failure, Findings};

/// Further texts of one assertion are dropped.
const MOST_PARTS: usize = 50;

#[derive(Default)]
pub(super) struct Current {
    /// `None` for a test that was not asked for, but that a name's wildcard has matched.
    pub position: Option<usize>,
    pub name: String,
    /// How many tests of a process that it has started are open.
    pub nested: usize,
    pub sections: Vec<String>,
    /// The open assertion, and the texts within it or, for Catch2, before it.
    pub assertion: Option<Tag>,
    pub parts: Vec<(&'static str, String)>,
    pub findings: Findings,
    pub death: Option<Death>,
    pub has_succeeded: Option<bool>,
}

/// The framework's handler has caught a fatal signal, and writes the rest of the document. That may
/// be in a forked child, whose parent then goes on with the test.
pub(super) struct Death {
    /// The test's, from before the signal.
    problems: usize,
    sections: Vec<String>,
}

impl Current {
    fn take_fatal_signal(&mut self) {
        self.death.get_or_insert(Death {
            problems: self.findings.problems.len(),
            sections: self.sections.clone(),
        });
    }

    /// The document has ended. Whatever follows is from a process that has outlived the signal.
    pub(super) fn take_end_of_document(&mut self) {
        if let Some(death) = self.death.take() {
            self.findings.problems.truncate(death.problems);
            self.sections = death.sections;
            self.has_succeeded = None;
        }
    }

    pub(super) fn take_text(&mut self, tag: &Tag, text: String) {
        match tag.name {
            "Skip" => self.findings.skip_reason = Some(text),
            "FatalErrorCondition" => self.take_fatal_signal(),
            "Exception" if tag.get("crash") == "true" => self.take_fatal_signal(),
            "Exception" | "Failure" if self.assertion.is_none() => {
                self.parts.push((tag.name, text.clone()));
                let start = if tag.name == "Exception" {
                    "unexpected exception: "
                } else {
                    ""
                };
                self.add_problem(tag, format!("{start}{text}"));
            }
            name if self.parts.len() < MOST_PARTS => self.parts.push((name, text)),
            _ => {}
        }
    }

    /// Returns what it has said, if it is no failure.
    pub(super) fn end_assertion(&mut self) -> Option<String> {
        let tag = self.assertion.take()?;
        let part = |wanted| {
            self.parts
                .iter()
                .find(|(name, _)| *name == wanted)
                .map(|(_, text)| text.as_str())
        };
        let kind = tag.get("type");
        let mut message = match part("Original") {
            Some(original) => format!("{kind}({original})"),
            None => part("Text").unwrap_or(kind).to_owned(),
        };
        match (part("Exception"), part("Expanded")) {
            (Some(exception), _) => message += &format!(" threw: {exception}"),
            (None, Some(expanded)) if Some(expanded) != part("Original") => {
                message += &format!(", with {expanded}")
            }
            _ => {}
        }
        if tag.get("success") == "true" || kind.starts_with("WARN") {
            self.findings.has_passed_somewhere |= tag.get("success") == "true";
            self.parts.clear();
            return Some(format!("{message}\n"));
        }
        self.add_problem(&tag, message);
        None
    }

    fn add_problem(&mut self, tag: &Tag, message: String) {
        let parts = std::mem::take(&mut self.parts);
        let texts_of = |names: &[&str]| {
            let named = parts.iter().filter(|(name, _)| names.contains(name));
            named.map(|(_, text)| text.clone()).collect()
        };
        let file = tag.get("filename");
        self.findings.add(Failure {
            place: (!file.is_empty()).then(|| format!("{file}:{}", tag.get("line"))),
            sections: &self.sections,
            message,
            infos: texts_of(&["Info"]),
            texts: texts_of(&["Exception", "Failure", "Text"]),
        });
    }
}
