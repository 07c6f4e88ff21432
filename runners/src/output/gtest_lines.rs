//! Reads the output of a test that is a whole GoogleTest executable.

use shardwatch_reports::text;

const START: &str = "[ RUN      ] ";
const FAILURE: &str = "[  FAILED  ] ";
const ENDS: [&str; 3] = ["[       OK ] ", "[  SKIPPED ] ", FAILURE];

/// Whether one of its tests starts within these bytes.
pub(crate) fn has_start(bytes: &[u8]) -> bool {
    memchr::memmem::find(bytes, START.as_bytes()).is_some()
}

/// The test that has started and not ended.
pub(crate) fn unfinished_test(output: &str) -> Option<String> {
    let output = text::plain(output);
    let (_, rest) = output.rsplit_once(START)?;
    let name = rest.split_whitespace().next()?;
    let has_ended = |end: &&str| rest.contains(&format!("{end}{name}"));
    (!ENDS.iter().any(has_ended)).then(|| name.into())
}

/// The name of the first test that has failed, and what it has printed.
pub(crate) fn first_failed_test(plain_output: &str) -> Option<(&str, &str)> {
    plain_output.split(START).skip(1).find_map(|part| {
        let name = part.split_whitespace().next()?;
        let (own, _) = part.split_once(&format!("{FAILURE}{name}"))?;
        Some((name, own))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_failed_and_the_unfinished_test_are_named() {
        let output = "[ RUN      ] A.a\n[       OK ] A.a (0 ms)\n\
                      [ RUN      ] A.b\nwrong\n[  FAILED  ] A.b (1 ms)\n";
        assert_eq!(first_failed_test(output), Some(("A.b", "A.b\nwrong\n")));
        assert_eq!(unfinished_test(output), None);
        let output = format!("{output}\x1b[0;32m[ RUN      ] \x1b[mB.c/0\nwaiting");
        assert_eq!(unfinished_test(&output).as_deref(), Some("B.c/0"));
    }
}
