//! Reads the text in which ROCm's debug agent describes each wave.
//!
//! A wave has a heading, its registers, and the instructions around it with their source lines.

use std::collections::BTreeMap;

use super::kernels::{KernelFault, Kernels, Place, RunningKernel};

#[derive(Default)]
struct Wave {
    kernel: Option<String>,
    /// Why it has stopped, unless only the agent has stopped it.
    exception: Option<String>,
    place: Place,
    /// The file of the source lines that are being listed.
    file: Option<String>,
    /// The instruction at which it stands has been listed.
    is_placed: bool,
}

pub(super) fn read(text: &[u8]) -> Kernels {
    let mut waves = Vec::new();
    for line in text.split(|byte| *byte == b'\n') {
        let line = String::from_utf8_lossy(line);
        if line.starts_with("wave_") {
            waves.push(Wave::of_heading(&line));
        } else if let Some(wave) = waves.last_mut().filter(|wave| !wave.is_placed) {
            wave.take_line(&line);
        }
    }
    let fault = waves.iter().find_map(|wave| {
        Some(KernelFault {
            exception: wave.exception.clone()?,
            place: wave.place.clone(),
            kernel: wave.kernel.clone(),
            ..KernelFault::default()
        })
    });
    let mut by_kernel: BTreeMap<String, BTreeMap<Place, usize>> = BTreeMap::new();
    for wave in waves {
        let name = wave.kernel.unwrap_or(wave.place.function.clone());
        let places = by_kernel.entry(name).or_default();
        *places.entry(wave.place).or_default() += 1;
    }
    let running = by_kernel.into_iter().map(|(name, places)| RunningKernel {
        name,
        blocks: None,
        warps: places.into_iter().collect(),
    });
    Kernels::new(fault, running.collect())
}

impl Wave {
    /// As in `wave_1: pc=0x10 (kernel_code_entry=0x8 <add(int*)>) (stopped, reason: ASSERT_TRAP)`.
    fn of_heading(heading: &str) -> Self {
        let kernel = heading
            .split_once(" <")
            .and_then(|(_, rest)| Some(rest.rsplit_once(">)")?.0));
        let reason = heading.split_once("(stopped, reason: ");
        let in_words = |reason: &str| reason.trim_end_matches(')').replace('_', " ");
        Self {
            kernel: kernel.map(without_parameters),
            exception: reason.map(|(_, reason)| in_words(reason).to_lowercase()),
            ..Self::default()
        }
    }

    fn take_line(&mut self, line: &str) {
        let first_word = line.split(' ').next().unwrap_or_default();
        if let Some(function) = line.strip_prefix("Disassembly for function ") {
            self.place.function = without_parameters(function.trim_end_matches(':'));
        } else if line.starts_with(" => ") {
            self.is_placed = true;
        } else if let (Ok(number), Some(file)) = (first_word.parse(), &self.file) {
            self.place.source = Some((file.clone(), number));
        } else if !self.place.function.is_empty() && !first_word.is_empty() {
            self.file = line.strip_suffix(':').map(Into::into);
        }
    }
}

fn without_parameters(function: &str) -> String {
    let name = function.rsplit_once('(').map_or(function, |(name, _)| name);
    name.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wave(state: &str, line: u64) -> String {
        format!(
            "------\nwave_7: pc=0x1040 (kernel_code_entry=0x1000 <scan<4>(int*)>) ({state})\n\n\
             scalar registers:\n    s0: 00000001\n\n\
             Disassembly for function carry(int):\n    loaded at: [0x1000-0x2000]\n\n\
             /work/scan.hip:\n3     int sum = 0;\n    0x1038 <+56>:    s_nop 0\n\n\
             {line}    while (!ready) {{}}\n => 0x1040 <+64>:    s_nop 0\n\n\
             90    }}\n    0x1044 <+68>:    s_endpgm\n\nEnd of disassembly.\n"
        )
    }

    fn place(line: u64) -> Place {
        Place {
            function: "carry".into(),
            source: Some(("/work/scan.hip".into(), line)),
        }
    }

    #[test]
    fn waves_are_counted_by_their_line_and_one_that_has_stopped_is_the_fault() {
        let mut text = [wave("running", 8), wave("running", 9), wave("running", 9)].concat();
        let running = RunningKernel {
            name: "scan<4>".into(),
            blocks: None,
            warps: vec![(place(9), 2), (place(8), 1)],
        };
        assert_eq!(read(text.as_bytes()), Kernels::new(None, vec![running]));

        text += &wave("stopped, reason: MEMORY_VIOLATION", 12);
        let fault = read(text.as_bytes()).fault.unwrap();
        assert_eq!(fault.exception, "memory violation");
        assert_eq!(fault.place, place(12));
    }
}
