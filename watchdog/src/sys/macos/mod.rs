//! macOS: nothing keeps an orphan below its keeper, so the keeper tracks who descends from it.
//!
//! All of this runs on Linux too, under the feature `macos-keeper`.

mod census;
mod crash_reports;
mod keeper;
mod sample;
mod table;
mod tracker;

pub(super) use census::Census;
pub(super) use keeper::serve;

/// This keeper has no helper of ours.
pub(super) fn help(_role: &str) -> Option<std::io::Result<()>> {
    None
}
