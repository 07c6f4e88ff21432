//! shardwatch with the keeper that macOS has. The tests run this on Linux.

fn main() -> std::process::ExitCode {
    shardwatch::main(std::env::args_os())
}
