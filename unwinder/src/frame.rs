//! One call on a stack, be it native or Python's.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    /// Empty if the binary has no symbol for it.
    pub function: String,
    /// A source file, or else the library.
    pub file: String,
    pub line: Option<u32>,
    /// The file that holds its code. Empty if there is none, or if that is not known.
    pub library: String,
    /// Where it will go on, in the process and as the library's own address.
    pub address: Option<u64>,
    pub offset: Option<u64>,
    /// The compiler has merged it into the next frame.
    pub is_inlined: bool,
    /// No unwind table led to it.
    pub is_guess: bool,
    /// The frames before it are a signal's handler, and the next one was interrupted.
    pub is_signal: bool,
    /// How many frames have been left out before it.
    pub omitted: usize,
}
