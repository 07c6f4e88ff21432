//! GitHub Actions: annotations, groups and the step summary, and the guard that keeps users' text
//! from being a command.

use std::io::Write;
use std::path::{Path, PathBuf};

use shardwatch_reports::record::unit_path;
use shardwatch_reports::{Run, Verdict, markdown, text};

use super::{Console, Hints};

/// GitHub shows this many errors for a step, and this many characters of each.
const MOST_ANNOTATIONS: usize = 10;
const ANNOTATION_BYTES: usize = 3800;
const SUMMARY_BYTES: u64 = 1_000_000;

/// Keeps command processing switched off while users' text is written.
pub(super) struct CommandGuard {
    /// Off GitHub there is none. Tests never see it.
    token: Option<String>,
    raised: bool,
    mid_line: bool,
}

impl CommandGuard {
    pub(super) fn new(on_github: bool) -> Self {
        Self {
            token: on_github.then(|| format!("shardwatch-{:032x}", fastrand::u128(..))),
            raised: false,
            mid_line: false,
        }
    }

    /// What to write before `text`.
    pub(super) fn before_text(&mut self, text: &[u8]) -> Vec<u8> {
        self.mid_line = text.last().map_or(self.mid_line, |last| *last != b'\n');
        let token = self
            .token
            .as_ref()
            .filter(|_| !std::mem::replace(&mut self.raised, true));
        token
            .map(|token| format!("::stop-commands::{token}\n"))
            .unwrap_or_default()
            .into()
    }

    /// What to write before a command of our own, and at the end.
    pub(super) fn lower(&mut self) -> Vec<u8> {
        let token = self
            .token
            .as_ref()
            .filter(|_| std::mem::take(&mut self.raised));
        token
            .map(|token| format!("{}::{token}::\n", if self.mid_line { "\n" } else { "" }))
            .unwrap_or_default()
            .into()
    }

    /// For standard error, which the runner reads apart from standard output, so that the guard
    /// may come too late.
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

pub(super) fn group(console: &Console, title: &str, body: String) {
    console.command(format!(
        "::group::{}\n",
        data(&text::one_line(&text::shorten(title, 300)))
    ));
    console.say(body);
    console.command("::endgroup::\n".into());
}

/// Annotates the gravest results, and adds to the step's summary.
pub(super) fn conclude(run: &Run, hints: &Hints<'_>) {
    let console = hints.context.console;
    let red = run.red_rows();
    let shown = if red.len() > MOST_ANNOTATIONS {
        MOST_ANNOTATIONS - 1
    } else {
        red.len()
    };
    for row in &red[..shown] {
        let title = property(&format!(
            "{}: {}",
            row.outcome,
            text::shorten(&row.id(), 200)
        ));
        let place = in_repository(hints, &row.unit)
            .map(|file| format!("file={},line={},", property(&file), row.line.unwrap_or(1)));
        let message = data(&text::plain(
            format!("{}\n\n{}", row.message, row.detail).trim(),
        ));
        let message = &message[..message.floor_char_boundary(ANNOTATION_BYTES)];
        // The cut may have split an escape.
        let whole = message
            .rfind('%')
            .filter(|at| at + 3 > message.len())
            .unwrap_or(message.len());
        console.command(format!(
            "::error {}title={title}::{}\n",
            place.unwrap_or_default(),
            &message[..whole]
        ));
    }
    if shown < red.len() || run.verdict() == Verdict::Incomplete {
        let why = run
            .notes()
            .into_iter()
            .filter(|note| matches!(note.kind.as_str(), "stopped" | "min-tests"))
            .take(5)
            .map(|note| format!("\n{}", text::shorten(&note.text, 200)));
        let title = property(&format!("lane {} is {}", run.lane(), run.verdict()));
        console.command(format!(
            "::error title={title}::{}\n",
            data(&text::plain(&format!(
                "{}{}",
                run.counts(),
                why.collect::<String>()
            )))
        ));
    }
    if let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY") {
        let append = std::fs::File::options()
            .create(true)
            .append(true)
            .open(&path)
            .and_then(|mut file| {
                let room = SUMMARY_BYTES.saturating_sub(file.metadata()?.len());
                file.write_all(markdown::summary(run, room as usize).as_bytes())
            });
        if let Err(error) = append {
            console.say(format!(
                "note: cannot write the step summary to {}: {error}\n",
                path.display()
            ));
        }
    }
}

/// Annotations name files from the repository's top, which the lane's folder need not be.
fn in_repository(hints: &Hints<'_>, unit: &str) -> Option<String> {
    let root = hints.lane.map_or(&hints.context.folder, |lane| &lane.root);
    let top =
        std::env::var_os("GITHUB_WORKSPACE").and_then(|top| PathBuf::from(top).canonicalize().ok());
    let below = top
        .and_then(|top| root.strip_prefix(top).ok())
        .unwrap_or(Path::new(""));
    (!unit.starts_with("seed=")).then(|| below.join(unit_path(unit)).to_string_lossy().into_owned())
}

fn data(text: &str) -> String {
    text.replace('%', "%25")
        .replace('\r', "%0D")
        .replace('\n', "%0A")
        .replace("##[", "## [")
}

fn property(text: &str) -> String {
    data(&text::one_line(text))
        .replace(':', "%3A")
        .replace(',', "%2C")
}
