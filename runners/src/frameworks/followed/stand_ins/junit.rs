//! Joins the JUnit files of a harness's rounds, since the script may read or move that file next.

use std::collections::HashMap;
use std::fmt::Write;

use anyhow::Result;
use indexmap::IndexMap;
use quick_xml::escape::escape;
use roxmltree::{Document, Node};

const SUITES: &str = "testsuites";
/// The elements that say how a test has not passed, and the attribute that counts each.
const MARKS: [(&str, &str); 3] = [
    ("failure", "failures"),
    ("error", "errors"),
    ("skipped", "skipped"),
];

/// A test's class and name, and how many of the same have come before it in its file.
type Key<'a> = ((Option<&'a str>, Option<&'a str>), usize);

/// `rounds` are the files' texts, the oldest first. A test is as the last round that ran it has it.
pub(super) fn joined(rounds: &[String]) -> Result<String> {
    let documents = rounds.iter().map(|text| Document::parse(text));
    let documents = documents.collect::<Result<Vec<_>, _>>()?;
    let mut suites: IndexMap<&str, IndexMap<Key<'_>, Node<'_, '_>>> = IndexMap::new();
    for document in &documents {
        let mut counts = HashMap::new();
        let is_a_test = |node: &Node<'_, '_>| node.has_tag_name("testcase");
        for test in document.descendants().filter(is_a_test) {
            let suite = test.parent().and_then(|suite| suite.attribute("name"));
            let name = (test.attribute("classname"), test.attribute("name"));
            let count = counts.entry(name).or_insert(0);
            *count += 1;
            let tests = suites.entry(suite.unwrap_or_default()).or_default();
            let kept = tests.entry((name, *count)).or_insert(test);
            if !has(test, "skipped") {
                *kept = test;
            }
        }
    }
    let mut text = String::new();
    for (name, tests) in &suites {
        write_suite(&mut text, name, &Vec::from_iter(tests.values().copied()))?;
    }
    let mut roots = documents.iter().map(Document::root_element);
    if suites.len() != 1 || roots.any(|root| root.has_tag_name(SUITES)) {
        text = format!("<{SUITES}>\n{text}</{SUITES}>\n");
    }
    Ok(format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{text}"
    ))
}

fn has(test: Node<'_, '_>, element: &str) -> bool {
    test.children().any(|child| child.has_tag_name(element))
}

fn write_suite(text: &mut String, name: &str, tests: &[Node<'_, '_>]) -> std::fmt::Result {
    let name = escape(name);
    write!(text, r#"<testsuite name="{name}" tests="{}""#, tests.len())?;
    for (element, attribute) in MARKS {
        let count = tests.iter().filter(|test| has(**test, element)).count();
        write!(text, r#" {attribute}="{count}""#)?;
    }
    writeln!(text, ">")?;
    for test in tests {
        writeln!(text, "  {}", &test.document().input_text()[test.range()])?;
    }
    writeln!(text, "</testsuite>")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_is_as_the_last_round_that_ran_it_has_it() {
        let first = r#"<testsuite name="a&amp;b"><testcase name="passes"/><testcase name="flaky"><failure/></testcase>
            <testcase name="fails"><failure>1 &lt; 0</failure></testcase></testsuite>"#;
        let second = r#"<testsuite name="a&amp;b"><testcase name="passes"><skipped/></testcase>
            <testcase name="flaky"/><testcase name="late"/></testsuite>"#;
        let expected = r#"<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="a&amp;b" tests="4" failures="1" errors="0" skipped="0">
  <testcase name="passes"/>
  <testcase name="flaky"/>
  <testcase name="fails"><failure>1 &lt; 0</failure></testcase>
  <testcase name="late"/>
</testsuite>
"#;
        assert_eq!(joined(&[first.into(), second.into()]).unwrap(), expected);
    }
}
