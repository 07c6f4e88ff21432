//! Finds the table's errors in a text.

use std::sync::LazyLock;

use regex::Regex;
use shardwatch_gpu_probes::CudaCode;

use super::table::{CODES, EVERYDAY_CODES, Meaning, PHRASES, Row};

/// A runtime's name, and then on the same line the place where it quotes a sentence.
const BEFORE_A_SENTENCE: &str = r#"(?:CUDA|HIP|[Cc]uda[ A-Z]|hip[A-Z]|cu[A-Z]).*[:('"\]] *"#;
/// How far before an error a word may stand that shows it to be only awaited.
const LEAD_BYTES: usize = 60;

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a fixed pattern")
}

fn names_of(row: &Row) -> String {
    format!(
        "CUDA_ERROR_{}|(?:cuda|hip)Error(?:{})",
        row.driver_name,
        row.runtime_names.join("|")
    )
}

fn pattern_of(row: &Row) -> String {
    let context = if EVERYDAY_CODES.contains(&row.code) {
        BEFORE_A_SENTENCE
    } else {
        ""
    };
    format!(
        r"(?-u:\b)(?:{})(?-u:\b)|{context}{}",
        names_of(row),
        regex::escape(row.sentence)
    )
}

/// The meaning of each error that `text` reports.
pub(super) fn meanings(text: &str) -> Vec<Meaning> {
    static PATTERNS: LazyLock<Vec<(Meaning, Regex)>> = LazyLock::new(|| {
        let codes = CODES
            .iter()
            .map(|row| (Meaning::Code(CudaCode(row.code)), compile(&pattern_of(row))));
        let phrases = PHRASES
            .iter()
            .map(|(meaning, phrase)| (*meaning, compile(phrase)));
        codes.chain(phrases).collect()
    });
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        compile(
            r"(?m)(CUDA|HIP)(?: error|\]:)(?: +[Cc]ode| detected)?:? +([0-9]{1,3})(?:$|[:,.)]| \()",
        )
    });
    let mut found = Vec::new();
    for (meaning, pattern) in PATTERNS.iter() {
        if pattern
            .find_iter(text)
            .any(|error| !is_only_awaited(text, error.start()))
        {
            found.push(*meaning);
        }
    }
    for captures in NUMBER.captures_iter(text) {
        if let Ok(number) = captures[2].parse()
            && let Some(code) = code_of(&captures[1], number)
            && !is_only_awaited(text, captures.get_match().start())
        {
            found.push(Meaning::Code(code));
        }
    }
    found
}

/// The code that `number` stands for in a `text` that may start with its runtime's name.
pub(super) fn code_of(text: &str, number: u32) -> Option<CudaCode> {
    if text.starts_with("HIP") || text.starts_with("hip") {
        return CudaCode::of_hip(number);
    }
    Some(CudaCode(number))
}

/// Whether the error at `position` follows such words as "expected".
fn is_only_awaited(text: &str, position: usize) -> bool {
    static AWAITING: LazyLock<Regex> = LazyLock::new(|| {
        compile(
            r#"(?i-u)\b(expected|expecting|wanted|should):?( (a|an|the|to|be|get|give|raise|return|throw|error))* *["'`(]?(VK_)?$"#,
        )
    });
    let start = text.floor_char_boundary(position.saturating_sub(LEAD_BYTES));
    AWAITING.is_match(&text[start..position])
}

/// A regular expression for the lines that may report a fault.
pub fn fault_pattern() -> String {
    let mut choices = Vec::new();
    for row in CODES.iter().filter(|row| CudaCode(row.code).is_fault()) {
        choices.push(names_of(row));
        choices.push(regex::escape(row.sentence));
    }
    for (meaning, phrase) in PHRASES {
        if *meaning == Meaning::Fault {
            choices.push((*phrase).into());
        }
    }
    choices.join("|")
}
