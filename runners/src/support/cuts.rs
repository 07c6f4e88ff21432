//! For tests: feeds a decoder what a real process emitted, cut at random places.
//!
//! A pipe hands over bytes in pieces of any size, which must change nothing.

use std::rc::Rc;

use camino::Utf8PathBuf;
use fastrand::Rng;
use shardwatch_watchdog::{Termination, TreeEvent};

use super::batch::{Decoder, decode};
use super::test_cases::Identity;
use super::xml::{self, Dialect};
use crate::api::{Event, TestEvent, WorkerSetting};
use crate::model::Status;

const SEEDS: u64 = 200;

pub(crate) struct Recording {
    pub output: &'static str,
    /// What came through the process's channel.
    pub messages: &'static str,
    pub exit_status: i32,
}

/// Checks that every way of cutting `recording` gives the same events, and returns them.
pub(crate) fn events_however_it_is_cut(
    recording: &Recording,
    new_decoder: impl Fn(&WorkerSetting) -> Box<dyn Decoder>,
) -> Vec<Event> {
    let scratch = tempfile::tempdir().unwrap();
    let setting = WorkerSetting {
        secrets: Default::default(),
        slot: 0,
        slots: 1,
        scratch: Utf8PathBuf::try_from(scratch.path().to_owned()).unwrap(),
        env: Vec::new(),
        own_env: Vec::new(),
        watched: Rc::from([]),
    };
    let events_with = |piece_length: &mut dyn FnMut() -> usize| {
        let output = pieces(recording.output, piece_length).map(TreeEvent::Output);
        let messages = pieces(recording.messages, piece_length).map(TreeEvent::Message);
        let exit = TreeEvent::Exited(Termination::Exited(recording.exit_status));
        let mut decoder = new_decoder(&setting);
        output
            .chain(messages)
            .chain([exit])
            .flat_map(|event| decode(&mut *decoder, event))
            .collect::<Vec<_>>()
    };
    let uncut = events_with(&mut || usize::MAX);
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        let longest = 1 << (seed % 8);
        let cut = events_with(&mut || random.usize(1..=longest));
        assert_eq!(format!("{cut:#?}"), format!("{uncut:#?}"), "seed {seed}");
    }
    uncut
}

fn pieces(text: &str, piece_length: &mut dyn FnMut() -> usize) -> std::vec::IntoIter<Vec<u8>> {
    let mut rest = text.as_bytes();
    let mut pieces = Vec::new();
    while !rest.is_empty() {
        let (piece, after) = rest.split_at(piece_length().min(rest.len()));
        pieces.push(piece.to_vec());
        rest = after;
    }
    pieces.into_iter()
}

/// The status and the output of each result among `events`.
pub(crate) fn results(events: &[Event]) -> (Vec<Status>, Vec<&str>) {
    events
        .iter()
        .filter_map(|event| match event {
            Event::Test(TestEvent::Finished { report, output, .. }) => {
                Some((report.status, output.as_str()))
            }
            _ => None,
        })
        .unzip()
}

/// Each with its position.
pub(crate) fn tests_named(names: &[&str]) -> Vec<(usize, Identity)> {
    let identity = |name: &&str| Identity {
        name: (*name).into(),
        ..Identity::default()
    };
    names.iter().map(identity).enumerate().collect()
}

/// The statuses that recorded XML gives the tests with these `names`, however it is cut.
pub(crate) fn xml_results(
    recording: &Recording,
    dialect: &'static Dialect,
    names: &[&str],
) -> Vec<Status> {
    let events = events_however_it_is_cut(recording, |setting| {
        let told = xml::Told {
            tests: tests_named(names),
            may_match_others: false,
            is_captured_text_printed: false,
            xml_use: xml::XmlUse::None,
        };
        let spec = setting.spec(["tests"], &setting.scratch);
        xml::launch(spec, dialect, told, setting.capture(), None).decoder
    });
    let (statuses, outputs) = results(&events);
    assert!(outputs[0].contains("c out"), "{outputs:?}");
    statuses
}
