//! Reads the lines that ctest prints.

use std::sync::LazyLock;

use regex::Regex;
use shardwatch_watchdog::{Termination, parse_signal, termination_of_child};

/// What ctest calls each signal, where that is not its name.
const SIGNALS: [(&str, &str); 8] = [
    ("SegFault", "SIGSEGV"),
    ("Illegal", "SIGILL"),
    ("Numerical", "SIGFPE"),
    ("Interrupt", "SIGINT"),
    ("Subprocess aborted", "SIGABRT"),
    ("Subprocess killed", "SIGKILL"),
    ("Subprocess terminated", "SIGTERM"),
    ("Bus error", "SIGBUS"),
];
/// On Windows, the first three stand for these.
const EXCEPTIONS: [(&str, &str); 3] = [
    ("SegFault", "STATUS_ACCESS_VIOLATION"),
    ("Illegal", "STATUS_ILLEGAL_INSTRUCTION"),
    ("Numerical", "STATUS_INTEGER_DIVIDE_BY_ZERO"),
];

#[derive(Debug, PartialEq)]
pub(super) enum Said<'a> {
    /// A run begins in this build folder.
    Opening(&'a str),
    Start {
        number: usize,
        name: &'a str,
    },
    /// `rest` is the test's name, dots, and a verdict that may go on in further lines.
    End {
        number: usize,
        rest: &'a str,
    },
    Summary,
    /// A command of the project's own has failed before or after the tests.
    Complaint,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Passed,
    /// With the reason, if that is not its exit status.
    Failed(String),
    Skipped,
    Disabled,
    NotRun,
    TimedOut,
    Died(Termination),
}

pub(super) fn read(line: &str) -> Option<Said<'_>> {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^ +Start +([0-9]+): (.*?)(?: \(run [0-9]+/[0-9]+\))?$")
            .expect("a fixed pattern")
    });
    static END: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^ *(?:[0-9]+/[0-9]+)? +Test +#([0-9]+): (.*)$").expect("a fixed pattern")
    });
    if let Some(folder) = line.strip_prefix("Test project ") {
        Some(Said::Opening(folder))
    } else if let Some(found) = line
        .contains("Start")
        .then(|| START.captures(line))
        .flatten()
    {
        let (_, [number, name]) = found.extract();
        let number = number.parse().ok()?;
        Some(Said::Start { number, name })
    } else if let Some(found) = line.contains('#').then(|| END.captures(line)).flatten() {
        let (_, [number, rest]) = found.extract();
        let number = number.parse().ok()?;
        Some(Said::End { number, rest })
    } else if line.contains("% tests passed") || line.starts_with("No tests were found") {
        Some(Said::Summary)
    } else {
        line.starts_with("Problem executing ")
            .then_some(Said::Complaint)
    }
}

/// The verdict and the seconds in what follows a test's name. `None` if there is more to come.
pub(super) fn verdict(text: &str) -> Option<(Verdict, f64)> {
    let (text, seconds) = text.strip_suffix(" sec")?.rsplit_once(' ')?;
    let seconds = seconds.parse().ok()?;
    let Some((before, after)) = text.split_once("***") else {
        return text
            .trim_end()
            .ends_with("Passed")
            .then_some((Verdict::Passed, seconds));
    };
    let verdict = if let Some(reason) = after.strip_prefix("Failed") {
        Verdict::Failed(reason.trim().into())
    } else if after.starts_with("Skipped") {
        Verdict::Skipped
    } else if after.starts_with("Timeout") {
        Verdict::TimedOut
    } else if let Some(kind) = after.strip_prefix("Exception:") {
        let description = before.rsplit('.').next().unwrap_or_default();
        Verdict::Died(death(description.trim(), kind.trim()))
    } else if after.contains("(Disabled)") {
        Verdict::Disabled
    } else {
        Verdict::NotRun
    };
    Some((verdict, seconds))
}

/// ctest has a `kind` for four deaths, and a `description` before the stars for the others.
fn death(description: &str, kind: &str) -> Termination {
    if let Some(status) = description.strip_prefix("Exit code 0x")
        && let Ok(status) = i64::from_str_radix(status, 16)
    {
        return termination_of_child(status);
    }
    let exceptions = EXCEPTIONS.iter().filter(|_| cfg!(windows));
    let mut known = exceptions.chain(&SIGNALS);
    let known = known.find(|(said, _)| [description, kind].contains(said));
    let name = known.map_or(description.trim_start_matches("Signal "), |(_, name)| name);
    parse_signal(name).map_or(Termination::Lost, Termination::killed_by)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_ctests_lines_is_known() {
        let start = |number, name| Some(Said::Start { number, name });
        let end = |number, rest| Some(Said::End { number, rest });
        for (line, said) in [
            ("Test project /a b", Some(Said::Opening("/a b"))),
            ("      Start  7: a: b", start(7, "a: b")),
            ("    Start 1: a (run 2/3)", start(1, "a")),
            (" 3/12 Test  #7: a ...", end(7, "a ...")),
            ("    Test #1: a ...", end(1, "a ...")),
            (
                "50% tests passed, 1 tests failed out of 2",
                Some(Said::Summary),
            ),
            ("7:     Start 1: nested", None),
            ("Start 1: not indented", None),
        ] {
            assert_eq!(read(line), said, "{line}");
        }
    }

    #[test]
    fn each_verdict_is_known() {
        let killed = |name| Verdict::Died(Termination::killed_by(parse_signal(name).unwrap()));
        for (text, wanted) in [
            (" ....   Passed    1.50 sec", Verdict::Passed),
            (" ....***Failed    1.50 sec", Verdict::Failed(String::new())),
            (
                " ....***Failed  Regex=[a***\n]  1.50 sec",
                Verdict::Failed("Regex=[a***\n]".into()),
            ),
            (" ....***Skipped   1.50 sec", Verdict::Skipped),
            (" ....***Not Run (Disabled)   1.50 sec", Verdict::Disabled),
            (" ....***Not Run   1.50 sec", Verdict::NotRun),
            (" ....***Timeout   1.50 sec", Verdict::TimedOut),
            (
                " ....Subprocess aborted***Exception:   1.50 sec",
                killed("ABRT"),
            ),
            (" ....SIGTRAP***Exception:   1.50 sec", killed("TRAP")),
            (
                " ....Exit code 0xc0000409\n***Exception:   1.50 sec",
                killed("0xc0000409"),
            ),
            (
                " ....***Exception: Other  1.50 sec",
                Verdict::Died(Termination::Lost),
            ),
        ] {
            assert_eq!(verdict(text), Some((wanted, 1.5)), "{text}");
        }
        assert_eq!(verdict(" ....***Failed  Regex=[a"), None);
    }
}
