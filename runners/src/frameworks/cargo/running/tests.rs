//! The libtest decoders against what a real test executable emitted.

use shardwatch_watchdog::Spec;

use super::libtest;
use crate::api::{Event, ListingEvent};
use crate::model::{Status, Subject, TestName};
use crate::support::cuts::{Recording, events_however_it_is_cut, results};

const TESTS: [&str; 4] = ["a_passes", "b_fails", "c_is_ignored", "d_passes"];

fn command() -> Spec {
    Spec::new(["tests"], camino::Utf8Path::new("."))
}

#[test]
fn a_listing_can_be_cut_anywhere() {
    let recording = Recording {
        output: "",
        messages: include_str!("../../../../tests/recorded/libtest-list.txt"),
        exit_status: 0,
    };
    let events = events_however_it_is_cut(&recording, |_| {
        libtest::list(command(), &[], |_| true).decoder
    });
    let is_the_listing = |event: &Event| match event {
        Event::Listing(ListingEvent::Listed { tests, .. }) => *tests == TESTS.map(TestName::from),
        _ => false,
    };
    assert!(events.iter().any(is_the_listing), "{events:#?}");
}

#[test]
fn a_run_can_be_cut_anywhere() {
    let recording = Recording {
        output: include_str!("../../../../tests/recorded/libtest-output.txt"),
        messages: include_str!("../../../../tests/recorded/libtest-results.txt"),
        exit_status: 101,
    };
    let tests = TESTS.map(|name| Subject::Test(name.into()));
    let events = events_however_it_is_cut(&recording, |setting| {
        let batch = crate::support::batch::RunArguments {
            unit: &"a.rs".into(),
            tests: &tests,
            is_all_there_is: false,
            is_whole_unit: false,
            set_up: &Default::default(),
            grants: &[],
        };
        let launch = libtest::run(command(), &[], &batch, setting, Default::default());
        launch.unwrap().decoder
    });
    let (statuses, outputs) = results(&events);
    assert_eq!(
        statuses,
        [
            Status::Passed,
            Status::Failed,
            Status::Skipped,
            Status::Passed
        ]
    );
    assert!(outputs[0].contains("größe"), "{outputs:?}");
    assert!(outputs[1].contains("no newline"), "{outputs:?}");
}
