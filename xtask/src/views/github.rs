//! GitHub Actions: annotations, groups and the step summary.

use std::io::Write;
use std::path::{MAIN_SEPARATOR, Path};

use shardwatch_reports::record::{NoteKind, unit_path};
use shardwatch_reports::{Run, Verdict, markdown, text};

use super::hints::Hints;
use crate::terminal::Console;

/// GitHub shows this many errors for a step, and this many characters of each.
const MOST_ANNOTATIONS: usize = 10;
const ANNOTATION_BYTES: usize = 3800;
const SUMMARY_BYTES: u64 = 1_000_000;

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
            .filter(|note| matches!(note.kind, NoteKind::Stopped | NoteKind::MinTests))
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
    let root = hints
        .lane
        .map_or(&*hints.context.folder, |lane| lane.root().as_std_path());
    let top = std::env::var_os("GITHUB_WORKSPACE").and_then(|top| dunce::canonicalize(top).ok());
    let below = top
        .and_then(|top| root.strip_prefix(top).ok())
        .unwrap_or(Path::new(""));
    let path = below.join(unit_path(unit));
    (!unit.starts_with("seed=")).then(|| path.to_string_lossy().replace(MAIN_SEPARATOR, "/"))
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
