//! A project's own xtask, in which `cargo xtask test …` is `shardwatch …`.

use std::process::ExitCode;

fn main() -> ExitCode {
    match std::env::args().nth(1).as_deref() {
        // `main` takes its first item for the program's name, as the `again:` lines will show it.
        Some("test") => shardwatch::main(
            ["cargo xtask test".into()]
                .into_iter()
                .chain(std::env::args_os().skip(2)),
        ),
        _ => {
            eprintln!("usage: cargo xtask test …");
            ExitCode::FAILURE
        }
    }
}
