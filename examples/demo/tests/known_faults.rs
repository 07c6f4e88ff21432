//! The outcomes that `[[expect]]` and `[[override]]` give.

use std::path::Path;

#[test]
fn compiler_aborts() {
    std::process::abort();
}

#[test]
fn fixed_upstream() {
    assert_eq!(2_u32.pow(10), 1024);
}

#[test]
fn passes_every_other_time() {
    let mark = Path::new(env!("CARGO_TARGET_TMPDIR")).join("failed-last-time");
    if std::fs::remove_file(&mark).is_err() {
        std::fs::write(&mark, "").unwrap();
        panic!("lost a race");
    }
}
