//! The pytest decoder against what a real worker said.

use super::ranks::Ranks;
use crate::api::{Event, ListingEvent};
use crate::model::Status;
use crate::support::cuts::{Recording, events_however_it_is_cut, results};

#[test]
fn a_conversation_can_be_cut_anywhere() {
    let recording = Recording {
        output: "",
        messages: include_str!("../../../../tests/recorded/pytest-events.txt"),
        exit_status: 1,
    };
    let events = events_however_it_is_cut(&recording, |setting| {
        Box::new(Ranks::new(setting, Vec::new(), String::new()).unwrap())
    });
    let (statuses, _) = results(&events);
    assert_eq!(statuses, [Status::Passed, Status::Failed, Status::Skipped]);
    let lists_three = |event: &Event| matches!(event, Event::Listing(ListingEvent::Listed { tests, .. }) if tests.len() == 3);
    assert!(events.iter().any(lists_three), "{events:#?}");
}
