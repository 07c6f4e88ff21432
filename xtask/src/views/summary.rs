//! The closing summary: the slowest and largest files, notes, the red tests, and last of all the verdict.

use bytesize::ByteSize;
use console::style;
use shardwatch_reports::record::NoteKind;
use shardwatch_reports::{Gap, Outcome, RedGroup, Run, Verdict, text};
use shardwatch_shards::Lane;

use super::github;
use super::hints::Hints;
use super::lines::{headline, label};

const MOST_RED: usize = 40;
const MOST_IN_A_GROUP: usize = 10;
const MOST_NOTES: usize = 20;
const MOST_RANKED: usize = 5;

pub(crate) fn show(run: &Run, hints: &Hints<'_>) {
    let sections = [
        slowest(run, hints),
        largest(run),
        notes(run),
        unsteady(run),
        red(run, hints),
        not_run(run),
    ];
    let verdict = style(run.verdict().to_string().to_uppercase()).bold();
    let verdict = match run.verdict() {
        Verdict::Green => verdict.green(),
        Verdict::Red => verdict.red(),
        Verdict::Incomplete => verdict.yellow(),
    };
    let counts = run.counts();
    let shard = run
        .shard()
        .map(|shard| format!(", shard {shard}"))
        .unwrap_or_default();
    let shortfall = match run.gap().filter(|_| run.verdict() == Verdict::Incomplete) {
        Some(Gap::NothingRan) => ", which proves nothing".into(),
        Some(Gap::TooFewTests { wanted, .. }) => {
            format!(", which is short of min-tests = {wanted}")
        }
        Some(Gap::Unfinished) | None => String::new(),
    };
    hints.context.console.say(format!(
        "\n{}{verdict}  lane {}{shard}: {counts} in {}{shortfall}; reports in {}\n",
        sections.concat(),
        text::one_line(run.lane()),
        text::seconds(run.seconds()),
        hints.context.shown(hints.out),
    ));
    if hints.context.console.on_github {
        github::conclude(run, hints);
    }
}

fn slowest(run: &Run, hints: &Hints<'_>) -> String {
    let units = run.slowest_units(MOST_RANKED);
    let Some(&(longest, seconds)) = units.first() else {
        return String::new();
    };
    let lines = units.iter().map(|(unit, seconds)| {
        format!(
            "  {:>7}  {}\n",
            text::seconds(*seconds),
            text::one_line(unit)
        )
    });
    // Splitting helps only if the time is spread over the file's tests.
    let longest_test = || {
        run.rows()
            .filter(|row| row.unit == longest)
            .map(|row| row.seconds)
            .fold(0.0, f64::max)
    };
    let all: f64 = run.unit_seconds().map(|(_, seconds)| seconds).sum();
    let others = all - seconds;
    let could_split = hints.lane.is_some_and(Lane::could_split_files);
    let dominates = could_split
        && seconds >= 2.0
        && seconds > others.max(run.seconds() / 2.0)
        && longest_test() < seconds / 2.0;
    let advice = dominates.then(|| {
        format!(
            "  {} takes most of the time; split-files = true lets idle workers share it\n",
            text::one_line(longest)
        )
    });
    format!("slowest:\n{}", lines.chain(advice).collect::<String>())
}

fn largest(run: &Run) -> String {
    let units = run.largest_units(MOST_RANKED);
    if units.is_empty() {
        return String::new();
    }
    let lines = units.iter().map(|(unit, bytes)| {
        let size = ByteSize(*bytes).to_string();
        format!("  {size:>9}  {}\n", text::one_line(unit))
    });
    format!("most device memory:\n{}", lines.collect::<String>())
}

fn notes(run: &Run) -> String {
    let mut notes = run.notes();
    // A long list of one kind must not hide the others.
    notes.sort_by_key(|note| {
        [NoteKind::Leak, NoteKind::Ignored, NoteKind::Sanitizer]
            .iter()
            .position(|kind| *kind == note.kind)
    });
    let lines = notes.iter().take(MOST_NOTES).map(|note| {
        format!(
            "note: {}\n",
            text::one_line(&text::shorten(&note.text, 1000))
        )
    });
    lines
        .chain(more(notes.len(), MOST_NOTES, "results.json"))
        .collect()
}

fn unsteady(run: &Run) -> String {
    let rows: Vec<_> = run
        .rows()
        .filter(|row| row.outcome == Outcome::Flaky || row.flakes().is_some())
        .collect();
    let lines = rows.iter().take(MOST_RED).map(|row| {
        let rate = row.flakes().map(|count| {
            format!(
                "red or retried in {count} of {} samples ({}%)",
                row.samples.len(),
                count * 100 / row.samples.len()
            )
        });
        headline(
            Outcome::Flaky,
            &row.id(),
            rate.as_deref().unwrap_or(&row.message),
        )
    });
    lines
        .chain(more(rows.len(), MOST_RED, "report.html"))
        .collect()
}

fn red(run: &Run, hints: &Hints<'_>) -> String {
    let groups = run.red_groups();
    let lines = groups.iter().take(MOST_RED).map(|group| {
        let row = &group.first;
        let again = hints
            .again(&row.unit, row.name)
            .map(|line| format!("      again:   {line}\n"));
        headline(row.outcome, &row.id(), &row.message) + &again.unwrap_or_default() + &others(group)
    });
    let mut rows = groups
        .iter()
        .flat_map(|group| group.others.iter().chain([&group.first]));
    let can_bisect = rows.any(|row| hints.can_bisect(&row.unit, row.outcome));
    let bisect = can_bisect.then(|| format!("bisect:  {}\n", hints.bisect(run.lane())));
    let left_out = groups
        .iter()
        .skip(MOST_RED)
        .map(|group| 1 + group.others.len());
    lines
        .chain(more(left_out.sum(), 0, "report.html"))
        .chain(bisect)
        .collect()
}

fn others(group: &RedGroup<'_>) -> String {
    if group.others.is_empty() {
        return String::new();
    }
    let mut lines = format!(
        "      and {} more {}:\n",
        group.others.len(),
        text::one_line(&group.likeness())
    );
    for row in group.others.iter().take(MOST_IN_A_GROUP) {
        lines += &format!(
            "        {}\n",
            text::one_line(&text::shorten(&row.id(), 300))
        );
    }
    if group.others.len() > MOST_IN_A_GROUP {
        lines += "        and the rest, in report.html\n";
    }
    lines
}

/// One line for each reason.
fn not_run(run: &Run) -> String {
    let mut reasons: Vec<(String, String, usize)> = Vec::new();
    for row in run.rows_with(Outcome::NotRun) {
        match reasons
            .iter()
            .position(|(reason, ..)| *reason == row.message)
        {
            Some(known) => reasons[known].2 += 1,
            None if reasons.len() < MOST_NOTES => {
                reasons.push((row.message.to_string(), row.id(), 1))
            }
            None => {}
        }
    }
    let line = |(reason, first, count): &(String, String, usize)| {
        let others = if *count > 1 {
            format!(" and {} more", count - 1)
        } else {
            String::new()
        };
        let first = text::shorten(first, 300);
        let reason = text::shorten(reason, 500);
        format!(
            "{} {}{others}   {}\n",
            label(Outcome::NotRun),
            text::one_line(&first),
            text::one_line(&reason)
        )
    };
    reasons.iter().map(line).collect()
}

fn more(count: usize, shown: usize, file: &str) -> Option<String> {
    (count > shown).then(|| format!("      and {} more, in {file}\n", count - shown))
}
