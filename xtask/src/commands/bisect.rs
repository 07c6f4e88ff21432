//! `bisect`: shows each trial, and then the answer.

use anyhow::Result;
use console::style;
use shardwatch_reports::text;
use shardwatch_shards::bisect::{
    self, Answer, AnswerKind, CommitOptions, Options, Progress, Trial,
};
use shardwatch_shards::{Adjustments, LaneSource};

use crate::cli;
use crate::context::Context;
use crate::status::Status;
use crate::views::indented;

pub(super) fn run(args: cli::Bisect, context: &Context<'_>) -> Result<Status> {
    let name = args.choice.lane.as_deref();
    let mut adjustments = Adjustments {
        test_timeout: args.timeout,
        scheduler_option: args.good.as_ref().map(|_| "--good"),
        is_replay: true,
        ..Adjustments::default()
    };
    let mut lane = if let Some(reports) = args.from.as_ref().filter(|_| args.command.is_empty()) {
        LaneSource::of_earlier_run(
            context.host,
            context.utf8_folder()?,
            name,
            reports,
            &mut adjustments,
        )?
        .into_lane(context.host, &adjustments)
    } else if args.command.is_empty() || args.files.is_empty() {
        LaneSource::find(context.host, context.utf8_folder()?, name)?
            .into_lane(context.host, &adjustments)
    } else {
        context.lane_or_defaults(name)
    }?;
    adjustments.apply(&mut lane);
    let options = Options {
        from: args.from,
        tries: args.tries,
        reset: args.reset,
        budget: args.budget,
        out: args
            .out
            .unwrap_or_else(|| lane.root().join("ci-reports/bisect").into()),
        files: args.files,
        folder: context.utf8_folder()?.to_owned(),
        command: args.command,
        program: context.program.clone(),
    };
    let console = context.console;
    console.track(None, true);
    console.busy(0, "trial 1".into());
    let warn_of_unset_secrets = || {
        for name in context.host.secrets.take_unset() {
            console.warn(&format!(
                "that run had a secret in {name}, which its reports leave out; set {name} if the tests need it"
            ));
        }
    };
    warn_of_unset_secrets();
    let mut show = |progress: Progress<'_>| match progress {
        Progress::FromEarlierRun(folder) => {
            let folder = context.shown(folder);
            console.say(format!(
                "using {folder}, since the run after it was of only a few tests\n"
            ));
        }
        Progress::Waiting(words) => console.say(format!("{words}\n")),
        Progress::Trial(trial) => {
            warn_of_unset_secrets();
            console.say(trial_line(trial));
            console.busy(0, format!("trial {}", trial.number + 1));
        }
        Progress::Commit {
            number,
            title,
            result,
            seconds,
        } => {
            let title = text::shorten(title, 80);
            let line = format!(
                "trial {number}: {title}: {} ({})",
                text::shorten(result, 300),
                text::seconds(seconds)
            );
            console.say(format!("{}\n", text::one_line(&line)));
            console.busy(0, format!("trial {}", number + 1));
        }
    };
    let report = match args.good {
        Some(good) => {
            let commits = CommitOptions {
                good,
                slower: args.slower,
                build: args.build,
            };
            bisect::run_over_commits(context.host, &lane, &options, &commits, &mut show)
        }
        None => bisect::run(context.host, &lane, &options, &mut show),
    };
    console.untrack();
    let report = report?;
    console.say(format!(
        "\n{}report: {}\n",
        conclusion(&report),
        context.shown(options.out.join("bisect.json"))
    ));
    Ok(if report.verdict == AnswerKind::Found {
        Status::Success
    } else {
        Status::Red
    })
}

fn trial_line(trial: &Trial) -> String {
    let answer = match &trial.ending {
        Some(ending) if ending.unit.is_empty() => ending.outcome.to_string(),
        Some(ending) => format!("{} in {}", ending.outcome, text::shorten(&ending.id(), 200)),
        None if trial.elsewhere => "another fault, elsewhere".into(),
        None => "clean".into(),
    };
    let patience = if trial.stretch > 1 {
        format!(" at {}× the timeout", trial.stretch)
    } else {
        String::new()
    };
    let left = trial
        .left
        .filter(|left| *left > 0)
        .map(|left| format!(", perhaps {left} more to try"))
        .unwrap_or_default();
    let line = format!(
        "trial {}: {}{patience}: {answer} ({}{left})",
        trial.number,
        trial.what,
        text::seconds(trial.seconds)
    );
    format!("{}\n", text::one_line(&line))
}

fn conclusion(report: &Answer) -> String {
    let verdict = match report.verdict {
        AnswerKind::Found => style("FOUND").green(),
        AnswerKind::NotReproduced => style("NOT REPRODUCED").yellow(),
        AnswerKind::Inconclusive => style("INCONCLUSIVE").yellow(),
    };
    let ending = report.ending.as_ref().map(|ending| {
        format!(
            "{} {}\n{}",
            ending.outcome,
            format!("{}  {}", ending.id, ending.message).trim(),
            ending.stack
        )
    });
    let listed = |items: &[String]| {
        let lines = items
            .iter()
            .take(30)
            .map(|item| text::one_line(&text::shorten(item, 300)).into_owned());
        Some(
            lines
                .chain((items.len() > 30).then(|| format!("and {} more", items.len() - 30)))
                .collect::<Vec<_>>()
                .join("\n"),
        )
    };
    let parts = [
        ("commit", report.commit.clone()),
        ("commits", listed(&report.commits)),
        ("culprit", report.culprit.clone()),
        ("files", listed(&report.files)),
        ("tests", listed(&report.tests)),
        ("ending", ending),
        (
            "reproduce",
            report.reproduce.clone().filter(|line| line.len() < 4000),
        ),
        ("quarantine", report.quarantine.clone()),
    ];
    let parts = parts.into_iter().filter_map(|(title, body)| {
        Some(format!(
            "{title}:\n{}",
            indented(&body.filter(|body| !body.is_empty())?, 4)
        ))
    });
    let trials = text::counted(report.trials, "trial");
    format!(
        "{} after {trials}: {}\n{}",
        verdict.bold(),
        text::one_line(&report.reason),
        parts.collect::<String>()
    )
}
