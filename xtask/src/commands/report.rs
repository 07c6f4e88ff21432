//! `report` and `merge`: make reports from journals.

use std::path::Path;

use anyhow::Result;
use shardwatch_reports::folder::Folder;
use shardwatch_reports::{Run, journal, merge};

use super::{Context, Status};
use crate::cli;
use crate::display::{Hints, summary};

pub(super) fn rebuild(folder: &Path, context: &Context<'_>) -> Result<Status> {
    // Opened first, so that a mistyped folder is not created.
    journal::Reader::open(folder)?;
    let folder = Folder::claim(folder)?;
    let run = journal::load(folder.path())?;
    folder.write_reports(&run)?;
    Ok(conclude(&run, folder.path(), context))
}

pub(super) fn merge(args: &cli::Merge, context: &Context<'_>) -> Result<Status> {
    Ok(conclude(&merge::merge(&args.folders, &args.out)?, &args.out, context))
}

fn conclude(run: &Run, out: &Path, context: &Context<'_>) -> Status {
    summary::show(run, &Hints { context, lane: None, out, arguments: &[] });
    run.verdict().into()
}
