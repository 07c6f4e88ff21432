//! The GoogleTest decoder against what a real test executable emitted.

use super::follower::Follower;
use crate::model::{Status, TestName};
use crate::support::cuts::{Recording, events_however_it_is_cut, results};

#[test]
fn a_run_can_be_cut_anywhere() {
    let recording = Recording {
        output: include_str!("../../../../tests/recorded/gtest-output.txt"),
        messages: "",
        exit_status: 1,
    };
    let events = events_however_it_is_cut(&recording, |setting| {
        let names = ["Kernel.Passes", "Kernel.Fails", "Kernel.Skips"].map(TestName::from);
        let waiting = names.into_iter().zip(0..).collect();

        Box::new(Follower::new(
            &"kernels".into(),
            waiting,
            setting.capture(),
            Default::default(),
        ))
    });
    let (statuses, outputs) = results(&events);
    assert_eq!(statuses, [Status::Passed, Status::Failed, Status::Skipped]);
    assert!(outputs[0].contains("größe"), "{outputs:?}");
}
