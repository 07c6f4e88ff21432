//! Records a live run: the journal at once, and the reports from a thread that keeps them fresh.

use std::collections::HashMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use crate::folder::Folder;
use crate::logs::Logs;
use crate::record::{Record, Start};
use crate::{Run, journal};

const REFRESH: Duration = Duration::from_secs(1);
/// Huge runs are refreshed less often, so that writing takes at most this share of one core.
const REFRESH_SHARE: u32 = 20;

pub struct Recorder {
    path: PathBuf,
    journal: File,
    /// A failed write may have torn a line, after which nothing may be appended.
    torn: bool,
    logs: Logs,
    units: HashMap<usize, String>,
    /// Records that the thread has not folded yet. A queue, so that no record costs a wake-up.
    unfolded: Arc<Mutex<Vec<Record>>>,
    stop: mpsc::Sender<()>,
    failures: mpsc::Receiver<anyhow::Error>,
    refresher: JoinHandle<(Folder, Run)>,
}

impl Recorder {
    /// Replaces the earlier run's files. When this returns, the reports say that nothing has run.
    pub fn start(folder: Folder, start: Start) -> Result<Self> {
        let (path, start) = (folder.path().to_owned(), Record::Start(start));
        let journal_path = path.join(journal::FILE);
        folder.clear()?;
        let create = || {
            let mut journal = File::create(&journal_path)?;
            journal::append(&mut journal, &start)?;
            std::io::Result::Ok((journal.try_clone()?, journal))
        };
        let (journal, to_sync) = create().with_context(|| format!("cannot write {}", journal_path.display()))?;
        let mut run = Run::default();
        run.apply(start);
        folder.write_results(&run)?;

        let unfolded = Arc::<Mutex<Vec<Record>>>::default();
        let ((stop, stopped), (failed, failures)) = (mpsc::channel(), mpsc::channel());
        let queue = unfolded.clone();
        let refresher = std::thread::spawn(move || {
            let mut due = Instant::now();
            let mut stale = false;
            while stopped.recv_timeout(REFRESH) == Err(mpsc::RecvTimeoutError::Timeout) {
                stale |= fold(&queue, &mut run);
                if stale && Instant::now() >= due {
                    let began = Instant::now();
                    if let Err(error) = folder.write_results(&run) {
                        let _ = failed.send(error);
                    }
                    (stale, due) = (false, began + began.elapsed() * REFRESH_SHARE);
                    // A stuck driver can take the machine down with it.
                    let _ = to_sync.sync_data();
                }
            }
            (folder, run)
        });
        let (logs, units) = Default::default();
        Ok(Self { path, journal, torn: false, logs, units, unfolded, stop, failures, refresher })
    }

    /// An error means that results can no longer be kept, so the run must stop.
    pub fn record(&mut self, record: Record) -> Result<()> {
        let written = if self.torn { Ok(()) } else { journal::append(&mut self.journal, &record) };
        self.torn |= written.is_err();
        let logged = match &record {
            Record::Began { slot, unit, .. } => {
                self.units.insert(*slot, unit.clone());
                Ok(())
            }
            Record::Left { slot, .. } => {
                self.units.remove(slot).map_or(Ok(()), |unit| self.logs.flush(&self.path, &unit))
            }
            _ => Ok(()),
        };
        self.unfolded.lock().unwrap_or_else(|poison| poison.into_inner()).push(record);
        written.with_context(|| format!("cannot write {}", self.path.join(journal::FILE).display()))?;
        logged.and(self.failures.try_recv().map_or(Ok(()), Err))
    }

    /// Adds to a unit's log.
    pub fn log(&mut self, unit: &str, entry: &str, red: bool) -> Result<()> {
        self.logs.add(&self.path, unit, entry, red)
    }

    /// Writes every report for the last time. The run is returned even if that fails.
    pub fn finish(mut self) -> Result<(Run, Result<()>)> {
        drop(self.stop);
        let (folder, mut run) = self.refresher.join().map_err(|_| anyhow!("the report writer panicked"))?;
        fold(&self.unfolded, &mut run);
        let written = folder.write_reports(&run).and(self.logs.flush_all(&self.path));
        Ok((run, written))
    }
}

/// Says whether there was anything new.
fn fold(queue: &Mutex<Vec<Record>>, run: &mut Run) -> bool {
    let records = std::mem::take(&mut *queue.lock().unwrap_or_else(|poison| poison.into_inner()));
    let any = !records.is_empty();
    records.into_iter().for_each(|record| run.apply(record));
    any
}
