//! The `shardwatch` binary.

fn main() -> std::process::ExitCode {
    shardwatch::main(std::env::args_os())
}
