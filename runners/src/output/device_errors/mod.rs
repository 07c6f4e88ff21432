//! What GPU runtimes' and libraries' errors mean, for every runner.
//!
//! A fault or a lack of memory is red, so any text may report one. A refusal is not red, and so
//! needs an exception of a known class or form.

mod output;
mod search;
mod table;
#[cfg(test)]
mod tests;

use shardwatch_gpu_probes::CudaCode;
use shardwatch_reports::{Outcome, text};

use self::output::QUOTING_CLASSES;
pub use self::search::fault_pattern;
use self::table::{CODES, Meaning};
use crate::model::{Cause, Problem};

/// A program may recover from a lack of memory, so that counts only among its last words.
const LAST_LINES: usize = 12;

const BEFORE_OWN_SENTENCE: [&str; 4] = [
    "CUDA error: ",
    "HIP error: ",
    "Triton Error [CUDA]: ",
    "Triton Error [HIP]: ",
];

/// All that an exception or an output reports.
pub struct DeviceErrors {
    meanings: Vec<Meaning>,
    is_refusal: bool,
}

impl DeviceErrors {
    pub fn in_cause(cause: &Cause) -> Self {
        if only_quotes(cause) {
            return Self::new(Vec::new());
        }
        let code = own_code(cause);
        let mut meanings = match code {
            Some(code) => vec![Meaning::Code(code)],
            None => search::meanings(&cause.message),
        };
        let is_from_jax =
            is_from(cause, "jax", "JaxRuntimeError") || is_from(cause, "jax", "XlaRuntimeError");
        if is_from(cause, "torch.", "OutOfMemoryError")
            || is_from(cause, "cupy", "OutOfMemoryError")
            || (is_from_jax && cause.message.trim_start().starts_with("RESOURCE_EXHAUSTED"))
        {
            meanings.push(Meaning::OutOfMemory);
        }
        Self {
            meanings,
            is_refusal: is_from(cause, "triton", "OutOfResources")
                || code.is_some_and(|code| code.is_refusal() && !code.is_lack_of_device()),
        }
    }

    /// What the `output` of a test reports, unless the `problem`'s causes tell the whole story.
    pub fn in_output(problem: &Problem, output: &str) -> Self {
        let is_of_a_command = problem.exit_code.is_some();
        let has_assertion = problem.causes.iter().any(Cause::is_assertion);
        if has_assertion || (!problem.causes.is_empty() && !is_of_a_command) {
            return Self::new(Vec::new());
        }
        let output = format!("{output}\n{}", text::plain(&problem.detail));
        let news = output::without_quotations(&output);
        let mut meanings = search::meanings(&news);
        meanings.retain(|meaning| !meaning.is_lack_of_memory());
        meanings.extend(search::meanings(
            &text::last_lines(&news, LAST_LINES).join("\n"),
        ));
        for code in output::codes_compared_with_success(&output) {
            meanings.push(Meaning::Code(CudaCode(code)));
        }
        Self::new(meanings)
    }

    /// The line of a process's `output` that reports a fault, if one does.
    pub fn line_of_fault(output: &str) -> Option<String> {
        let has_fault = |text: &&str| search::meanings(text).into_iter().any(Meaning::is_fault);
        let news = output::without_quotations(output);
        let line = Some(&*news).filter(has_fault)?.lines().find(has_fault)?;
        Some(line.trim().into())
    }

    fn new(meanings: Vec<Meaning>) -> Self {
        Self {
            meanings,
            is_refusal: false,
        }
    }

    pub fn outcome(&self) -> Option<Outcome> {
        let is_all_unspecified = self
            .meanings
            .iter()
            .all(|meaning| *meaning == Meaning::Unspecified);
        if self.meanings.iter().any(|meaning| meaning.is_fault())
            || (is_all_unspecified && !self.meanings.is_empty())
        {
            Some(Outcome::DeviceFault)
        } else if self
            .meanings
            .iter()
            .any(|meaning| meaning.is_lack_of_memory())
        {
            Some(Outcome::Oom)
        } else {
            self.is_refusal.then_some(Outcome::Refused)
        }
    }

    /// Whether the device is taken, hidden or badly installed. That there is no usable device at
    /// all is such trouble only if a probe had found one.
    pub fn show_machine_trouble(&self, had_proved_device: bool) -> bool {
        self.meanings.iter().any(|meaning| match meaning {
            Meaning::Code(code) => {
                code.is_machine_trouble() || (had_proved_device && code.is_lack_of_device())
            }
            _ => false,
        })
    }
}

impl Meaning {
    fn is_fault(self) -> bool {
        match self {
            Self::Code(code) => code.is_fault(),
            other => other == Self::Fault,
        }
    }

    fn is_lack_of_memory(self) -> bool {
        match self {
            Self::Code(code) => code.is_out_of_memory(),
            other => other == Self::OutOfMemory,
        }
    }
}

/// Whether the exception's text is about the code's own values.
fn only_quotes(cause: &Cause) -> bool {
    // JAX raises a plain `ValueError` too, which starts with a status such as `INTERNAL`.
    let status = cause.message.split_once(": ").unwrap_or_default().0;
    let has_status = !status.is_empty()
        && status
            .chars()
            .all(|request| request.is_ascii_uppercase() || request == '_');
    let is_about_a_value = cause
        .classes
        .first()
        .is_some_and(|class| class == "ValueError")
        && !has_status;
    is_about_a_value
        || cause.is_assertion()
        || QUOTING_CLASSES.iter().any(|class| cause.is_a(class))
}

/// CUDA's code from the exception's own field, or else from the very start of its text.
fn own_code(cause: &Cause) -> Option<CudaCode> {
    let message = cause.message.trim_start();
    if let Some(code) = cause.code.filter(|_| carries_cuda_code(cause)) {
        return search::code_of(message, code.try_into().ok()?);
    }
    if !cause.is_a("RuntimeError") && !carries_cuda_code(cause) {
        return None;
    }
    let text = BEFORE_OWN_SENTENCE
        .iter()
        .find_map(|start| message.strip_prefix(start))?;
    let row = CODES.iter().find(|row| text.starts_with(row.sentence))?;
    Some(CudaCode(row.code))
}

/// Other classes have such a field too, with codes of their own.
fn carries_cuda_code(cause: &Cause) -> bool {
    is_from(cause, "torch.", "AcceleratorError")
        || is_from(cause, "cupy", "CUDARuntimeError")
        || is_from(cause, "cupy", "CUDADriverError")
}

fn is_from(cause: &Cause, package: &str, class: &str) -> bool {
    cause
        .classes
        .iter()
        .any(|name| name.starts_with(package) && name.rsplit('.').next() == Some(class))
}
