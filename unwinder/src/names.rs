//! Gives calls their functions' names, files and lines.

use cpp_demangle::DemangleOptions;

use crate::frame::Frame;
use crate::space::{AddressSpace, Place};
use crate::walk::{Call, Trace};

/// C++ templates can make names of any length.
const LONGEST_NAME: usize = 500;

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Names from symbol tables, which is quick.
    Symbols,
    /// Lines and inlined calls too, which can take seconds in a large binary.
    Lines,
}

impl AddressSpace<'_> {
    pub fn name(&self, trace: &Trace, detail: Detail) -> Vec<Frame> {
        trace
            .calls
            .iter()
            .flat_map(|call| self.frames_of(call, detail))
            .collect()
    }

    fn frames_of(&self, call: &Call, detail: Detail) -> Vec<Frame> {
        let mapping = self.mapping_at(call.instruction());
        let library = mapping.map_or("", |mapping| &mapping.name);
        let mut outer = Frame {
            file: library.to_owned(),
            library: library.to_owned(),
            address: Some(call.address),
            is_guess: call.is_guess,
            is_signal: call.is_signal,
            ..Frame::default()
        };
        let mut frames = Vec::new();
        if let Some(place) = self.place_of(call.instruction()) {
            outer.offset = Some(place.address + (call.address - call.instruction()));
            outer.function = place
                .module
                .function_at(place.address)
                .map(demangle)
                .unwrap_or_default();
            if detail == Detail::Lines {
                frames = with_lines(&outer, &place).unwrap_or_default();
            }
        }
        if frames.is_empty() {
            frames.push(outer);
        }
        frames[0].omitted = call.omitted;
        frames
    }
}

/// The calls that were inlined at `place`, and then `outer`, each with its file and line.
fn with_lines(outer: &Frame, place: &Place<'_>) -> Option<Vec<Frame>> {
    let mut found = place
        .module
        .debug_information()?
        .find_frames(place.address)
        .ok()?;
    let mut frames = Vec::new();
    while let Some(source) = found.next().ok()? {
        let name = source
            .function
            .as_ref()
            .and_then(|function| function.raw_name().ok());
        let mut frame = Frame {
            function: name.map(|name| demangle(&name)).unwrap_or_default(),
            is_inlined: true,
            ..outer.clone()
        };
        if let Some(location) = source.location
            && let Some(file) = location.file
        {
            frame.file = file.to_owned();
            frame.line = location.line;
        }
        frames.push(frame);
    }
    let last = frames.last_mut()?;
    last.is_inlined = false;
    // Debug information may have the name without its namespace.
    if !outer.function.is_empty() {
        last.function.clone_from(&outer.function);
    }
    Some(frames)
}

/// A name from another tool, which may have left it mangled.
pub fn readable_name(name: &str) -> String {
    if name.starts_with("_R") || name.starts_with("_Z") {
        demangle(name)
    } else {
        name[..name.floor_char_boundary(LONGEST_NAME)].to_owned()
    }
}

/// The name as the source has it, without parameters, hashes or the suffix of a compiler's copy.
fn demangle(symbol: &str) -> String {
    let original = symbol
        .split('.')
        .find(|part| !part.is_empty())
        .unwrap_or(symbol);
    let as_cpp = || {
        let options = DemangleOptions::new().no_params().no_return_type();
        cpp_demangle::Symbol::new(original)
            .ok()?
            .demangle_with_options(&options)
            .ok()
    };
    let mut name = match rustc_demangle::try_demangle(symbol) {
        Ok(name) => format!("{name:#}"),
        Err(_) if original.starts_with("_Z") => as_cpp().unwrap_or_else(|| symbol.to_owned()),
        Err(_) => original.to_owned(),
    };
    name.truncate(name.floor_char_boundary(LONGEST_NAME));
    name
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn names_read_as_in_the_source() {
        for (symbol, name) in [
            ("_ZN3gpu6submitEv", "gpu::submit"),
            ("_ZN3gpu6submitEPfi.isra.0.cold", "gpu::submit"),
            ("_ZN3gpu4copyIfEEvPT_", "gpu::copy<float>"),
            ("_ZN1k5spins17h0123456789abcdefE", "k::spins"),
            ("_RNvCs1234_1k5spins", "k::spins"),
            ("copy_tile.constprop.0", "copy_tile"),
            ("f", "f"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }
}
