//! Checks the source against the boundaries that `docs/design/architecture.md` states.

mod circles;
mod modules;

use std::path::{Path, PathBuf};

use modules::Crate;
use regex::Regex;
use walkdir::WalkDir;

const CRATES: [&str; 8] = [
    "gpu-probes",
    "reports",
    "runners",
    "shards",
    "text",
    "unwinder",
    "watchdog",
    "xtask",
];

/// Each Rust file under `folder`: its path from the repository, and its code without comments.
fn sources(folder: &str) -> Vec<(PathBuf, String)> {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let comment = Regex::new(r"(?m)^\s*//.*").unwrap();
    let mut sources = Vec::new();
    for entry in WalkDir::new(repository.join(folder)) {
        let path = entry.unwrap().into_path();
        if path.extension().is_some_and(|extension| extension == "rs") {
            let text = std::fs::read_to_string(&path).unwrap();
            let path = path.strip_prefix(repository).unwrap().to_owned();
            sources.push((path, comment.replace_all(&text, "").into_owned()));
        }
    }
    assert!(!sources.is_empty(), "{folder} has no source");
    sources
}

fn assert_never_named(folder: &str, pattern: &str, except_in: Option<&str>) {
    let pattern = Regex::new(pattern).unwrap();
    for (path, code) in sources(folder) {
        if let Some(found) = pattern.find(&code) {
            let is_excepted = except_in.is_some_and(|folder| path.starts_with(folder));
            assert!(is_excepted, "{} names `{}`", path.display(), found.as_str());
        }
    }
}

fn parse_crate(name: &str) -> Crate {
    let top = format!("{name}/src");
    let sources = sources(&top);
    Crate::parse(sources.iter().map(|(path, code)| {
        let path = path.strip_prefix(&top).unwrap();
        (path.display().to_string(), code.as_str())
    }))
}

#[test]
fn no_modules_use_each_other_in_a_circle() {
    let mut found = Vec::new();
    for name in CRATES {
        for circle in circles::find(&parse_crate(name).uses()) {
            found.push(format!("{name}: {circle}"));
        }
    }
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn a_circle_is_found_however_it_is_written() {
    type Files = &'static [(&'static str, &'static str)];
    let table: [(Files, &[&str]); 6] = [
        (&[("a.rs", "use crate::b::B;"), ("b.rs", "")], &[]),
        (
            &[
                ("a.rs", "use crate::{b::B, d::D};"),
                ("b.rs", "fn f() { super::c::g() }"),
                ("c.rs", "use crate::a::{self}; type C = a::A;"),
                ("d.rs", ""),
            ],
            &["a > b > c > a"],
        ),
        (
            &[
                ("lib.rs", "pub use a::A; pub use b::B as Other;"),
                ("a.rs", "use crate::Other;"),
                ("b.rs", "use crate::A;"),
            ],
            &["a > b > a"],
        ),
        (
            &[
                ("a/mod.rs", ""),
                ("a/one.rs", "use crate::b::B;"),
                ("a/two.rs", ""),
                ("b.rs", "use crate::a::two::Two;"),
            ],
            &["a > b > a"],
        ),
        (
            &[
                ("a/mod.rs", "type A = one::One;"),
                ("a/one.rs", "use super::A;"),
            ],
            &["a/mod.rs > a/one > a/mod.rs"],
        ),
        (
            &[
                ("a.rs", "use crate::b::B;"),
                ("b.rs", "#[cfg(test)] mod tests { use crate::a::A; }"),
            ],
            &[],
        ),
    ];
    for (files, expected) in table {
        let files = [("lib.rs", "")].iter().chain(files);
        let parsed = Crate::parse(files.map(|(path, code)| ((*path).to_owned(), *code)));
        assert_eq!(circles::find(&parsed.uses()), expected);
    }
}

#[test]
fn a_type_has_all_its_methods_in_its_own_folder() {
    for name in CRATES {
        for (user, owner) in parse_crate(name).extensions() {
            let folder = &owner[..owner.len().saturating_sub(1)];
            assert!(
                user.starts_with(folder),
                "{name}: {user:?} extends {owner:?}"
            );
        }
    }
}

#[test]
fn only_the_system_layer_names_a_system() {
    for name in CRATES {
        let system = r"\b(nix|libc|procfs|windows_sys)::|os::(unix|fd|windows)";
        assert_never_named(&format!("{name}/src"), system, Some("watchdog/src/sys"));
    }
}

#[test]
fn shards_and_the_watchdog_name_no_framework() {
    for folder in ["shards/src", "watchdog/src"] {
        assert_never_named(folder, r"(?i)pytest|\bgtest|googletest|libtest", None);
        // A key of the configuration has this name, so only quoted text may have it.
        assert_never_named(folder, r#"(?mi)^[^"\n]*xdist"#, None);
    }
}

#[test]
fn the_policies_have_no_clock_and_no_input_or_output() {
    let impure = r"::now\(|\.elapsed\(|\.remaining\(|\basync\b|tokio|std::(fs|io|process)|RefCell";
    for folder in ["schedule", "follow", "timeouts"] {
        assert_never_named(&format!("shards/src/{folder}"), impure, None);
    }
}
