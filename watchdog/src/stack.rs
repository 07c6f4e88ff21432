//! Stacks, in one shape whichever tool gave them.

use std::sync::LazyLock;

use regex::Regex;

/// The threads of one process.
pub struct NativeStacks {
    /// The tool that gave them.
    pub debugger: &'static str,
    pub threads: Vec<Thread>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Thread {
    pub title: String,
    /// The kernel's id, where the tool tells it.
    pub id: Option<i32>,
    /// Innermost first.
    pub frames: Vec<Frame>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    /// Empty if the binary has no symbol for it.
    pub function: String,
    /// A source file, or else the library.
    pub file: String,
    pub line: Option<u32>,
}

impl Frame {
    /// The function, without a C++ parameter list or Rust's hashes.
    pub fn short_name(&self) -> String {
        static NOISE: LazyLock<Regex> = LazyLock::new(|| {
            let noise = r"\(anonymous namespace\)::|\[[0-9a-f]{12,16}\]|::h[0-9a-f]{16}$";
            Regex::new(noise).expect("a fixed pattern")
        });
        let function = NOISE.replace_all(&self.function, "");
        let name = function
            .split('(')
            .next()
            .filter(|name| !name.is_empty())
            .unwrap_or(&function);
        shardwatch_text::shorten(name, 120).into_owned()
    }

    pub fn is_python(&self) -> bool {
        self.file.ends_with(".py") || self.file.starts_with('<')
    }
}
