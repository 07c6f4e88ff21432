use super::{FILE, parse};

#[test]
fn each_kind_of_mistake_is_named_with_its_line() {
    let expect = "[[lanes.gpu.expect]]\ntest = 'x'";
    for (text, line, wanted) in [
        ("test-timout = '3s'", 3, "did you mean `test-timeout`?"),
        ("max_memory = '1GiB'", 3, "did you mean `max-memory`?"),
        (
            "isolation = 'fiel'",
            3,
            "unknown value `fiel`; did you mean `file`?",
        ),
        ("isolation = “file”", 3, "U+201C"),
        ("max-memory = 512", 3, "give a unit"),
        ("test-timeout = '3 fortnights'", 3, "fortnights"),
        ("file-timeout = 0", 3, "leaves no time"),
        ("file-timeout = '5M'", 3, "write `m` for minutes"),
        ("retries = -1", 3, "whole number"),
        ("seeds = '0..5'", 1, "needs runner = \"command\""),
        ("seeds = '0..99999999999'", 3, "limit of 1000000 seeds"),
        ("command = 'cd x && check'", 3, "not run by a shell"),
        (
            "[[lanes.gpu.expect]]\noutcome = 'crash'",
            3,
            "needs either `test` or `list`",
        ),
        (
            &format!("{expect}\noutcome = 'hang'\nsignal = 11\nreason = 'r'"),
            3,
            "lane gpu: `signal` needs",
        ),
        (
            "[[lanes.gpu.classify]]\noutput = '('\noutcome = 'skip'",
            4,
            "unclosed group",
        ),
        (
            "[lanes.gpu.devices]\nprobe = 'cdua'",
            4,
            "did you mean `cuda`?",
        ),
    ] {
        let file = format!("[lanes.gpu]\ninclude = ['a.py']\n{text}");
        let Err(error) = parse(&file, "project".into(), FILE) else {
            panic!("{text} is accepted");
        };
        let message = format!("{error:#}");
        assert!(
            message.starts_with(&format!("{FILE}:{line}: ")),
            "{message}"
        );
        assert!(message.contains(wanted), "{message}");
    }
}
