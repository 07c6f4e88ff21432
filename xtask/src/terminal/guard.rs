//! Keeps users' text from being taken for a workflow command on GitHub Actions.

/// Keeps command processing switched off while users' text is written.
pub(super) struct CommandGuard {
    /// The word that switches it back on. Off GitHub there is none. Tests never see it.
    token: Option<String>,
    is_raised: bool,
    is_mid_line: bool,
}

impl CommandGuard {
    pub(super) fn new(on_github: bool) -> Self {
        Self {
            token: on_github.then(|| format!("shardwatch-{:032x}", fastrand::u128(..))),
            is_raised: false,
            is_mid_line: false,
        }
    }

    /// What to write before `text`.
    pub(super) fn before_text(&mut self, text: &[u8]) -> Vec<u8> {
        if let Some(last) = text.last() {
            self.is_mid_line = *last != b'\n';
        }
        let was_raised = std::mem::replace(&mut self.is_raised, true);
        match &self.token {
            Some(token) if !was_raised => format!("::stop-commands::{token}\n").into(),
            _ => Vec::new(),
        }
    }

    /// What to write before a command of our own, and at the end.
    pub(super) fn lower(&mut self) -> Vec<u8> {
        let was_raised = std::mem::take(&mut self.is_raised);
        let line_end = if self.is_mid_line { "\n" } else { "" };
        match &self.token {
            Some(token) if was_raised => format!("{line_end}::{token}::\n").into(),
            _ => Vec::new(),
        }
    }

    /// `text` with no command in it, for standard error. GitHub reads that apart from standard
    /// output, so the guard may come too late.
    pub(super) fn defuse(&self, text: String) -> String {
        let line = |line: &str| {
            format!(
                "{}{}\n",
                if line.trim_start().starts_with("::") {
                    "| "
                } else {
                    ""
                },
                line.replace("##[", "## [")
            )
        };
        if self.token.is_some() {
            text.lines().map(line).collect()
        } else {
            text
        }
    }
}
