//! A lock on one device, which all the runs on a machine respect.
//!
//! It is a lock on a file, so the system frees it however its holder ends.

use std::cell::RefCell;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use shardwatch_reports::text;
use shardwatch_watchdog::set_mode;

const FOLDER: &str = "device-locks.shardwatch";
const MOST_OF_A_HOLDER: usize = 300;

pub(super) struct DeviceLock {
    path: Utf8PathBuf,
    /// What other runs are told of this one.
    holder: String,
    held: RefCell<Option<File>>,
}

/// Who has a lock, in words that complete "it is held by".
pub(super) struct Holder(pub String);

impl DeviceLock {
    /// `parent` is a folder that the runs share, and `identity` is the same for the device in each.
    pub(super) fn new(parent: &Utf8Path, identity: &str, holder: String) -> Self {
        Self {
            path: parent.join(FOLDER).join(text::short_hash(identity)),
            holder,
            held: RefCell::default(),
        }
    }

    /// Takes the lock unless another run has it. This never waits.
    pub(super) fn take(&self) -> Result<Result<(), Holder>> {
        if self.held.borrow().is_some() {
            return Ok(Ok(()));
        }
        let cannot_lock = || {
            let path = &self.path;
            format!("cannot lock {path}; set SHARDWATCH_TMPDIR to another folder")
        };
        let file = self.open().with_context(cannot_lock)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(Err(self.read_holder())),
            Err(TryLockError::Error(error)) => return Err(error).with_context(cannot_lock),
        }
        self.held.replace(Some(file));
        self.write_holder().with_context(cannot_lock)?;
        Ok(Ok(()))
    }

    pub(super) fn release(&self) {
        self.held.take();
    }

    /// The file may be another user's, and reading is enough for a lock. Runs of other users must get
    /// at what we make, whatever our own umask is.
    fn open(&self) -> io::Result<File> {
        let folder = self.path.parent().unwrap_or(&self.path);
        if unless_it_exists(fs::create_dir(folder))?.is_some() {
            set_mode(folder, 0o777)?;
        }
        if unless_it_exists(File::create_new(&self.path))?.is_some() {
            set_mode(&self.path, 0o644)?;
        }
        File::open(&self.path)
    }

    fn holder_file(&self) -> Utf8PathBuf {
        self.path.with_extension("holder")
    }

    /// The earlier file may be another user's, or a link, so it is never written to.
    fn write_holder(&self) -> io::Result<()> {
        let path = self.holder_file();
        let _ = fs::remove_file(&path);
        io::Write::write_all(&mut File::create_new(&path)?, self.holder.as_bytes())?;
        set_mode(&path, 0o644)
    }

    fn read_holder(&self) -> Holder {
        let holder = fs::read_to_string(self.holder_file()).unwrap_or_default();
        Holder(match holder.is_empty() {
            true => "another run".into(),
            false => text::one_line(&text::shorten(&holder, MOST_OF_A_HOLDER)).into_owned(),
        })
    }
}

fn unless_it_exists<T>(made: io::Result<T>) -> io::Result<Option<T>> {
    match made {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(None),
        made => made.map(Some),
    }
}
