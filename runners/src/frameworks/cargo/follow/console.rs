//! Reads the lines that nextest prints.

use std::sync::LazyLock;

use regex::Regex;
use shardwatch_watchdog::{Termination, parse_signal};

/// A status is right-aligned in so many columns. A test's own output is indented, and so cannot be.
const STATUS_WIDTH: usize = 12;

#[derive(Debug, PartialEq)]
pub(super) enum Said<'a> {
    Header {
        run_id: &'a str,
        profile: &'a str,
    },
    Starting,
    Result(TestResult<'a>),
    /// A test begins. nextest says so only if it does not capture output, or is verbose.
    Start,
    /// Any other status, such as that a test is slow.
    Other,
    /// The heading of a test's output, which is indented or not.
    Heading {
        is_indented: bool,
    },
    Summary(Counts),
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Counts {
    pub passes: usize,
    pub failures: usize,
    pub not_reached: usize,
}

#[derive(Debug, PartialEq)]
pub(super) struct TestResult<'a> {
    pub binary: &'a str,
    pub name: &'a str,
    pub verdict: Verdict,
    pub seconds: f64,
    pub is_retry: bool,
    pub is_last_try: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Verdict {
    Passed,
    Failed,
    /// It has passed, but has left its output open, and the profile fails it for that.
    Leaked,
    NotStarted,
    TimedOut,
    Died(Termination),
}

/// With `is_shared`, tests print to the console too, and may leave a line unfinished.
pub(super) fn read(line: &str, is_shared: bool) -> Option<Said<'_>> {
    static HEADER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^ Nextest run ID (\S+) with nextest profile: (\S+)").expect("a fixed pattern")
    });
    static HEADING: LazyLock<Regex> = LazyLock::new(|| {
        let streams = "(?:stdout|stderr|output|execfail)";
        Regex::new(&format!(
            "^(?: +{streams} [─-]{{3}}|[─-]{{2}} {streams} [─-]{{2}})$"
        ))
        .expect("a fixed pattern")
    });
    if line.starts_with(" Nextest run ID ") {
        let (_, [run_id, profile]) = HEADER.captures(line)?.extract();
        Some(Said::Header { run_id, profile })
    } else if line.starts_with("    Starting ") && line.contains(" across ") {
        Some(Said::Starting)
    } else if line.starts_with("  Cancelling due to")
        || line.starts_with("────────────")
        || line == "------------"
    {
        Some(Said::Other)
    } else if line.ends_with(['─', '-']) && line.len() < 24 && HEADING.is_match(line) {
        let is_indented = line.starts_with(' ');
        Some(Said::Heading { is_indented })
    } else {
        status(line, is_shared)
    }
}

fn status(line: &str, is_shared: bool) -> Option<Said<'_>> {
    static STATUS: LazyLock<Regex> = LazyLock::new(|| {
        let status = r"(?:TRY (?<try>[0-9]+) )?(?<status>[A-Z][A-Za-z+\-]*(?: [A-Z+0-9/]+)*)";
        let time = r"\[[> ]*(?:(?<seconds>[0-9.]+)s)?\]";
        let counters = r"(?:\[ *[0-9/]+\] )?(?:\((?<counter>[ 0-9/─-]+)\) )?";
        Regex::new(&format!("{status} {time} {counters}(?<rest>.*)$")).expect("a fixed pattern")
    });
    let has_the_width = line.as_bytes().get(STATUS_WIDTH..STATUS_WIDTH + 2) == Some(b" [");
    let found =
        (has_the_width || (is_shared && line.contains("s] "))).then(|| STATUS.captures(line))??;
    let before = &line[..found.get_match().start()];
    if !is_shared && !before.trim().is_empty() {
        return None;
    }
    let rest = found.name("rest")?.as_str();
    let verdict = match &found["status"] {
        "Summary" => return summary(rest),
        "START" => return Some(Said::Start),
        status => verdict(status),
    };
    let (Some(verdict), Some((binary, name))) = (verdict, rest.split_once(' ')) else {
        return Some(Said::Other);
    };
    let text_of = |group| found.name(group).map_or("", |found| found.as_str());
    Some(Said::Result(TestResult {
        binary,
        name: name.trim_start(),
        verdict,
        seconds: text_of("seconds").parse().unwrap_or(0.0),
        is_retry: !["", "1"].contains(&text_of("try")),
        is_last_try: !text_of("counter").starts_with(['─', '-']),
    }))
}

/// After `TRY n`, nextest shortens each status to six letters.
fn verdict(status: &str) -> Option<Verdict> {
    Some(match status {
        "PASS" | "LEAK" | "TIMEOUT-PASS" | "TMPASS" => Verdict::Passed,
        "FAIL" | "FAIL + LEAK" | "FL+LK" => Verdict::Failed,
        "LEAK-FAIL" | "LKFAIL" => Verdict::Leaked,
        "XFAIL" => Verdict::NotStarted,
        "TIMEOUT" | "TMT" => Verdict::TimedOut,
        "ABORT" => Verdict::Died(Termination::Lost),
        other => {
            let signal = parse_signal(other.rsplit("SIG ").next()?)?;
            Verdict::Died(Termination::killed_by(signal))
        }
    })
}

fn summary(counts: &str) -> Option<Said<'static>> {
    let word_before = |words| counts.split_once(words)?.0.rsplit(' ').next();
    let read = || {
        let tests = word_before(" test")?;
        let (run, all) = tests.split_once('/').unwrap_or((tests, tests));
        let run: usize = run.parse().ok()?;
        let passes = word_before(" passed")?.parse().ok()?;
        Some(Counts {
            passes,
            failures: run.checked_sub(passes)?,
            not_reached: all.parse::<usize>().ok()?.checked_sub(run)?,
        })
    };
    Some(Said::Summary(read().unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_result_is_known() {
        let killed = |name| Verdict::Died(Termination::killed_by(parse_signal(name).unwrap()));
        for (start, verdict, is_retry, is_last_try) in [
            (
                "        PASS [   1.500s] ( 3/12)",
                Verdict::Passed,
                false,
                true,
            ),
            (
                "        PASS [   1.500s] [2/5] (1/1)",
                Verdict::Passed,
                false,
                true,
            ),
            (" FAIL + LEAK [   1.500s]", Verdict::Failed, false, true),
            (
                "     SIGSEGV [   1.500s] (1/1)",
                killed("SEGV"),
                false,
                true,
            ),
            (
                "  TRY 1 ABRT [   1.500s] (───)",
                killed("ABRT"),
                false,
                false,
            ),
            (
                "   TRY 2 TMT [   1.500s] (3/3)",
                Verdict::TimedOut,
                true,
                true,
            ),
            (" TRY 2 SIG 7 [   1.500s] (---)", killed("7"), true, false),
        ] {
            let result = TestResult {
                binary: "k::gpu",
                name: "[Vulkan] (a) b",
                verdict,
                seconds: 1.5,
                is_retry,
                is_last_try,
            };
            let line = format!("{start} k::gpu [Vulkan] (a) b");
            assert_eq!(read(&line, false), Some(Said::Result(result)), "{line}");
        }
    }

    #[test]
    fn no_other_line_is_a_result() {
        for (line, said) in [
            ("TRY 1 TRMNTG [>  1.000s] (───) k slow", Some(Said::Other)),
            ("  SETUP PASS [   0.010s] db: ./start", Some(Said::Other)),
            ("       START [         ] (1/3) k a", Some(Said::Start)),
            ("            PASS [   0.001s] (1/1) k nested", None),
            ("  stderr ───", Some(Said::Heading { is_indented: true })),
            (
                "     Summary [   2.063s] 3/9 tests run: 1 passed, 2 failed",
                Some(Said::Summary(Counts {
                    passes: 1,
                    failures: 2,
                    not_reached: 6,
                })),
            ),
        ] {
            assert_eq!(read(line, false), said, "{line}");
        }
    }

    #[test]
    fn a_result_may_follow_what_a_test_has_left_unfinished() {
        let line = "test a ...      SIGABRT [   0.002s] (1/1) k a";
        assert_eq!(read(line, false), None);
        assert!(matches!(read(line, true), Some(Said::Result(_))));
    }
}
