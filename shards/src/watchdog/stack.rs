//! Stacks, in one shape whichever tool gave them.

use crate::os::Pid;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Thread {
    pub title: String,
    /// The kernel's id, where the tool tells it.
    pub id: Option<Pid>,
    /// Innermost first.
    pub frames: Vec<Frame>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Frame {
    /// Empty if the binary has no symbol for it.
    pub function: String,
    /// A source file, or else the library.
    pub file: String,
    pub line: Option<u32>,
}

impl Frame {
    pub(crate) fn is_python(&self) -> bool {
        self.file.ends_with(".py") || self.file.starts_with('<')
    }
}
