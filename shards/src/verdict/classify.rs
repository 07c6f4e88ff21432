//! Finds what a failure or an output stands for, by the lane's `[[classify]]` rules and the
//! built-in table of device errors.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;
use shardwatch_reports::{Outcome, text};
use shardwatch_runners::Problem;
use shardwatch_runners::device_errors::DeviceErrors;

use super::attempt::{Attempt, OomKill};
use crate::lane::config::{Classify, Rules, When};

/// Whether a failure leaves its process unfit to go on, whatever else the test does.
pub(crate) fn poisons_process(problem: &Problem, output: &str, rules: &Rules) -> bool {
    failure(problem, &text::plain(output), rules, false).is_some_and(Outcome::poisons_process)
}

pub(crate) fn lacks_memory(problem: &Problem, output: &str, rules: &Rules) -> bool {
    failure(problem, &text::plain(output), rules, false) == Some(Outcome::Oom)
}

/// Whether a skip with this `message` may be for want of memory. A wrong guess costs only a run.
pub(crate) fn has_skipped_for_memory(attempt: &Attempt, message: &str) -> bool {
    static LACK: LazyLock<Regex> = LazyLock::new(|| {
        let lack = r"(?i)(out.?of|insufficient|enough|little|low|free|more|[GM]i?B).*(memory|vram)|\boom\b";
        Regex::new(lack).expect("a fixed pattern")
    });
    let report = &attempt.report;
    let of_failures = report.problems.iter().flat_map(|problem| &problem.causes);
    let mut causes = report.skipped_after.iter().chain(of_failures);
    LACK.is_match(message)
        || LACK.is_match(&text::last_lines(&attempt.output, 3).join("\n"))
        || causes.any(|cause| DeviceErrors::in_cause(cause).outcome() == Some(Outcome::Oom))
}

/// Whether the attempt has found wrong values, which no lack of memory explains.
pub(crate) fn has_failed_an_assertion(attempt: &Attempt, rules: &Rules) -> bool {
    let is_assertion = |problem: &Problem| {
        !problem.expected
            && problem
                .causes
                .first()
                .is_some_and(|cause| cause.is_assertion())
            && !lacks_memory(problem, &attempt.output, rules)
    };
    // A test whose child the kernel has killed can only assert that the child failed.
    !matches!(attempt.oom_kill, OomKill::Here) && attempt.report.problems.iter().any(is_assertion)
}

/// What a failure stands for: by the lane's rules by type, then by the built-in ones, and then by
/// the lane's rules by text.
pub(super) fn failure(
    problem: &Problem,
    output: &str,
    rules: &Rules,
    had_proved_device: bool,
) -> Option<Outcome> {
    let applying = rules
        .classify
        .iter()
        .filter(|rule| rule.when == When::Failed && applies(rule, problem, output));
    let (by_type, by_text): (Vec<_>, Vec<_>) =
        applying.partition(|rule| rule.exception.is_some() || rule.exit_code.is_some());
    let status_has_a_rule = by_type.iter().any(|rule| rule.exit_code.is_some());
    let mut outcomes: Vec<_> = by_type.into_iter().map(Classify::outcome).collect();
    let mut shows_machine_trouble = false;
    for (depth, cause) in problem.causes.iter().enumerate() {
        let errors = DeviceErrors::in_cause(cause);
        shows_machine_trouble |= errors.show_machine_trouble(had_proved_device);
        // Only the user makes a failure green, so a built-in refusal needs the lane's `refused`.
        let is_allowed = |outcome: &Outcome| outcome.is_red() || rules.refused.is_some();
        outcomes.extend(
            errors
                .outcome()
                .filter(is_allowed)
                .filter(|outcome| counts(*outcome, problem, depth)),
        );
    }
    let printed = DeviceErrors::in_output(problem, output);
    shows_machine_trouble |= printed.show_machine_trouble(had_proved_device);
    // A command may name a lack of memory as its reason for a status that means "skipped".
    outcomes.extend(
        printed
            .outcome()
            .filter(|outcome| *outcome != Outcome::Oom || !status_has_a_rule),
    );
    outcomes.extend(by_text.into_iter().map(Classify::outcome));
    // `refused` says that the backend cannot serve the test, which a machine in trouble does not show.
    if shows_machine_trouble {
        outcomes.retain(|outcome| *outcome != Outcome::Refused);
    }
    strongest(outcomes, |outcome| *outcome)
}

/// What the output of a test that passed stands for, and the line that says so.
pub(super) fn output_of_a_pass(output: &str, rules: &Rules) -> Option<(Outcome, String)> {
    let for_passes = rules
        .classify
        .iter()
        .filter(|rule| rule.when == When::Passed);
    let matching =
        for_passes.filter_map(|rule| Some((rule.outcome(), matched_line(rule, output)?)));
    strongest(matching.collect(), |(outcome, _)| *outcome)
}

/// Whether a rule makes `output` red although nothing has failed.
pub(crate) fn condemns(output: &str, rules: &Rules) -> bool {
    let found = output_of_a_pass(&text::plain(output), rules);
    found.is_some_and(|(outcome, _)| outcome.is_red())
}

/// A `device-fault`, or else an `oom`, or else the first.
fn strongest<T>(mut found: Vec<T>, outcome_of: impl Fn(&T) -> Outcome) -> Option<T> {
    let position_of = |wanted| found.iter().position(|item| outcome_of(item) == wanted);
    let position = position_of(Outcome::DeviceFault)
        .or(position_of(Outcome::Oom))
        .unwrap_or(0);
    (!found.is_empty()).then(|| found.swap_remove(position))
}

/// Whether the cause at `depth` may give `outcome`. A test that handled a refusal and then failed
/// an assertion, or that disowned the refusal, has failed.
fn counts(outcome: Outcome, problem: &Problem, depth: usize) -> bool {
    let cause = &problem.causes[depth];
    let ended_in_assertion =
        !cause.is_assertion() && problem.causes.iter().any(|cause| cause.is_assertion());
    outcome.is_red() || !(cause.hidden || ended_in_assertion)
}

/// Whether all of a rule's conditions hold.
fn applies(rule: &Classify, problem: &Problem, output: &str) -> bool {
    let has_exception = |wanted: &str| {
        let mut causes = problem.causes.iter().enumerate();
        causes.any(|(depth, cause)| cause.is_a(wanted) && counts(rule.outcome(), problem, depth))
    };
    rule.exception.as_deref().is_none_or(has_exception)
        && rule
            .exit_code
            .is_none_or(|code| problem.exit_code == Some(code.into()))
        && (rule.output.is_none() || has_text(rule, problem, output))
}

/// Whether the rule's `output` matches the output or an exception's message. An assertion's text is
/// left out, since it quotes the values that were compared, which may mention anything.
fn has_text(rule: &Classify, problem: &Problem, output: &str) -> bool {
    let mut output = Cow::from(output);
    for cause in &problem.causes {
        let is_searched = (!cause.is_assertion() || rule.exception.is_some())
            && (!cause.hidden || rule.outcome().is_red());
        if is_searched && matched_line(rule, &cause.message).is_some() {
            return true;
        }
        if cause.is_quoted_in_output() {
            output = output.replace(&cause.message, "").into();
        }
    }
    matched_line(rule, &output).is_some()
}

/// A message with the line that the rule's `output` matches. It is empty if the rule has none.
fn matched_line(rule: &Classify, text: &str) -> Option<String> {
    let Some(pattern) = &rule.output else {
        return Some(String::new());
    };
    let start = text.floor_char_boundary(pattern.find(text.as_bytes())?.start());
    let line_start = text[..start].rfind('\n').map_or(0, |at| at + 1);
    let line = text[line_start..].lines().next().unwrap_or_default();
    Some(format!("a [[classify]] rule matches its output: {line}"))
}
