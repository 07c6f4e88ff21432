//! `init`: writes a configuration, and says how to run it.

use anyhow::Result;
use shardwatch_shards::{init, shell};

use crate::context::Context;
use crate::status::Status;

pub(super) fn run(line: Vec<String>, context: &Context<'_>) -> Result<Status> {
    let written = init(context.host, context.utf8_folder()?, line)?;
    let path = context.shown(&written.path);
    let program = shardwatch_shards::shell::line(&context.program);
    let mut text = format!("wrote {path}; run it with: {program} ci\n");
    if !written.tests.is_empty() {
        let tests = shell::words(&written.tests);
        text += &format!("note: a lane has whole files, so it runs more of them than {tests}\n");
    }
    for name in written.secrets {
        text += &format!("note: {name} is secret, so it is not in the file; export it for `ci`\n");
    }
    context.console.say(text);
    Ok(Status::Success)
}
