//! Records a live run: the journal at once, and the reports from a thread that keeps them fresh.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use same_file::Handle;

use super::folder::Folder;
use super::journal;
use super::logs::Logs;
use super::other_shards::OtherShards;
use crate::Run;
use crate::stored::record::{Record, Start};
use crate::text::Secrets;

const REFRESH: Duration = Duration::from_secs(1);
/// Huge runs are refreshed less often, so that writing takes at most this share of one core.
const REFRESH_SHARE: u32 = 20;
/// A write can fail because a test is deleting the folder at that moment, so it is tried again
/// after this long.
const SECOND_TRY: Duration = Duration::from_millis(100);
/// With more units than this, tests do not wait for the reports to name them all.
const MOST_UNITS_NAMED_FIRST: usize = 20_000;
/// So many records are folded at once, even in the middle of a refresh, since they take memory.
const MOST_UNFOLDED: usize = 10_000;
/// After each further record, once folding is far behind. A wait for it could last as long as the disk likes.
const PAUSE_FOR_FOLDING: Duration = Duration::from_micros(200);

pub struct Recorder {
    path: PathBuf,
    journal: Arc<Mutex<Journal>>,
    logs: Logs,
    secrets: Secrets,
    /// The unit that each slot is on.
    units: HashMap<usize, String>,
    /// Wakes the thread, and ends it when dropped.
    wake: mpsc::Sender<()>,
    /// Cuts short a refresh that the final reports, or many records, would have to wait for.
    must_give_way: Arc<AtomicBool>,
    failures: mpsc::Receiver<anyhow::Error>,
    refresher: JoinHandle<Reports>,
}

/// The open journal.
struct Journal {
    file: Handle,
    /// A failed write may have torn a line, after which nothing may be appended.
    torn: bool,
    /// Records that the thread has not folded yet. A queue, so that no record costs a wake-up.
    unfolded: Vec<Record>,
}

/// The run so far, and the folder that its reports go to.
struct Reports {
    folder: Folder,
    journal: Arc<Mutex<Journal>>,
    must_give_way: Arc<AtomicBool>,
    run: Run,
}

impl Recorder {
    /// When this returns, the reports in `folder` say that nothing has run.
    pub fn start(folder: Folder, start: Start, secrets: Secrets) -> Result<Self> {
        let path = folder.path().to_owned();
        let stand_in = (start.units.len() > MOST_UNITS_NAMED_FIRST).then(|| Start {
            unplanned: true,
            ..Start::now(&start.lane, start.shard, start.shards)
        });
        super::dumps::remove_earlier(&path);
        let mut logs = Logs::default();
        logs.reserve_names(&path, &start);
        let start = Record::Start(Box::new(start));
        folder.replace(journal::FILE, |out| Ok(journal::append(out, &start)?))?;
        let mut journal = Journal {
            file: open_journal(&folder)?,
            torn: false,
            unfolded: Vec::new(),
        };
        let must_give_way = Arc::new(AtomicBool::new(false));
        let mut run = Run::default();
        if let Some(stand_in) = stand_in {
            let mut unplanned = Run::default();
            unplanned.apply(Record::Start(Box::new(stand_in)));
            folder.refresh_results(&unplanned, &must_give_way)?;
            journal.unfolded.push(start);
        } else {
            run.apply(start);
            folder.refresh_results(&run, &must_give_way)?;
        }
        let journal = Arc::new(Mutex::new(journal));

        let (wake, woken) = mpsc::channel();
        let (failed, failures) = mpsc::channel();
        let reports = Reports {
            folder,
            journal: journal.clone(),
            must_give_way: must_give_way.clone(),
            run,
        };
        let refresher = thread::Builder::new()
            .spawn(move || reports.keep_fresh(&woken, &failed))
            .context("cannot start a thread to write the reports")?;
        Ok(Self {
            path,
            journal,
            logs,
            secrets,
            units: HashMap::new(),
            wake,
            must_give_way,
            failures,
            refresher,
        })
    }

    /// An error means that results can no longer be kept, so the run must stop.
    pub fn record(&mut self, mut record: Record) -> Result<()> {
        for text in record.free_texts() {
            self.secrets.mask_in_place(text);
        }
        let mut finished_unit = None;
        match &record {
            Record::Began { slot, unit, .. } => {
                self.units.insert(*slot, unit.clone());
            }
            Record::Left { slot, .. } => finished_unit = self.units.remove(slot),
            _ => {}
        }
        let mut journal = lock(&self.journal);
        let written = journal.append(record);
        let unfolded = journal.unfolded.len();
        if unfolded == MOST_UNFOLDED {
            self.must_give_way.store(true, Ordering::Relaxed);
            let _ = self.wake.send(());
        }
        drop(journal);
        if unfolded > 2 * MOST_UNFOLDED {
            thread::sleep(PAUSE_FOR_FOLDING);
        }
        written
            .with_context(|| format!("cannot write {}", self.path.join(journal::FILE).display()))?;
        if let Some(unit) = finished_unit {
            self.logs.flush(&self.path, &unit)?;
        }
        self.failures.try_recv().map_or(Ok(()), Err)
    }

    /// Adds to a unit's log.
    pub fn log(&mut self, unit: &str, entry: &str, red: bool) -> Result<()> {
        self.logs
            .add(&self.path, unit, &self.secrets.mask(entry), red)
    }

    /// Writes every report for the last time. The run is returned even if that fails.
    /// `late_plan` is for a shard that has learnt of the others' units only as it ran.
    pub fn finish(mut self, late_plan: Option<OtherShards>) -> Result<(Run, Result<()>)> {
        drop(self.wake);
        self.must_give_way.store(true, Ordering::Relaxed);
        let mut reports = self
            .refresher
            .join()
            .map_err(|_| anyhow!("the report writer panicked"))?;
        reports.fold();
        let mut written = reports.write(Folder::write_reports);
        if let Some(other_shards) = late_plan {
            let start = &reports.run.shards[0].start;
            written = written.and(other_shards.keep(start, &reports.folder));
        }
        let logged = self.logs.flush_all(&self.path);
        self.logs.remove_unused(&self.path);
        Ok((reports.run, written.and(logged)))
    }
}

impl Journal {
    fn append(&mut self, record: Record) -> io::Result<()> {
        let written = if self.torn {
            Ok(())
        } else {
            journal::append(self.file.as_file_mut(), &record)
        };
        self.torn |= written.is_err();
        self.unfolded.push(record);
        written
    }
}

impl Reports {
    fn keep_fresh(
        mut self,
        woken: &mpsc::Receiver<()>,
        failed: &mpsc::Sender<anyhow::Error>,
    ) -> Self {
        let mut due = Instant::now();
        let mut stale = false;
        while woken.recv_timeout(REFRESH) != Err(mpsc::RecvTimeoutError::Disconnected) {
            self.must_give_way.store(false, Ordering::Relaxed);
            stale |= self.fold();
            // A wake-up, or the end, may have come before the flag was cleared.
            if woken.try_recv() != Err(mpsc::TryRecvError::Empty) {
                continue;
            }
            if (stale && Instant::now() >= due) || self.journal_was_removed() {
                let began = Instant::now();
                let must_give_way = self.must_give_way.clone();
                let written = self.write(|folder, run| folder.refresh_results(run, &must_give_way));
                due = began + began.elapsed() * REFRESH_SHARE;
                if must_give_way.load(Ordering::Relaxed) {
                    continue;
                }
                if let Err(error) = written {
                    let _ = failed.send(error);
                }
                stale = false;
                // A stuck driver can take the machine down with it.
                let file = lock(&self.journal).file.as_file().try_clone();
                let _ = file.and_then(|file| file.sync_data());
            }
        }
        self
    }

    /// Says whether there was anything new.
    fn fold(&mut self) -> bool {
        let records = std::mem::take(&mut lock(&self.journal).unfolded);
        let any = !records.is_empty();
        for record in records {
            self.run.apply(record);
        }
        any
    }

    fn write(&mut self, write: impl Fn(&Folder, &Run) -> Result<()>) -> Result<()> {
        let written = self
            .restore_folder()
            .and_then(|()| write(&self.folder, &self.run));
        if written.is_ok() || !self.journal_was_removed() {
            return written;
        }
        thread::sleep(SECOND_TRY);
        self.restore_folder()?;
        write(&self.folder, &self.run)
    }

    /// A test that cleans the checkout takes the report folder with it. What we have open can still
    /// be read.
    fn restore_folder(&mut self) -> Result<()> {
        if !self.journal_was_removed() {
            return Ok(());
        }
        self.folder.claim_again()?;
        let mut journal = lock(&self.journal);
        self.folder.replace(journal::FILE, |out| {
            let mut removed = journal.file.as_file();
            removed.rewind()?;
            io::copy(&mut removed, out)?;
            Ok(())
        })?;
        journal.file = open_journal(&self.folder)?;
        Ok(())
    }

    fn journal_was_removed(&self) -> bool {
        let present = Handle::from_path(self.folder.path().join(journal::FILE));
        !present.is_ok_and(|present| present == lock(&self.journal).file)
    }
}

fn open_journal(folder: &Folder) -> Result<Handle> {
    let path = folder.path().join(journal::FILE);
    let opened = File::options()
        .read(true)
        .append(true)
        .open(&path)
        .and_then(Handle::from_file);
    opened.with_context(|| format!("cannot write {}", path.display()))
}

fn lock(journal: &Mutex<Journal>) -> MutexGuard<'_, Journal> {
    journal.lock().unwrap_or_else(|poison| poison.into_inner())
}
