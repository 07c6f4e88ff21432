//! Moves a file, also where Windows refuses because another program has one of the two open.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::{Duration, Instant};

/// A virus scanner or an indexer lets go sooner than this.
const MOVE_RETRY_LIMIT: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(20);
const ERROR_SHARING_VIOLATION: i32 = 32;

/// If a file stays open, the content is moved in place of the name. A reader may then see a part of
/// it, and an empty file may be left at `from`. Both are better than an old report that looks new.
pub(crate) fn move_file(from: &Path, to: &Path) -> io::Result<()> {
    let deadline = Instant::now() + MOVE_RETRY_LIMIT;
    loop {
        match fs::rename(from, to) {
            Err(error) if is_open_elsewhere(&error) => std::thread::sleep(POLL),
            done => return done,
        }
        if Instant::now() >= deadline {
            break;
        }
    }
    io::copy(&mut File::open(from)?, &mut File::create(to)?)?;
    fs::remove_file(from).or_else(|_| File::create(from).map(drop))
}

/// As `move_file`, but a file stays at `from`, so that neither name is ever new. Where the two
/// cannot change places, that name is gone for a moment.
pub(crate) fn move_and_keep_name(from: &Path, to: &Path) -> io::Result<()> {
    #[cfg(unix)]
    {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        let is_plain_file = fs::symlink_metadata(to).is_ok_and(|file| file.is_file());
        if is_plain_file && renameat_with(CWD, from, CWD, to, RenameFlags::EXCHANGE).is_ok() {
            return Ok(());
        }
    }
    move_file(from, to)?;
    File::create(from).map(drop)
}

fn is_open_elsewhere(error: &io::Error) -> bool {
    cfg!(windows)
        && (error.kind() == ErrorKind::PermissionDenied
            || error.raw_os_error() == Some(ERROR_SHARING_VIOLATION))
}
