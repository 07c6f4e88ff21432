//! Reads the console reporter's account of one failure or skip.

use crate::support::test_cases::Failure;

/// Further lines of one account are dropped.
const MOST_LINES: usize = 400;
/// This stands for the expression where an exception has come from outside any assertion.
const NO_EXPRESSION: &str = "{Unknown expression after the reported line}";

/// The indented lines of an account belong to the label before them.
#[derive(Clone, Copy, PartialEq)]
enum Label {
    Expression,
    Expansion,
    Infos,
    Exception,
    Explicit,
}

const LABELS: [(&str, Label); 4] = [
    ("with expansion:", Label::Expansion),
    ("with message", Label::Infos),
    ("due to unexpected exception", Label::Exception),
    ("explicitly with message", Label::Explicit),
];

pub(super) struct Assertion {
    pub is_skip: bool,
    place: String,
    label: Label,
    lines: Vec<(Label, String)>,
}

impl Assertion {
    pub(super) fn starting_with(line: &str) -> Option<Self> {
        let skipped = line.strip_suffix(": SKIPPED:");
        let place = line.strip_suffix(": FAILED:").or(skipped)?;
        // Microsoft's compiler has the line number in parentheses.
        let has_line_number = place.trim_end_matches(')').ends_with(char::is_numeric);
        has_line_number.then(|| Self {
            is_skip: skipped.is_some(),
            place: place.into(),
            label: Label::Expression,
            lines: Vec::new(),
        })
    }

    pub(super) fn push(&mut self, line: String) {
        if let Some((_, label)) = LABELS.iter().find(|(start, _)| line.starts_with(start)) {
            self.label = *label;
        } else if self.lines.len() < MOST_LINES {
            self.lines.push((self.label, line.trim().into()));
        }
    }

    /// What the test has given to `SKIP` or `FAIL`.
    pub(super) fn explicit_message(&self) -> String {
        self.lines_of(Label::Explicit).join(" ")
    }

    pub(super) fn failure<'a>(&self, sections: &'a [String]) -> Failure<'a> {
        let told = [Label::Exception, Label::Explicit].map(|label| self.lines_of(label));
        let told = told.concat();
        // Catch2 wraps a long text, and does not show what it had in place of each break.
        let mut texts = Vec::from([" ", "", "\n"].map(|separator| told.join(separator)));
        texts.dedup();
        texts.retain(|text| !text.is_empty());
        Failure {
            place: Some(self.place.clone()),
            sections,
            message: self.message(),
            infos: Vec::from_iter(self.lines_of(Label::Infos).into_iter().map(String::from)),
            texts,
        }
    }

    fn message(&self) -> String {
        let [expression, expansion, exception] =
            [Label::Expression, Label::Expansion, Label::Exception]
                .map(|label| self.lines_of(label).join(" "));
        let call = expression.strip_suffix(" )");
        let expression = match call.and_then(|call| call.split_once("( ")) {
            Some((kind, inside)) => format!("{kind}({inside})"),
            None => expression,
        };
        let has_expression = !expression.is_empty() && expression != NO_EXPRESSION;
        match self.label {
            Label::Exception if has_expression => format!("{expression} threw: {exception}"),
            Label::Exception => format!("unexpected exception: {exception}"),
            Label::Explicit => self.explicit_message(),
            _ if !has_expression => "it failed explicitly".into(),
            _ if expansion.is_empty() => expression,
            _ => format!("{expression}, with {expansion}"),
        }
    }

    fn lines_of(&self, wanted: Label) -> Vec<&str> {
        let lines = self.lines.iter().filter(|(label, _)| *label == wanted);
        lines.map(|(_, line)| line.as_str()).collect()
    }
}
