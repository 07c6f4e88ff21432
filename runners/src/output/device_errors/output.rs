//! Tells what a failed test has printed as its own news from what it only quotes.

use std::sync::LazyLock;

use regex::Regex;

/// Exceptions whose text names what the code got wrong, or what a test has compared.
pub(super) const QUOTING_CLASSES: [&str; 8] = [
    "AssertionError",
    "AttributeError",
    "Failed",
    "ImportError",
    "KeyError",
    "NameError",
    "SyntaxError",
    "TypeError",
];

/// The indented lines below these are an error's text. Other indented lines are values or source.
const HEADINGS_OF_ERRORS: [&str; 3] = [
    "Caused by:",
    "exception with message",
    "explicitly with message",
];
/// These lines give an exception's text, however they start.
const MARKS_OF_ERRORS: [&str; 3] = ["with description", "what():", "THREW exception"];
const SUCCESS_NAMES: [&str; 3] = ["cudaSuccess", "hipSuccess", "CUDA_SUCCESS"];

/// `output` without source lines, tests' names and the values that assertions have compared.
pub(super) fn without_quotations(output: &str) -> String {
    static QUOTATION: LazyLock<Regex> = LazyLock::new(|| {
        let starts = [
            r"[ \t>+-]",
            // GoogleTest's marks and assertions.
            r"\[[ A-Z=-]{10}\]|Note: Google Test filter|Expected|Value of:",
            // Those of C, Rust, pytest and doctest.
            r".*[Aa]ssertion `|assertion failed: |E +(assert|\+|-) |FAILED |.*: (FATAL )?ERROR: (CHECK|REQUIRE)|TEST CASE:",
            &format!(r"(E +)?({})(:|$)", QUOTING_CLASSES.join("|")),
        ];
        Regex::new(&format!("^({})", starts.join("|"))).expect("a fixed pattern")
    });
    let mut kept = String::new();
    let mut is_below_heading = false;
    for line in output.lines() {
        is_below_heading &= line.starts_with(' ');
        let is_error = is_below_heading || MARKS_OF_ERRORS.iter().any(|mark| line.contains(mark));
        if is_error || !QUOTATION.is_match(line) {
            kept += line;
            kept.push('\n');
        }
        is_below_heading |= HEADINGS_OF_ERRORS
            .iter()
            .any(|heading| line.contains(heading));
    }
    kept
}

/// The codes that GoogleTest's `EXPECT_EQ(cudaSuccess, call())` has found in place of success.
pub(super) fn codes_compared_with_success(output: &str) -> Vec<u32> {
    let mut codes = Vec::new();
    for failure in output.split("Expected equality of these values:\n").skip(1) {
        let operands = failure.lines().take_while(|line| line.starts_with(' '));
        let operands: Vec<_> = operands.map(str::trim).collect();
        if operands
            .iter()
            .any(|operand| SUCCESS_NAMES.contains(operand))
        {
            let values = operands
                .iter()
                .filter_map(|operand| operand.strip_prefix("Which is: "));
            codes.extend(values.filter_map(|value| value.parse::<u32>().ok()));
        }
    }
    codes.retain(|code| *code != 0);
    codes
}
