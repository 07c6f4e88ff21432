//! `merge` compares shards by the arguments that choose tests, so only those may make two lines differ.

use std::time::Duration;

use shardwatch_runners::{Collect, FRAMEWORKS, Isolation, Suite};

fn selection(runner: &str, line: &str) -> Vec<String> {
    let suite = Suite {
        custom: None,
        mask: Vec::new(),
        arguments: Vec::new(),
        forbidden_checkout: None,
        origin: String::new(),
        root: "/".into(),
        command: Vec::new(),
        env: Vec::new(),
        include: Vec::new(),
        exclude: Vec::new(),
        seeds: None,
        isolation: Isolation::Worker,
        collect: Collect::File,
        has_workers: true,
        settles: true,
        keeps_tests_together: false,
        markers: Vec::new(),
        judges_output_of_passes: false,
        line: None,
        build_timeout: Duration::ZERO,
    };
    let framework = FRAMEWORKS
        .iter()
        .find(|framework| framework.name() == runner)
        .unwrap();
    let arguments: Vec<_> = line.split_whitespace().map(Into::into).collect();
    framework.selecting_arguments(&suite, &arguments)
}

#[test]
fn only_what_may_choose_tests_makes_two_lines_differ() {
    for (runner, first, second, is_same) in [
        ("pytest", "-k a", "-ka", true),
        ("pytest", "-vk a -m gpu", "-m gpu -k a -q", true),
        (
            "pytest",
            "--basetemp t1 --junitxml=1.xml -rfE",
            "--basetemp=t2 --tb short",
            true,
        ),
        ("pytest", "--gpu 0", "--gpu=1", true),
        ("pytest", "-o cache_dir=a", "", true),
        ("pytest", "-o python_files=a.py", "", false),
        ("pytest", "-k a", "-k b", false),
        ("pytest", "-k a -k b", "-k b -k a", false),
        ("pytest", "-v", "-vk a", false),
        ("pytest", "--deselect a", "--deselect b", false),
        ("pytest", "", "--quick", false),
        ("cargo", "--test-threads 1 --nocapture", "", true),
        ("cargo", "--nocapture adds", "--nocapture rounds", false),
        ("cargo", "--exact adds", "--exact rounds", false),
        ("gtest", "--gtest_output=xml:1", "--gtest_shuffle", true),
        ("gtest", "--gtest_filter=A.*", "--gtest_filter=B.*", false),
        ("command", "--log 1", "--log 2", true),
        ("command", "", "quick", false),
    ] {
        assert_eq!(
            selection(runner, first) == selection(runner, second),
            is_same,
            "{runner}: `{first}` and `{second}`"
        );
    }
}
