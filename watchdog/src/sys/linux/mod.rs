//! Linux: a keeper is a child subreaper and a tracer, and its tree is seen through `/proc`.

mod census;
mod control;
mod keeper;
mod launch;
mod trace;

pub(super) use census::Census;
pub(super) use keeper::serve;

/// Does the job of a keeper's helper. `None` for any other role.
pub(super) fn help(role: &str) -> Option<std::io::Result<()>> {
    (role == trace::HELPER_ROLE).then(trace::serve_as_helper)
}
