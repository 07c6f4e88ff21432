//! Names each kind of input, to show that the simulator plays them all.

use shardwatch_runners::{
    Absence, Answer, Event, ListingEvent, RequestEnd, RunEvent, TestEvent, UserMessage,
};

use crate::protocol::{Input, Reply};

/// Defines the list of all `$pattern`s, and a function that names the one which a value matches.
/// A new variant does not compile until it is in one of the two groups.
macro_rules! kinds {
    ($list:ident, $name:ident, $kind:ty, [$($pattern:pat,)*] $(, except $other:pat)?) => {
        const $list: &[&str] = &[$(stringify!($pattern)),*];

        fn $name(value: &$kind) -> Option<&'static str> {
            match value {
                $($pattern => Some(stringify!($pattern)),)*
                $($other => None,)?
            }
        }
    };
}

// A followed line has a simulator of its own, and `Interrupted` comes only while a tree is being ended.
// Cases play `Unlisted`.
kinds!(EVENTS, name_of_event, Event, [
    Event::Test(TestEvent::WarmedUp),
    Event::Test(TestEvent::Started(_)),
    Event::Test(TestEvent::Limit(_)),
    Event::Test(TestEvent::Progress),
    Event::Test(TestEvent::SharedSetUp),
    Event::Test(TestEvent::Failing { .. }),
    Event::Test(TestEvent::Finished { test: Some(_), .. }),
    Event::Test(TestEvent::Finished { test: None, .. }),
    Event::Listing(ListingEvent::Listed { .. }),
    Event::Listing(ListingEvent::Corrected { .. }),
    Event::Listing(ListingEvent::Deselected(_)),
    Event::Listing(ListingEvent::UnplannedUnits(_)),
    Event::Listing(ListingEvent::UnplannedTests { .. }),
    Event::Answer(Answer::Opened),
    Event::Answer(Answer::Absent(Absence::LeftOut(_))),
    Event::Answer(Answer::Absent(Absence::Missing(_))),
    Event::Answer(Answer::Disabled(_)),
    Event::Answer(Answer::NotFound),
    Event::Answer(Answer::Declined),
    Event::Run(RunEvent::Ready),
    Event::Run(RunEvent::SetUpSucceeded(_)),
    Event::Run(RunEvent::MostFailures { .. }),
    Event::Run(RunEvent::Pools(_)),
    Event::Run(RunEvent::Halt { is_per_unit: true, .. }),
    Event::Run(RunEvent::Halt { is_per_unit: false, .. }),
    Event::Run(RunEvent::Rejected(_)),
    Event::Run(RunEvent::Invalid(_)),
    Event::Message(UserMessage::Said(_)),
    Event::Message(UserMessage::Log(_)),
    Event::Message(UserMessage::Note(_)),
    Event::Message(UserMessage::UncheckedGate(_)),
    Event::Ended(RequestEnd::Served { .. }),
    Event::Ended(RequestEnd::Exited { .. }),
    Event::Ended(RequestEnd::Died(_)),
    Event::Ended(RequestEnd::FalseStart(_)),
    Event::Ended(RequestEnd::StartOver),
    Event::Ended(RequestEnd::Unfollowed { .. }),
    Event::Ended(RequestEnd::Garbled(_)),
], except Event::Line(_) | Event::Test(TestEvent::Interrupted | TestEvent::Unlisted { .. }));

kinds!(
    INPUTS,
    name_of_input,
    Input,
    [
        Input::Begin,
        Input::Stop,
        Input::Halt(_),
        Input::Wake,
        Input::Measured(_),
        Input::Probed(_, Ok(_)),
        Input::Probed(_, Err(_)),
        Input::Reply(_, Reply::Underway),
        Input::Reply(_, Reply::Answered(_)),
        Input::Reply(_, Reply::Failed),
        Input::Reply(_, Reply::NearMemoryLimit),
        Input::Reply(_, Reply::Event(_)),
        Input::Reply(
            _,
            Reply::Deadline {
                crash_ends_by: None
            }
        ),
        Input::Reply(
            _,
            Reply::Deadline {
                crash_ends_by: Some(_)
            }
        ),
        Input::Reply(_, Reply::Breach(_)),
        Input::Reply(_, Reply::Stopped(_)),
        Input::Reply(_, Reply::Evidence(_)),
        Input::Reply(_, Reply::Ended(_)),
        Input::Reply(_, Reply::OomKill),
    ]
);

pub(super) fn all_kinds() -> impl Iterator<Item = &'static str> {
    INPUTS.iter().chain(EVENTS).copied()
}

pub(super) fn kinds_in(input: &Input) -> impl Iterator<Item = &'static str> {
    let events = match input {
        Input::Reply(_, Reply::Event(event)) => std::slice::from_ref(event),
        Input::Reply(_, Reply::Answered(events)) => events,
        _ => &[],
    };
    let of_events = events.iter().filter_map(name_of_event);
    name_of_input(input).into_iter().chain(of_events)
}
