//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};
use shardwatch_shards::{Jobs, MAX_RETRIES, Shard, parse_duration};

/// Runs GPU test suites in CI so that a lane can never wedge in silence.
#[derive(Parser)]
#[command(
    name = "shardwatch",
    version,
    after_help = "\
Examples:
  shardwatch run -- pytest -n 4 tests            run your own test line under the watchdog
  shardwatch ci                                  run this project's tests, with no configuration
  shardwatch ci --lane gpu --shard 2/4           run one of four shards
  shardwatch bisect -- pytest -n 4 {files}       find the file that wedges a command

Exit status: 0 green, 1 red, 2 wrong usage or input, 3 incomplete, 128+N cancelled by signal N."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run your own test line under the watchdog, and write its reports
    #[command(after_help = "\
Examples:
  shardwatch run -- pytest -n 4 --cov=kernels tests
  shardwatch run --test-timeout 1m --shard 2/4 -- uv run pytest -m 'not slow'
  shardwatch run --lane gpu -- pytest -n 4      with that lane's limits, rules and devices")]
    Run(Run),
    /// Run a lane, which is a set of tests with its settings in ci-config.toml
    #[command(after_help = "\
Examples:
  shardwatch ci --lane gpu
  shardwatch ci --lane gpu 'tests/test_a.py::test_b' --no-capture
  shardwatch ci --lane gpu --rerun ci-reports/gpu
  shardwatch ci --lane gpu --shard auto --timings timings.json -- -k 'not slow'")]
    Ci(Ci),
    /// Print a lane's test files or executables, one on each line
    #[command(after_help = "\
Examples:
  shardwatch list --lane gpu --shard 2/4
  shardwatch list --shard 2/4 -- pytest -m 'not slow'")]
    List(List),
    /// Show how a lane splits into shards
    #[command(after_help = "\
Examples:
  shardwatch plan --lane gpu --shards 4 --timings timings.json --format github
  shardwatch plan --shards 4 -- ctest --test-dir build")]
    Plan(Plan),
    /// Find the files, or the commit, behind a hang, a crash, a failure or a slowdown
    #[command(after_help = "\
Examples:
  shardwatch bisect --lane gpu
  shardwatch bisect --lane gpu --from ci-reports/gpu
  shardwatch bisect --from ci-reports/gpu tests/test_gemm.py::test_tf32
  shardwatch bisect --good v1.2 --build 'make -j8' tests/test_gemm.py
  shardwatch bisect --timeout 30s tests/test_*.py -- pytest -n 4 {files}")]
    Bisect(Bisect),
    /// Join shards' reports into the lane's, and give its verdict
    #[command(
        after_help = "Example:\n  shardwatch merge downloaded-artifacts --out ci-reports/gpu"
    )]
    Merge(Merge),
    /// Rebuild a folder's reports from its journal
    #[command(after_help = "Example:\n  shardwatch report ci-reports/gpu")]
    Report {
        /// A report folder
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Say what broke, was fixed or slowed between two runs
    #[command(after_help = "Example:\n  shardwatch compare main-reports branch-reports")]
    Compare(Compare),
    /// Say which tests are flaky, broken or costly over many runs
    #[command(after_help = "Example:\n  shardwatch history downloaded-reports")]
    History(History),
    /// Prove that the devices compute
    #[command(
        after_help = "Example:\n  shardwatch probe --json\n\nExit status: 0 healthy; 1 broken, hung or out of memory; 3 absent or refused."
    )]
    Probe(Probe),
    /// Write a ci-config.toml for this project, or for a test line
    #[command(after_help = "Examples:\n  shardwatch init\n  shardwatch init -- pytest -n 4 tests")]
    Init {
        /// The line that `run` would be given
        #[arg(last = true, value_name = "LINE")]
        line: Vec<String>,
    },
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(shardwatch completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub(crate) struct LaneChoice {
    /// The lane in ci-config.toml; optional if there is only one
    #[arg(long, value_name = "L")]
    pub lane: Option<String>,
}

#[derive(Args)]
pub(crate) struct LaneOrLine {
    #[command(flatten)]
    pub choice: LaneChoice,
    /// Divide a file or executable that outweighs a shard, by --timings, among several
    #[arg(long)]
    pub split_shards: bool,
    /// A test line as `run` would be given it, in place of the lane's tests
    #[arg(last = true, value_name = "LINE")]
    pub line: Vec<String>,
}

#[derive(Args)]
pub(crate) struct List {
    #[command(flatten)]
    pub tests: LaneOrLine,
    #[command(flatten)]
    pub part: Part,
}

#[derive(Args)]
pub(crate) struct Part {
    /// Only shard K of N, counted from 1; `auto` asks the CI host
    #[arg(long, value_name = "K/N|auto", default_value = "1/1")]
    pub shard: Shard,
    /// Balance shards by an earlier run's timings.json [default: deal files out in turn]
    #[arg(long, value_name = "FILE")]
    pub timings: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Run {
    /// Take the limits, rules and devices of this lane in ci-config.toml [default: none]
    #[arg(long, value_name = "L")]
    pub lane: Option<String>,
    #[command(flatten)]
    pub options: RunOptions,
    /// The test line as it stands, after `--`
    #[arg(last = true, required = true, value_name = "LINE")]
    pub line: Vec<String>,
}

#[derive(Args)]
pub(crate) struct Ci {
    #[command(flatten)]
    pub choice: LaneChoice,
    #[command(flatten)]
    pub options: RunOptions,
    /// Passed on to the test framework
    #[arg(last = true, value_name = "ARGUMENTS")]
    pub arguments: Vec<String>,
}

/// What `run` and `ci` have in common.
#[derive(Args)]
pub(crate) struct RunOptions {
    #[command(flatten)]
    pub part: Part,
    /// How many workers run at once, or `auto` for as many as fit the GPU's memory [default: as the
    /// line says; for ci the lane's, or up to 4]
    #[arg(long, short, value_name = "N")]
    pub jobs: Option<Jobs>,
    /// Where reports go [default: ci-reports/<lane>]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Run only what was red or did not run in this report folder; with no run there, everything
    #[arg(long, value_name = "DIR")]
    pub rerun: Option<PathBuf>,
    /// Run every test N times, and keep each sample
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = up_to(100_000))]
    pub repeat: usize,
    /// Stop at the first red result
    #[arg(long)]
    pub fail_fast: bool,
    /// Be green if there is no test at all
    #[arg(long)]
    pub allow_empty: bool,
    /// The longest time for one test or, in a line that no runner knows, without output [default: the lane's, or 5m]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    pub test_timeout: Option<Duration>,
    /// The longest time for one file or executable [default: the lane's, or 30m for ci and none for run]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    pub file_timeout: Option<Duration>,
    /// The longest time for everything [default: the lane's, or 2h for ci and none for run]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    pub lane_timeout: Option<Duration>,
    /// Run a red test up to N times more, each in a new process [default: the lane's, or 0]
    #[arg(long, value_name = "N", value_parser = from_zero_to(MAX_RETRIES))]
    pub retries: Option<usize>,
    /// Divide a file or executable that outweighs a shard, by --timings, among several
    #[arg(long)]
    pub split_shards: bool,
    /// Show tests' output as it comes, with one job
    #[arg(long)]
    pub no_capture: bool,
    /// Run only these files, folders or test ids [default: all]
    #[arg(value_name = "UNIT|FOLDER|TEST")]
    pub selection: Vec<String>,
}

#[derive(Args)]
pub(crate) struct Plan {
    #[command(flatten)]
    pub tests: LaneOrLine,
    /// How many shards
    #[arg(long, value_name = "N", value_parser = up_to(Shard::MAX_COUNT))]
    pub shards: usize,
    /// Balance shards by an earlier run's timings.json [default: deal files out in turn]
    #[arg(long, value_name = "FILE")]
    pub timings: Option<PathBuf>,
    /// `github` prints a job matrix on one line
    #[arg(long, value_enum, default_value_t = PlanFormat::Text)]
    pub format: PlanFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum PlanFormat {
    Text,
    Github,
}

#[derive(Args)]
pub(crate) struct Bisect {
    #[command(flatten)]
    pub choice: LaneChoice,
    /// Start from TEST in this report folder, or else from its first hang, crash or failure
    #[arg(long, value_name = "DIR")]
    pub from: Option<PathBuf>,
    /// Look for the commit that brought it, between this revision and HEAD
    #[arg(long, value_name = "REV", conflicts_with = "command")]
    pub good: Option<String>,
    /// With --good: look for a slowdown
    #[arg(long, requires = "good")]
    pub slower: bool,
    /// With --good: a shell line that builds each commit; one that it fails for is skipped
    #[arg(long, value_name = "SHELL", requires = "good")]
    pub build: Option<String>,
    /// The longest time for one test or, where tests are not visible, for a whole trial [default: that of the run in --from, or the lane's]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// Call a set clean only after N clean runs. --slower takes at least five samples
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = up_to(1000))]
    pub tries: usize,
    /// A shell line to run before each trial
    #[arg(long, value_name = "SHELL")]
    pub reset: Option<String>,
    /// Stop after this long, with the smallest set so far [default: no limit]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    pub budget: Option<Duration>,
    /// Where bisect.json goes [default: ci-reports/bisect]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// The candidates [default: the lane's files] or, with --from or --good, what went wrong
    #[arg(value_name = "FILE|TEST")]
    pub files: Vec<String>,
    /// The suite's own command, with {files} where the files go
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<String>,
}

#[derive(Args)]
pub(crate) struct Merge {
    /// Report folders, or folders that hold them at any depth
    #[arg(required = true, value_name = "DIR")]
    pub folders: Vec<PathBuf>,
    /// Where the merged reports go
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
}

#[derive(Args)]
pub(crate) struct Compare {
    /// The report folder from before the change
    pub base: PathBuf,
    /// The report folder from after it
    pub head: PathBuf,
    /// Exit 1 for this too, and not only for a test that broke
    #[arg(long, value_enum, value_name = "WHAT")]
    pub fail_on: Option<FailOn>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct History {
    /// Report folders, or folders that hold them at any depth
    #[arg(required = true, value_name = "DIR")]
    pub folders: Vec<PathBuf>,
    /// Where history.html and history.json go
    #[arg(long, value_name = "DIR", default_value = "ci-reports/history")]
    pub out: PathBuf,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum FailOn {
    Slower,
}

#[derive(Args)]
pub(crate) struct Probe {
    /// Use this lane's probe and devices [default: the only lane's, or else each built-in probe]
    #[arg(long, value_name = "L")]
    pub lane: Option<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

fn from_zero_to(most: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(0..=most as u64)
}

fn up_to(most: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most as u64)
}
