//! The harnesses that we know: their keys, and what the words of their lines mean.

use regex::Regex;

use crate::api::{CustomKeys, Pattern, Preset};
use crate::command_line::line;
use crate::command_line::words::{self, Value, program_name};

const SLANG_OPTIONS_WITH_A_VALUE: [&str; 14] = [
    "-api",
    "-bindir",
    "-capability",
    "-category",
    "-configuration",
    "-exclude",
    "-exclude-prefix",
    "-expected-failure-list",
    "-platform",
    "-server-count",
    "-shuffle-seed",
    "-skip-list",
    "-synthesizedTestApi",
    "-test-dir",
];
/// The names that `-api` takes for each GPU's API, the first as in a test's name.
const SLANG_APIS: [&[&str]; 6] = [
    &["vk", "vulkan"],
    &["cuda"],
    &["dx11", "d3d11"],
    &["dx12", "d3d12"],
    &["mtl", "metal"],
    &["wgpu", "webgpu"],
];
const DEQP_FILTERS: [&str; 9] = [
    "--deqp-case",
    "--deqp-caselist",
    "--deqp-caselist-file",
    "--deqp-caselist-resource",
    "--deqp-exclude-case",
    "--deqp-fraction",
    "--deqp-fraction-mandatory-caselist-file",
    "-e",
    "-n",
];
const PIGLIT_FILTERS: [[&str; 2]; 2] = [["-t", "--include-tests"], ["-x", "--exclude-tests"]];
const PIGLIT_OPTIONS_WITH_A_VALUE: [&str; 6] = [
    "-p",
    "--platform",
    "-f",
    "--config",
    "--timeout",
    "--process-isolation",
];

/// A user's command for a harness, taken apart.
pub(super) struct Invocation {
    /// What `{command}` stands for in `list`. It has the user's own choice of tests.
    pub listing: Vec<String>,
    /// The start of a command that runs tests of our choice.
    pub running: Vec<String>,
    /// A file or a folder that it asks for, and that processes of ours cannot share.
    pub unwritten: Option<String>,
    /// How often the plain line would try a failed test again.
    pub retries: Option<usize>,
    pub must_run: Vec<Pattern>,
}

/// What a command asks for that its preset cannot follow.
pub(super) struct Declined {
    pub asked: String,
    /// Otherwise it is other work, such as a benchmark or a listing.
    pub runs_tests: bool,
}

impl Declined {
    fn other_work(asked: String) -> Self {
        Self {
            asked,
            runs_tests: false,
        }
    }

    fn way_of_testing(asked: String) -> Self {
        Self {
            asked,
            runs_tests: true,
        }
    }
}

impl Invocation {
    pub(super) fn as_it_is(words: Vec<String>) -> Self {
        Self {
            listing: words.clone(),
            running: words,
            unwritten: None,
            retries: None,
            must_run: Vec::new(),
        }
    }
}

pub(super) fn name_of(preset: Preset) -> &'static str {
    match preset {
        Preset::SlangTest => "slang-test",
        Preset::Deqp => "deqp",
        Preset::TestBackendOps => "test-backend-ops",
        Preset::Piglit => "piglit",
    }
}

pub(super) fn keys_of(preset: Preset) -> CustomKeys {
    let text = match preset {
        Preset::SlangTest => include_str!("slang-test.toml"),
        Preset::Deqp => include_str!("deqp.toml"),
        Preset::TestBackendOps => include_str!("test-backend-ops.toml"),
        Preset::Piglit => include_str!("piglit.toml"),
    };
    toml::from_str(text).expect("a preset is sound")
}

fn of_program(word: &str) -> Option<Preset> {
    match program_name(word) {
        "slang-test" => Some(Preset::SlangTest),
        "test-backend-ops" => Some(Preset::TestBackendOps),
        "piglit" => Some(Preset::Piglit),
        "deqp-runner" => None,
        name => (name.starts_with("deqp-") || name == "glcts").then_some(Preset::Deqp),
    }
}

/// The harness that a line starts, and its position, unless a script could give it other words.
pub(super) fn in_line(command: &[String]) -> Option<(Preset, usize)> {
    let position = line::position_behind_wrappers(command, |word| of_program(word).is_some())?;
    let preset = of_program(&command[position])?;
    line::passes_words_on(&command[..position]).then_some((preset, position))
}

pub(super) fn take_apart(preset: Preset, command: &[String]) -> Result<Invocation, Declined> {
    // The harness may be behind a script that passes its words on.
    let is_harness = |word: &String| of_program(word) == Some(preset);
    let position = command.iter().position(is_harness).or_else(|| {
        let is_program = |word: &String| !word.starts_with('-') && !line::is_interpreter(word);
        command.iter().position(is_program)
    });
    let (start, own) = command.split_at(position.map_or(0, |position| position + 1));
    let own = own.to_vec();
    let mut invocation = match preset {
        Preset::SlangTest => slang_test(own)?,
        Preset::Deqp => deqp(own)?,
        Preset::TestBackendOps => test_backend_ops(own)?,
        Preset::Piglit => piglit(own)?,
    };
    invocation.listing.splice(..0, start.to_vec());
    invocation.running.splice(..0, start.to_vec());
    Ok(invocation)
}

fn refuse(words: &[String], names: &[&str]) -> Result<(), String> {
    let is_given = |name: &&&str| !words::values(words, &[name], Value::None).is_empty();
    match names.iter().find(is_given) {
        Some(name) => Err(format!("`{name}`")),
        None => Ok(()),
    }
}

/// Takes out the words that are neither an option nor the value of one of `with_a_value`.
fn take_positional(words: &mut Vec<String>, with_a_value: &[&str]) -> Vec<String> {
    let mut is_a_value = false;
    let is_positional = |word: &mut String| {
        let was_a_value = std::mem::replace(&mut is_a_value, with_a_value.contains(&&**word));
        !was_a_value && !word.starts_with('-')
    };
    words.extract_if(.., is_positional).collect()
}

fn slang_test(mut own: Vec<String>) -> Result<Invocation, Declined> {
    let other_formats = ["-appveyor", "-teamcity", "-travis", "-xunit", "-xunit2"];
    refuse(&own, &["-dry-run", "-only-api-detection"]).map_err(Declined::other_work)?;
    refuse(&own, &other_formats).map_err(Declined::way_of_testing)?;
    refuse(&own, &["-shuffle-tests"]).map_err(Declined::way_of_testing)?;
    // Each of these would keep some results from being printed.
    words::take_switch(&mut own, &["-hide-ignored"]);
    words::take(&mut own, &["-v"], Value::Required);
    let has_retries = !words::take_switch(&mut own, &["-disable-retries"]);
    let mut invocation = Invocation::as_it_is(own);
    let prefixes = take_positional(&mut invocation.running, &SLANG_OPTIONS_WITH_A_VALUE);
    let is_a_tool = |word: &&String| word.chars().all(|c| c.is_ascii_alphabetic() || c == '-');
    if let Some(tool) = prefixes.iter().find(is_a_tool) {
        return Err(Declined::other_work(format!("the subcommand `{tool}`")));
    }
    invocation.retries = has_retries.then_some(1);
    let apis = words::values(&invocation.running, &["-api"], Value::Required);
    invocation.must_run = apis.last().map_or(Vec::new(), |apis| slang_apis(apis));
    Ok(invocation)
}

/// A pattern for the tests of each GPU's API that an expression such as `vk+cuda` adds by name.
fn slang_apis(expression: &str) -> Vec<Pattern> {
    let terms = expression.split('+');
    let added: Vec<_> = terms.filter_map(|term| term.split('-').next()).collect();
    let is_added = |names: &&[&str]| names.iter().any(|name| added.contains(name));
    let mut patterns: Vec<_> = SLANG_APIS
        .into_iter()
        .filter(is_added)
        .map(|names| format!("[(,]{}[,)]", names[0]))
        .collect();
    // With no GPU's API, it is enough that anything runs.
    if patterns.is_empty() && !added.contains(&"all") && !expression.starts_with('-') {
        patterns.push(String::new());
    }
    let compile = |text: String| Pattern(Regex::new(&text).expect("a fixed pattern"));
    patterns.into_iter().map(compile).collect()
}

fn deqp(mut own: Vec<String>) -> Result<Invocation, Declined> {
    refuse(&own, &["--deqp-runmode"]).map_err(Declined::other_work)?;
    refuse(&own, &["--deqp-stdin-caselist"]).map_err(Declined::way_of_testing)?;
    let log = words::take_last(&mut own, &["--deqp-log-filename"]);
    let mut invocation = Invocation::as_it_is(own);
    words::take(&mut invocation.running, &DEQP_FILTERS, Value::Required);
    invocation.unwritten = log;
    Ok(invocation)
}

fn test_backend_ops(mut own: Vec<String>) -> Result<Invocation, Declined> {
    let other_modes = ["perf", "grad", "support", "--list-ops", "--show-coverage"];
    refuse(&own, &other_modes).map_err(Declined::other_work)?;
    refuse(&own, &["--output", "--test-file"]).map_err(Declined::way_of_testing)?;
    words::take_switch(&mut own, &["test"]);
    // Of several `-o`, the last counts, and that is ours.
    Ok(Invocation::as_it_is(own))
}

fn piglit(mut own: Vec<String>) -> Result<Invocation, Declined> {
    if own.first().is_none_or(|word| word != "run") {
        return Err(Declined::other_work("a subcommand other than `run`".into()));
    }
    own.remove(0);
    refuse(&own, &["-d", "--dry-run"]).map_err(Declined::other_work)?;
    refuse(&own, &["--test-list", "--deqp-mustpass-list"]).map_err(Declined::way_of_testing)?;
    let mut listing = vec!["print-cmd".to_owned()];
    for names in PIGLIT_FILTERS {
        let values = words::take(&mut own, &names, Value::Required);
        listing.extend(values.iter().map(|value| format!("{}={value}", names[1])));
    }
    let of_the_results = ["-b", "--backend", "-n", "--name", "--junit_suffix"];
    words::take(&mut own, &of_the_results, Value::Required);
    words::take(
        &mut own,
        &["-l", "--log-level", "-j", "--jobs"],
        Value::Required,
    );
    words::take(&mut own, &["-j"], Value::Number);
    let replaced = [
        "-c",
        "--all-concurrent",
        "-1",
        "--no-concurrency",
        "-v",
        "--verbose",
    ];
    words::take_switch(&mut own, &replaced);
    let positional = take_positional(&mut own, &PIGLIT_OPTIONS_WITH_A_VALUE);
    let (profile, results) = match &positional[..] {
        [profile] => (profile, None),
        [profile, results] => (profile, Some(results)),
        _ => {
            return Err(Declined::way_of_testing(
                "any number of profiles but one".into(),
            ));
        }
    };
    listing.push(profile.clone());
    Ok(Invocation {
        listing,
        unwritten: results.cloned(),
        ..Invocation::as_it_is([vec!["run".into()], own, vec![profile.clone()]].concat())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lines_own_choice_of_tests_goes_to_the_listing() {
        for (line, expected) in [
            (
                "b/slang-test -api vk tests/a -v failure -bindir b/",
                "b/slang-test -api vk tests/a -bindir b/ | b/slang-test -api vk -bindir b/",
            ),
            ("slang-test render-test x", "the subcommand `render-test`"),
            ("slang-test -xunit", "`-xunit`"),
            (
                "nice ./deqp-vk -n a.* --deqp-log-filename=x --deqp-log-images=disable",
                "nice ./deqp-vk -n a.* --deqp-log-images=disable | nice ./deqp-vk --deqp-log-images=disable",
            ),
            (
                "piglit run quick -t a -c out -p gbm -j4",
                "piglit print-cmd --include-tests=a quick | piglit run -p gbm quick",
            ),
            ("piglit run a b out", "any number of profiles but one"),
            ("test-backend-ops perf", "`perf`"),
        ] {
            let words: Vec<_> = line.split(' ').map(String::from).collect();
            let (preset, _) = in_line(&words).unwrap();
            let found = take_apart(preset, &words).map(|invocation| {
                let [listing, running] = [invocation.listing, invocation.running];
                format!("{} | {}", listing.join(" "), running.join(" "))
            });
            assert_eq!(found.unwrap_or_else(|declined| declined.asked), expected);
        }
    }
}
