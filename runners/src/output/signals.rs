//! Finds what a shell or a launcher says of a program that a signal has killed.

use std::sync::LazyLock;

use regex::Regex;
use shardwatch_reports::text;
use shardwatch_watchdog::{Signal, parse_signal};

/// Launchers add a rule or a hint below their message.
const LAST_LINES: usize = 4;
/// As `strsignal` describes each.
const DESCRIPTIONS: [(&str, &str); 5] = [
    ("Segmentation fault", "SIGSEGV"),
    ("Aborted", "SIGABRT"),
    ("Bus error", "SIGBUS"),
    ("Illegal instruction", "SIGILL"),
    ("Floating point exception", "SIGFPE"),
];

/// The fault that `output` ends by telling of. A harness that sees only the wrapper cannot know.
pub(crate) fn last_fault(output: &str) -> Option<Signal> {
    static MESSAGE: LazyLock<Regex> = LazyLock::new(|| {
        let what = DESCRIPTIONS.map(|(description, _)| description).join("|");
        let forms = [
            // dash, bash, Open MPI and MPICH.
            format!(r"^({what})(?: \(core dumped\))?$"),
            format!(r"line \d+: +\d+ ({what})\b"),
            format!(r"exited on signal \d+ \(({what})\)"),
            format!(r"EXIT STRING: ({what}) \(signal"),
        ];
        Regex::new(&forms.join("|")).expect("a fixed pattern")
    });
    let mut lines = text::last_lines(output, LAST_LINES).into_iter();
    let has_description = |line: &&str| DESCRIPTIONS.iter().any(|(text, _)| line.contains(text));
    let line = lines.rfind(has_description)?;
    let (_, [description]) = MESSAGE.captures(line)?.extract();
    let (_, name) = DESCRIPTIONS.iter().find(|(text, _)| *text == description)?;
    parse_signal(name)
}

/// For a test that has passed by its harness's rules, although its program died of `signal`.
pub(crate) fn note_on_a_pass(test: &str, signal: &Signal) -> String {
    format!("{test} has passed by CTest's rules, but its program was killed by {signal}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_wrappers_last_words_tell_of_a_fault() {
        for (output, signal) in [
            ("done\nSegmentation fault (core dumped)\n", "SIGSEGV"),
            ("run.sh: line 3:  412 Aborted       ./solver\n", "SIGABRT"),
            (
                "rank 1 on node a exited on signal 7 (Bus error).\n-----\n",
                "SIGBUS",
            ),
            ("Aborted the transfer\n", ""),
            ("Segmentation fault\n1\n2\n3\n4\n", ""),
        ] {
            let found = last_fault(output).map(|signal| signal.to_string());
            assert_eq!(found.unwrap_or_default(), signal, "{output}");
        }
    }
}
