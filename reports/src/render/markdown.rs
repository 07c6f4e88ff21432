//! A run as Markdown, for a CI host's summary page.

use crate::{Outcome, RedGroup, Run, text};

const MOST_RED: usize = 100;
const MOST_IN_A_GROUP: usize = 20;
const MOST_NOTES: usize = 50;
const DETAIL_BYTES: usize = 4000;

/// The verdict, the red tests with their evidence, and the notes, in at most `limit` bytes.
pub fn summary(run: &Run, limit: usize) -> String {
    let shard = run
        .shard()
        .map(|shard| format!(", shard {shard}"))
        .unwrap_or_default();
    let counts = run.counts();
    let seconds = text::seconds(run.seconds());
    let mut blocks = vec![format!(
        "## Lane {}{shard}: {}\n\n{counts} in {seconds}\n\n",
        code(run.lane()),
        run.verdict()
    )];
    let notes = run.notes();
    blocks.extend(
        notes
            .iter()
            .take(MOST_NOTES)
            .map(|note| format!("- {}\n", code(&note.text))),
    );
    blocks.push("\n".into());
    let mut listed = run.red_groups();
    // One more than is shown tells that some are left out.
    let not_run = run.rows_with(Outcome::NotRun).take(MOST_RED + 1);
    listed.extend(not_run.map(|first| RedGroup {
        first,
        others: Vec::new(),
    }));
    for group in listed.iter().take(MOST_RED) {
        let row = &group.first;
        let evidence = format!(
            "{}\n\n{}",
            row.message,
            text::clip(row.detail, DETAIL_BYTES)
        );
        // Markdown reads nothing inside a `pre` block, and escaping keeps the text from closing it.
        let evidence = html_escape::encode_text(&text::plain(evidence.trim_end())).into_owned();
        blocks.push(format!(
            "**{}** {}\n\n<pre>{evidence}</pre>\n\n{}",
            row.outcome,
            code(&row.id()),
            others(group)
        ));
    }

    let footer = "More is in `report.html`.\n";
    let mut summary = String::new();
    let mut whole = listed.len() <= MOST_RED && notes.len() <= MOST_NOTES;
    for block in blocks {
        match summary.len() + block.len() + footer.len() <= limit {
            true => summary += &block,
            false => whole = false,
        }
    }
    if whole || footer.len() > limit {
        summary
    } else {
        summary + footer
    }
}

fn others(group: &RedGroup<'_>) -> String {
    if group.others.is_empty() {
        return String::new();
    }
    let ids: Vec<_> = group.others.iter().map(|row| code(&row.id())).collect();
    format!(
        "And {} more {}: {}\n\n",
        ids.len(),
        code(&group.likeness()),
        text::some_of(&ids, MOST_IN_A_GROUP)
    )
}

/// Text in which neither Markdown nor HTML means anything.
fn code(text: &str) -> String {
    let text = text::one_line(&text::shorten(text, 500)).into_owned();
    let literal = text.chars().map(|c| match c {
        '_' | '*' | '`' | '[' | ']' | '<' | '>' | '&' | '\\' | '|' | '~' | '$' | '!' => {
            format!("&#{};", u32::from(c))
        }
        _ => c.to_string(),
    });
    format!("<code>{}</code>", literal.collect::<String>())
}
