//! `report` and `merge`: make reports from journals.

use std::path::Path;

use anyhow::Result;
use shardwatch_reports::folder::Folder;
use shardwatch_reports::{Run, journal, merge, ownership};

use crate::cli;
use crate::context::Context;
use crate::status::Status;
use crate::views::{Hints, summary};

pub(super) fn rebuild(folder: &Path, context: &Context<'_>) -> Result<Status> {
    let path = folder.to_owned();
    let run = context.interruptible("rebuilding the reports", move || {
        // Opened first, so that a mistyped folder is not created.
        journal::Reader::open(&path)?;
        let folder = Folder::claim(&path)?;
        ownership::check_reports(&path)?;
        let run = journal::load(&path)?;
        folder.write_reports(&run)?;
        Ok(run)
    })?;
    Ok(conclude(&run, folder, context))
}

pub(super) fn merge(args: &cli::Merge, context: &Context<'_>) -> Result<Status> {
    let inputs = args.folders.clone();
    let out = args.out.clone();
    let run = context.interruptible("merging", move || merge::merge(&inputs, &out))?;
    Ok(conclude(&run, &args.out, context))
}

fn conclude(run: &Run, out: &Path, context: &Context<'_>) -> Status {
    summary::show(
        run,
        &Hints {
            context,
            lane: None,
            out,
            arguments: &[],
        },
    );
    run.verdict().into()
}
