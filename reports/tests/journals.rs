//! Any prefix of a journal, and any text in it, gives valid reports. Stored journals keep opening.

use std::collections::HashSet;
use std::path::Path;

use fastrand::Rng;
use serde_json::Value;
use shardwatch_reports::folder::Folder;
use shardwatch_reports::record::{FORMAT, Finished, Note, NoteKind, Record, Start};
use shardwatch_reports::{Outcome, Run, Verdict, journal, markdown, results, timings};

/// Writes the reports, checks that they parse and agree, and returns the texts of the JUnit file.
fn check_reports(run: &Run, folder: &Path) -> String {
    Folder::claim(folder).unwrap().write_reports(run).unwrap();
    let tests = results::load(folder).unwrap().tests;
    let xml = std::fs::read_to_string(folder.join("junit.xml")).unwrap();
    let junit = roxmltree::Document::parse(&xml).unwrap();
    assert_eq!(
        junit
            .descendants()
            .filter(|node| node.has_tag_name("testcase"))
            .count(),
        tests.len()
    );
    assert_eq!(
        tests
            .iter()
            .map(|test| &test.id)
            .collect::<HashSet<_>>()
            .len(),
        tests.len()
    );
    assert_eq!(
        junit
            .descendants()
            .any(|node| node.has_tag_name("error") || node.has_tag_name("failure")),
        tests.iter().any(|test| !test.outcome.allows_green())
    );
    timings::load(folder).unwrap();
    let page = std::fs::read_to_string(folder.join("report.html")).unwrap();
    let data = page
        .split_once("type=\"application/json\">")
        .unwrap()
        .1
        .split('<')
        .next()
        .unwrap();
    assert_eq!(
        serde_json::from_str::<Value>(data).unwrap()["tests"]
            .as_array()
            .unwrap()
            .len(),
        tests.len()
    );
    junit
        .descendants()
        .filter(|node| node.is_text())
        .filter_map(|node| node.text())
        .collect()
}

fn start(units: &[String]) -> Record {
    Record::Start(Box::new(Start {
        format: FORMAT,
        lane: "gpu".into(),
        shard: 1,
        shards: 1,
        repeat: 1,
        units: units.iter().map(|unit| unit.as_str().into()).collect(),
        ..Start::default()
    }))
}

fn finished(unit: &str, name: &str, outcome: Outcome, text: &str) -> Record {
    Record::Finished(Finished {
        name: Some(name.into()),
        detail: text.into(),
        ..Finished::of_unit(unit, outcome, text)
    })
}

fn fold(records: impl IntoIterator<Item = Record>) -> Run {
    let mut run = Run::default();
    records.into_iter().for_each(|record| run.apply(record));
    run
}

fn green_journal(random: &mut Rng) -> Vec<u8> {
    let units: Vec<_> = (0..random.usize(1..4))
        .map(|index| format!("tests/test_ü{index}.py"))
        .collect();
    let mut records = vec![start(&units)];
    for unit in units {
        let (slot, tests): (_, Vec<_>) = (
            random.usize(..2),
            (0..random.usize(1..4))
                .map(|index| format!("test_{index}"))
                .collect(),
        );
        records.push(Record::Began {
            at: 0.0,
            slot,
            process: 1,
            unit: unit.clone(),
            device: None,
        });
        records.push(Record::Collected {
            unit: unit.clone(),
            tests: tests.iter().map(|test| test.as_str().into()).collect(),
            module: None,
        });
        for name in tests {
            records.push(Record::Started {
                at: 0.5,
                slot,
                name: Some(name.clone()),
            });
            records.extend(
                random
                    .bool()
                    .then(|| finished(&unit, &name, Outcome::Crash, "first try")),
            );
            records.push(finished(&unit, &name, Outcome::Pass, ""));
        }
        records.push(Record::Left {
            device_bytes: None,
            at: 1.0,
            slot,
            seconds: 1.0,
        });
    }
    records.push(Record::End { at: 2.0 });
    records
        .iter()
        .map(|record| serde_json::to_string(record).unwrap() + "\n")
        .collect::<String>()
        .into()
}

#[test]
fn every_prefix_gives_valid_reports_that_lose_nothing_and_are_not_green() {
    let folder = tempfile::tempdir().unwrap();
    for seed in 0..8 {
        let mut random = Rng::with_seed(seed);
        let bytes = green_journal(&mut random);
        let line_ends: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at] == b'\n').collect();
        let cuts = line_ends
            .iter()
            .flat_map(|&at| [at, at + 1, at + 1 + random.usize(1..12)])
            .map(|cut| cut.min(bytes.len()));
        for cut in cuts {
            std::fs::write(folder.path().join(journal::FILE), &bytes[..cut]).unwrap();
            let run = journal::load(folder.path()).unwrap();
            check_reports(&run, folder.path());
            assert_eq!(
                run.verdict() == Verdict::Green,
                cut >= bytes.len() - 1,
                "seed {seed}, cut at {cut}"
            );
            let passes = String::from_utf8_lossy(&bytes[..cut])
                .lines()
                .filter(|line| line.contains("\"pass\"") && line.ends_with('}'))
                .count();
            assert_eq!(
                run.rows().filter(|row| row.outcome.passed()).count(),
                passes,
                "seed {seed}, cut at {cut}"
            );
        }
    }
}

#[test]
fn any_bytes_give_valid_xml_and_stay_text() {
    let folder = tempfile::tempdir().unwrap();
    let awkward: [&[u8]; 12] = [
        b"]]>",
        b"]]",
        b">",
        b"\x1b[31m",
        b"\x1b]",
        b"\xef\xbf\xbe",
        b"\xef\xbf\xbf",
        b"\r\n",
        b"</script>",
        b"</pre>",
        b"&#0;",
        b"::",
    ];
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let mut text = || {
            let pieces = (0..random.usize(..30)).flat_map(|_| {
                if random.bool() {
                    vec![random.u8(..)]
                } else {
                    awkward[random.usize(..12)].to_vec()
                }
            });
            String::from_utf8_lossy(&pieces.collect::<Vec<_>>()).into_owned()
        };
        let unit = text();
        let outcome = [
            Outcome::Fail,
            Outcome::Crash,
            Outcome::Xfail,
            Outcome::Xpass,
        ][seed as usize % 4];
        let result = finished(
            &unit,
            &text(),
            outcome,
            &format!("{}\nstill ]]> here", text()),
        );
        let run = fold([
            start(&[unit]),
            result,
            Record::Note(Note::new(NoteKind::Leak, text())),
        ]);
        assert!(
            check_reports(&run, folder.path()).contains("still ]]> here"),
            "seed {seed}"
        );
        let summary = markdown::summary(&run, 1 << 20);
        assert!(
            !["<pre>", "</pre>", "<code>", "</code>"]
                .iter()
                .fold(summary, |rest, tag| rest.replace(tag, ""))
                .contains('<'),
            "seed {seed}"
        );
    }
}

#[test]
fn every_character_is_safe_in_xml() {
    let all: Vec<_> = (char::MIN..='\u{10100}').chain([char::MAX]).collect();
    let tests = all
        .chunks(2000)
        .map(String::from_iter)
        .map(|text| finished("a.py", &text, Outcome::Fail, &text));
    let run = fold([start(&["a.py".into()])].into_iter().chain(tests));
    assert!(check_reports(&run, tempfile::tempdir().unwrap().path()).contains('中'));
}

#[test]
fn only_a_pass_clears_a_red_result() {
    use Outcome::{Crash, Fail, Flaky, NotRun, Pass, Skip, Xfail};
    for (attempts, wanted) in [
        ([Fail, Pass], Flaky),
        ([Fail, Skip], Fail),
        ([Crash, NotRun], Crash),
        ([Fail, Xfail], Fail),
        ([Fail, Crash], Crash),
        ([Crash, Fail], Crash),
    ] {
        let records = attempts
            .into_iter()
            .zip(["first", "second"])
            .map(|(outcome, text)| finished("a.py", "x", outcome, text));
        let run = fold([start(&["a.py".into()])].into_iter().chain(records));
        let row = run.rows().next().unwrap();
        assert!(
            row.outcome == wanted && row.detail.contains("first"),
            "{attempts:?} gave {row:?}"
        );
    }
}

/// `format-1` is what the `demo` lane left. It must never be edited: users have files like it.
#[test]
fn format_1_opens_whole() {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-1");
    let run = journal::load(&stored).unwrap();
    let tests = results::load(&stored).unwrap().tests;
    let rebuilt: Vec<_> = run
        .rows()
        .map(|row| (row.id(), row.outcome, row.seconds, row.message.into_owned()))
        .collect();
    assert_eq!(
        rebuilt,
        tests
            .into_iter()
            .map(|test| (
                test.id,
                test.outcome,
                test.seconds,
                test.message.into_owned()
            ))
            .collect::<Vec<_>>()
    );
    assert_eq!(
        (rebuilt.len(), timings::load(&stored).unwrap().units.len()),
        (11, 3)
    );
}
