//! Gathers each test's attempts from many journals. It keeps twelve bytes of each.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use indexmap::IndexSet;
use serde::Deserialize;

use crate::Outcome;
use crate::disk::finding::report_folders;
use crate::disk::{earlier, journal, reruns};
use crate::stored::record::{DeviceFacts, Record, Start, is_session};

#[derive(Default)]
pub(super) struct Read {
    pub shard_runs: Vec<ShardRun>,
    pub tests: Vec<TestAttempts>,
    /// By lane and unit: the shard runs in which a named test of the unit has run.
    pub loaded_units: HashMap<String, HashMap<String, Vec<u32>>>,
    pub notes: Vec<String>,
}

/// One run or rerun of one shard.
pub(super) struct ShardRun {
    pub folder: PathBuf,
    pub lane: String,
    pub time: f64,
    pub shard: usize,
    pub shards: usize,
    pub fingerprint: String,
    /// The id of the shard's first run, which may be this one.
    pub first_id: String,
    pub is_rerun: bool,
    pub commit: Option<String>,
    pub machine: String,
    /// The ids of the devices that its tests have had. The empty one stands for none.
    pub device_ids: IndexSet<String>,
    pub devices: Vec<DeviceFacts>,
    /// How many tests have run, and how many of those have stayed red.
    pub tests: usize,
    pub red: usize,
    pub seconds: f64,
}

pub(super) struct TestAttempts {
    pub lane: String,
    pub id: String,
    pub attempts: Vec<Attempt>,
}

#[derive(Clone, Copy)]
pub(super) struct Attempt {
    /// A position in `Read::shard_runs`.
    pub shard_run: u32,
    pub seconds: f32,
    /// A position in its `ShardRun::device_ids`.
    pub device: u16,
    pub outcome: Outcome,
}

/// The few fields of a `Record::Finished` that matter here. Parsing all of them takes several
/// times as long.
#[derive(Deserialize)]
struct Finished<'a> {
    event: &'a str,
    #[serde(borrow)]
    unit: Cow<'a, str>,
    #[serde(borrow, default)]
    name: Cow<'a, str>,
    outcome: Outcome,
    seconds: f64,
    #[serde(borrow, default)]
    device: Cow<'a, str>,
}

pub(super) fn read(inputs: &[PathBuf]) -> Result<Read> {
    let found = report_folders(inputs);
    let mut reader = Reader::default();
    for error in found.errors {
        // A misspelt folder would silently halve the history.
        if error.depth() == 0 {
            return Err(error.into());
        }
        reader.read.notes.push(error.to_string());
    }
    for latest in found.folders {
        for folder in earlier::runs(&latest).into_iter().chain([latest]) {
            if let Err(error) = reader.read_folder(&folder) {
                reader.read.notes.push(format!("{error:#}"));
            }
        }
    }
    let read = reader.read;
    if read.tests.is_empty() {
        let names = Vec::from_iter(inputs.iter().map(|input| input.display().to_string()));
        let why = read.notes.first().map(|note| format!("; {note}"));
        bail!(
            "no {} with a result is at or below {}{}",
            journal::FILE,
            names.join(", "),
            why.unwrap_or_default()
        );
    }
    Ok(read)
}

#[derive(Default)]
struct Reader {
    read: Read,
    /// A shard's run may be in its own folder, in its rerun's and in a merged one.
    seen_runs: HashSet<String>,
    is_in_a_copy: bool,
    /// By lane and id: positions in `Read::tests`.
    positions: HashMap<String, HashMap<String, u32>>,
    /// The id of the latest result, kept for its buffer.
    id: String,
}

impl Reader {
    fn read_folder(&mut self, folder: &Path) -> Result<()> {
        for journal in reruns::journals(folder)? {
            let (start, mut journal) = journal.split();
            self.open(start, folder);
            while journal.advance()? {
                let text = journal.text();
                if text.starts_with(br#"{"event":"started","#) {
                    continue;
                }
                match serde_json::from_slice::<Finished<'_>>(text) {
                    Ok(finished) if finished.event == "finished" => self.add(&finished),
                    _ => match journal.parse()? {
                        Some(Record::Start(start)) => self.open(*start, folder),
                        Some(Record::Device(device)) => self.add_device(device),
                        _ => {}
                    },
                }
            }
        }
        Ok(())
    }

    fn open(&mut self, start: Start, folder: &Path) {
        let by_time = || format!("{} {} {}", start.lane, start.time, start.shard);
        let id = start.id().map_or_else(by_time, str::to_owned);
        self.is_in_a_copy = !self.seen_runs.insert(format!("{id} {:.0}", start.time));
        if self.is_in_a_copy {
            return;
        }
        let identity = start.identity.unwrap_or_default();
        self.read.shard_runs.push(ShardRun {
            folder: folder.to_owned(),
            lane: match &identity.label {
                Some(label) => format!("{} {label}", start.lane),
                None => start.lane,
            },
            time: start.time,
            shard: start.shard,
            shards: start.shards,
            fingerprint: start.fingerprint,
            is_rerun: !start.rerun_of.is_empty(),
            first_id: start.rerun_of.into_iter().next().unwrap_or(id),
            commit: identity.commit().map(str::to_owned),
            machine: identity.machine,
            device_ids: IndexSet::from([String::new()]),
            devices: Vec::new(),
            tests: 0,
            red: 0,
            seconds: 0.0,
        });
    }

    fn add_device(&mut self, device: DeviceFacts) {
        if let Some(shard_run) = self
            .read
            .shard_runs
            .last_mut()
            .filter(|_| !self.is_in_a_copy)
        {
            shard_run.devices.push(device);
        }
    }

    fn add(&mut self, finished: &Finished<'_>) {
        if self.is_in_a_copy || !finished.outcome.ran() || is_session(&finished.unit) {
            return;
        }
        let number = self.read.shard_runs.len() as u32 - 1;
        let shard_run = &mut self.read.shard_runs[number as usize];
        self.id.clear();
        self.id += &finished.unit;
        if !finished.name.is_empty() {
            self.id.extend(["::", &finished.name]);
            let of_lane = entry(&mut self.read.loaded_units, &shard_run.lane);
            let loads = entry(of_lane, &finished.unit);
            if loads.last() != Some(&number) {
                loads.push(number);
            }
        }
        let positions = entry(&mut self.positions, &shard_run.lane);
        let position = positions.get(&self.id).copied().unwrap_or_else(|| {
            let position = self.read.tests.len() as u32;
            positions.insert(self.id.clone(), position);
            self.read.tests.push(TestAttempts {
                lane: shard_run.lane.clone(),
                id: self.id.clone(),
                attempts: Vec::new(),
            });
            position
        });
        let attempts = &mut self.read.tests[position as usize].attempts;
        match attempts.last().filter(|last| last.shard_run == number) {
            Some(last) => shard_run.red -= usize::from(last.outcome.is_red()),
            None => shard_run.tests += 1,
        }
        shard_run.red += usize::from(finished.outcome.is_red());
        shard_run.seconds += finished.seconds;
        let device_ids = &mut shard_run.device_ids;
        let device = device_ids.get_index_of(&*finished.device);
        let device =
            device.unwrap_or_else(|| device_ids.insert_full(finished.device.to_string()).0);
        attempts.push(Attempt {
            shard_run: number,
            seconds: finished.seconds as f32,
            device: u16::try_from(device).unwrap_or(0),
            outcome: finished.outcome,
        });
    }
}

/// As `HashMap::entry`, which would copy the key every time.
fn entry<'a, T: Default>(map: &'a mut HashMap<String, T>, key: &str) -> &'a mut T {
    if !map.contains_key(key) {
        map.insert(key.to_owned(), T::default());
    }
    map.get_mut(key).expect("it has just been inserted")
}
