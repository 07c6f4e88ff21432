//! Writes one frame as a line.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use camino::Utf8Path;
use shardwatch_reports::record::StackFrame;
use shardwatch_reports::text;
use shardwatch_runners::{files, is_python, short_name};
use shardwatch_watchdog::Frame;

const MOST_SOURCE_BYTES: u64 = 16 << 20;

/// The frame without what differs from one machine to the next.
pub(super) fn portable(frame: &Frame, root: &Utf8Path) -> StackFrame {
    let path = files::clean(Utf8Path::new(&frame.file));
    let file = match path.strip_prefix(root) {
        _ if frame.file.is_empty() && frame.address.is_some() => {
            "(no library: generated code, or a bad address)"
        }
        Ok(inside) if frame.line.is_some() => inside.as_str(),
        _ if is_python(frame) => &frame.file,
        _ => path.file_name().unwrap_or_default(),
    };
    let mut file = files::with_slashes(file);
    let mut function = short_name(frame);
    if function.is_empty() {
        function = "?".into();
        if let (None, Some(offset)) = (frame.line, frame.offset) {
            file += &format!("+{offset:#x}");
        }
    }
    StackFrame {
        function,
        file,
        line: frame.line,
    }
}

pub(super) fn show(frame: &Frame, root: &Utf8Path) -> String {
    if frame.is_signal {
        return "(a signal's handler was called)".into();
    }
    let StackFrame {
        function,
        file,
        line,
    } = portable(frame, root);
    let mut shown = format!("{function:<40}  {file}");
    if let Some(line) = line {
        shown += &format!(":{line}");
        if is_python(frame)
            && let Some(source) = source_line(&root.join(&frame.file), line)
        {
            shown += &format!("    {source}");
        }
    }
    if frame.is_inlined {
        shown += "  (inlined)";
    } else if frame.is_guess {
        shown += "  (a guess)";
    }
    shown.trim_end().to_owned()
}

fn source_line(path: &Utf8Path, line: u32) -> Option<String> {
    if !path.is_file() {
        return None;
    }
    let mut lines = BufReader::new(File::open(path).ok()?.take(MOST_SOURCE_BYTES)).split(b'\n');
    let bytes = lines.nth(line.checked_sub(1)? as usize)?.ok()?;
    Some(text::shorten(String::from_utf8_lossy(&bytes).trim(), 120).into_owned())
}
