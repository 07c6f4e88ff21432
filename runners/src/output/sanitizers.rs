//! Finds what a sanitizer or a checker such as valgrind has reported in a process's output.

use std::sync::LazyLock;

use regex::{Regex, RegexSet};
use shardwatch_watchdog::Termination;

/// The most lines of a report that are shown apart from the output.
const MOST_LINES: usize = 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Checker {
    /// AddressSanitizer, ThreadSanitizer and their kin.
    Sanitizer,
    /// By default it lets a process succeed.
    UndefinedBehavior,
    Valgrind,
    ComputeSanitizer,
}

/// The first line of each kind of report. Of several kinds in one output, the first here counts.
const HEADINGS: [(Checker, &str, &str); 4] = [
    (
        Checker::Sanitizer,
        "",
        r"(?:==[0-9]+== ?(?:ERROR|WARNING)|(?m:^)WARNING): (?<what>[A-Za-z]+Sanitizer: .*)",
    ),
    (
        Checker::ComputeSanitizer,
        "compute-sanitizer: ",
        concat!(
            r"(?m:^)========= (?<what>(?:Invalid |Program hit |Uninitialized |Leaked |Barrier error",
            r"|Malloc/Free error|Warp |Misaligned |Out-of-range |Host API memory access error",
            r"|Error: (?:Race|Potential|process didn't)).*)"
        ),
    ),
    (
        Checker::Valgrind,
        "valgrind: ",
        concat!(
            r"==[0-9]+== (?<what>(?:Invalid (?:read|write|free)|Conditional jump|Use of uninitialised",
            r"|Syscall param|Mismatched (?:free|new)|Source and destination overlap|Argument '",
            r"|Jump to the invalid|Possible data race|Conflicting (?:load|store)",
            r"|[0-9][^\n]{0,80} are (?:definitely|possibly) lost in loss record).*)"
        ),
    ),
    (
        Checker::UndefinedBehavior,
        "UndefinedBehaviorSanitizer: ",
        r":[0-9]+:[0-9]+: runtime error: (?<what>.*)",
    ),
];

/// One report.
#[derive(Clone, Debug)]
pub struct Finding {
    pub checker: Checker,
    pub headline: String,
    /// Its first lines.
    pub text: String,
}

/// What must survive the cutting of a long output.
pub fn patterns() -> impl Iterator<Item = &'static str> {
    HEADINGS.iter().map(|(_, _, pattern)| *pattern)
}

/// The report in `output` that is most likely to make a process fail.
pub fn find(output: &str) -> Option<Finding> {
    static ALL: LazyLock<RegexSet> =
        LazyLock::new(|| RegexSet::new(patterns()).expect("fixed patterns"));
    // Most outputs have none of these, and then no pattern need be compiled.
    if !["==", "Sanitizer", "runtime error"]
        .iter()
        .any(|sign| output.contains(sign))
    {
        return None;
    }
    let (checker, prefix, pattern) = HEADINGS[ALL.matches(output).iter().next()?];
    let found = Regex::new(pattern)
        .expect("a fixed pattern")
        .captures(output)?;
    let line_start = output[..found.get_match().start()]
        .rfind('\n')
        .map_or(0, |at| at + 1);
    let lines: Vec<_> = output[line_start..].lines().take(MOST_LINES).collect();
    // Addresses differ from run to run, and would keep equal findings apart.
    let what = [" on address", " on unknown address", " (pid="]
        .iter()
        .fold(&found["what"], |what, end| {
            what.split(end).next().unwrap_or(what)
        });
    Some(Finding {
        checker,
        headline: format!("{prefix}{}", what.trim()),
        text: lines.join("\n"),
    })
}

/// Whether a `line` is the last that a sanitizer prints as it ends a process.
pub fn is_last_word(line: &str) -> bool {
    line.ends_with("==ABORTING")
}

impl Finding {
    /// Whether it is of a signal that the sanitizer has caught.
    pub fn is_signal(&self) -> bool {
        ["SEGV", "BUS", "FPE", "ILL", "ABRT", "stack-overflow"]
            .iter()
            .any(|name| self.headline.contains(&format!("Sanitizer: {name}")))
    }

    /// Whether it is the checker that has ended the process in this way, and no fault that would
    /// have done so anyway.
    pub fn explains(&self, termination: &Termination) -> bool {
        let has_failing_status = termination.code().is_some_and(|code| code != 0);
        let is_abort = termination
            .signal()
            .is_some_and(|signal| signal.to_string() == "SIGABRT");
        !self.is_signal()
            && (has_failing_status || (is_abort && self.checker == Checker::Sanitizer))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_is_told_from_a_banner_and_from_a_mention() {
        for (output, wanted) in [
            (
                "==7==ERROR: AddressSanitizer: heap-use-after-free on address 0x60",
                Some("AddressSanitizer: heap-use-after-free"),
            ),
            (
                "WARNING: ThreadSanitizer: data race (pid=7)",
                Some("ThreadSanitizer: data race"),
            ),
            (
                "==7== Invalid read of size 4",
                Some("valgrind: Invalid read of size 4"),
            ),
            (
                "========= Invalid __global__ write of size 4 bytes",
                Some("compute-sanitizer: Invalid __global__ write of size 4 bytes"),
            ),
            (
                "k.cc:3:9: runtime error: shift\n==7== Invalid free()",
                Some("valgrind: Invalid free()"),
            ),
            (
                "k.cc:3:9: runtime error: shift",
                Some("UndefinedBehaviorSanitizer: shift"),
            ),
            (
                "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors",
                None,
            ),
            (
                "==7== Memcheck, a memory error detector\n==7==    definitely lost: 0 bytes",
                None,
            ),
            ("built with AddressSanitizer: yes", None),
        ] {
            assert_eq!(
                find(output).map(|finding| finding.headline).as_deref(),
                wanted
            );
        }
    }
}
