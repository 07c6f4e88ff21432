//! What is known of the options of `cargo test` and of libtest.

use anyhow::Result;

use crate::api::Suite;
use crate::command_line::arguments::Options;

/// libtest's options.
pub(crate) const LIBTEST: Options = Options {
    selecting: &["--skip"],
    harmless: &[
        ("--test-threads", true),
        ("--format", true),
        ("--color", true),
        ("--logfile", true),
        ("--shuffle-seed", true),
        ("--shuffle", false),
        ("--nocapture", false),
        ("--no-capture", false),
        ("--show-output", false),
        ("--quiet", false),
        ("-q", false),
    ],
    switches: &[
        "--exact",
        "--ignored",
        "--include-ignored",
        "--test",
        "--bench",
    ],
    has_name_filters: true,
};

/// The options of `cargo test` itself.
pub(crate) const BUILD: Options = Options {
    selecting: &[
        "-p",
        "--package",
        "--exclude",
        "-F",
        "--features",
        "--test",
        "--bin",
        "--example",
        "--bench",
    ],
    harmless: &[
        ("-j", true),
        ("--jobs", true),
        ("--target-dir", true),
        ("--locked", false),
        ("--offline", false),
    ],
    switches: &[],
    has_name_filters: false,
};

/// Whether a flag of `cargo test` takes the next word.
pub(crate) fn takes_a_value(flag: &str) -> bool {
    BUILD.selecting.contains(&flag) || OTHER_FLAGS_WITH_A_VALUE.contains(&flag)
}

const OTHER_FLAGS_WITH_A_VALUE: [&str; 12] = [
    "-j",
    "--jobs",
    "--target",
    "--target-dir",
    "--profile",
    "--manifest-path",
    "--lockfile-path",
    "--message-format",
    "--color",
    "--config",
    "-Z",
    "-C",
];

/// The flags that choose targets.
pub(crate) const TARGET_FLAGS: [&str; 10] = [
    "--lib",
    "--bin",
    "--bins",
    "--test",
    "--tests",
    "--example",
    "--examples",
    "--bench",
    "--benches",
    "--all-targets",
];

/// Flags whose effect the user would miss, and what to do instead.
const WITHOUT_EFFECT: [(&str, &str); 3] = [
    ("--shuffle", "tests run in the order of their listing"),
    ("--logfile", "the results are in the report folder"),
    ("--format", "the results are in the report folder"),
];
/// The same, for those that could change a result.
const NOT_HONOURED: [(&str, &str); 2] = [
    ("--ensure-time", "use test-timeout in its place"),
    ("--bench", "without it, benchmarks run once, as tests"),
];

/// A note for each of libtest's `arguments` that has no effect.
pub(crate) fn without_effect(suite: &Suite, arguments: &[String]) -> Result<Vec<String>> {
    let note = |(flag, advice): (&str, &str)| {
        let is_given = arguments.iter().any(|word| word.starts_with(flag));
        is_given.then(|| format!("libtest's {flag} has no effect; {advice}"))
    };
    match NOT_HONOURED.into_iter().find_map(note) {
        Some(complaint) => Err(suite.cannot_honour(complaint)),
        None => Ok(WITHOUT_EFFECT.into_iter().filter_map(note).collect()),
    }
}
