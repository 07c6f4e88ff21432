//! Reads the state of NVIDIA's devices through NVML. That makes no context on them.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::answer::Failure;
use crate::library::{Library, call, text_in};

const FILE: &str = if cfg!(windows) {
    "nvml.dll"
} else {
    "libnvidia-ml.so.1"
};
const MOST_PROCESSES: usize = 1024;
const MOST_EVENTS: usize = 16;
/// How far back the driver's samples of each process's use count.
const RECENT: Duration = Duration::from_secs(2);

// These are as in nvml.h.
type Handle = *mut c_void;
const XID_EVENTS: u64 = 8;
const RECOVERY_FIELD: u32 = 230;
const UNKNOWN_BYTES: u64 = u64::MAX;

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct ProcessInfo {
    pid: u32,
    bytes: u64,
    instances: [u32; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct UseSample {
    pid: u32,
    time: u64,
    percent: u32,
    of_other_engines: [u32; 3],
}

#[repr(C)]
#[derive(Default)]
struct FieldValue {
    field: u32,
    scope: u32,
    times: [i64; 2],
    value_type: u32,
    status: u32,
    value: [u32; 2],
}

#[repr(C)]
struct EventData {
    device: Handle,
    kind: u64,
    xid: u64,
    instances: [u32; 2],
}

/// One device at one moment. What the driver does not tell is left out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeviceState {
    /// As `nvidia-smi` numbers it.
    pub index: usize,
    /// As in `GPU-5e8a…`.
    pub uuid: String,
    /// How much of the last moment some kernel ran for.
    pub busy_percent: Option<u32>,
    pub total_bytes: u64,
    pub used_bytes: u64,
    pub processes: Vec<DeviceProcess>,
    /// The Xid errors that have come since the state before this one.
    pub xids: Vec<u64>,
    /// What it needs to recover, as in `a reset`.
    pub needs: Option<String>,
    /// Why it has told nothing.
    pub silence: Option<String>,
}

impl DeviceState {
    /// Whether `name` is its index, or the start of its UUID.
    pub fn is_called(&self, name: &str) -> bool {
        let name = name.trim();
        name == self.index.to_string() || (!name.is_empty() && self.uuid.starts_with(name))
    }
}

/// A process that has a context on a device.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeviceProcess {
    /// In a container, this may be the id that the host has for it.
    pub id: u32,
    pub bytes: Option<u64>,
    /// Its kernels have run of late.
    pub is_working: bool,
}

pub struct Management {
    library: Library,
    devices: Vec<Result<Handle, Failure>>,
    /// Only Linux has events.
    events: Option<Handle>,
}

fn initialise() -> Result<Library, Failure> {
    let library = Library::load("NVML", &[FILE], |_, _| None)?;
    // SAFETY: the signature is nvml.h's, and takes no pointer.
    unsafe { call!(library, nvmlInit_v2()) }?;
    Ok(library)
}

/// Such as `570.86.15`. CUDA itself tells only which of its versions the driver serves.
pub(crate) fn driver_version() -> Result<String, Failure> {
    let library = initialise()?;
    let mut version = [0u8; 81];
    // SAFETY: the signature is nvml.h's, and the buffer's last byte stays 0.
    unsafe {
        call!(library, nvmlSystemGetDriverVersion(version.as_mut_ptr() => *mut u8, 80 => u32))
    }?;
    Ok(text_in(&version))
}

impl Management {
    /// This is safe in any process, since NVML touches no device until it is initialised.
    pub fn is_installed() -> bool {
        Library::load("NVML", &[FILE], |_, _| None).is_ok()
    }

    /// Xid errors are heard of from now on.
    pub fn open() -> Result<Self, Failure> {
        let library = initialise()?;
        let mut count = 0;
        let mut events = null_mut();
        // SAFETY: the signatures are nvml.h's, and each pointer is to a live local.
        unsafe {
            call!(library, nvmlDeviceGetCount_v2(&raw mut count => *mut u32))?;
            let has_events =
                call!(library, nvmlEventSetCreate(&raw mut events => *mut Handle)).is_ok();
            let open = |index| {
                let mut device = null_mut();
                call!(library, nvmlDeviceGetHandleByIndex_v2(index => u32, &raw mut device => *mut Handle))?;
                if has_events {
                    // A device that has no events still has a state.
                    let _ = call!(library, nvmlDeviceRegisterEvents(device => Handle, XID_EVENTS => u64, events => Handle));
                }
                Ok(device)
            };
            Ok(Self {
                devices: (0..count).map(open).collect(),
                events: has_events.then_some(events),
                library,
            })
        }
    }

    pub fn states(&self) -> Vec<DeviceState> {
        let xids = self.take_xids();
        let mut states = Vec::new();
        for (index, device) in self.devices.iter().enumerate() {
            let mut state = DeviceState {
                index,
                ..DeviceState::default()
            };
            let filled = device.clone().and_then(|device| {
                let own = xids.iter().filter(|event| event.device == device);
                state.xids = own.map(|event| event.xid).collect();
                self.fill(&mut state, device)
            });
            state.silence = filled.err().map(|failure| failure.reason);
            states.push(state);
        }
        states
    }

    fn take_xids(&self) -> Vec<EventData> {
        let next = || {
            let mut event = EventData {
                device: null_mut(),
                kind: 0,
                xid: 0,
                instances: [0; 2],
            };
            let events = self.events?;
            // SAFETY: the signature is nvml.h's, and the pointer is to a live local.
            unsafe {
                call!(self.library, nvmlEventSetWait_v2(events => Handle, &raw mut event => *mut EventData, 0 => u32))
            }
            .ok()?;
            Some(event)
        };
        std::iter::from_fn(next).take(MOST_EVENTS).collect()
    }

    /// Fails if the device tells neither its load nor its memory.
    fn fill(&self, state: &mut DeviceState, device: Handle) -> Result<(), Failure> {
        let library = &self.library;
        let mut uuid = [0u8; 97];
        let mut load = [0u32; 2];
        let mut memory = [0u64; 3];
        // SAFETY: the signatures are nvml.h's, each array has the layout of its structure, and the
        // text's last byte stays 0.
        let (told_load, told_memory) = unsafe {
            let _ = call!(library, nvmlDeviceGetUUID(device => Handle, uuid.as_mut_ptr() => *mut u8, 96 => u32));
            (
                call!(library, nvmlDeviceGetUtilizationRates(device => Handle, load.as_mut_ptr() => *mut u32)),
                call!(library, nvmlDeviceGetMemoryInfo(device => Handle, memory.as_mut_ptr() => *mut u64)),
            )
        };
        state.uuid = text_in(&uuid);
        state.busy_percent = told_load.is_ok().then_some(load[0]);
        [state.total_bytes, _, state.used_bytes] = memory;
        state.processes = self.processes_on(device);
        state.needs = self.recovery_of(device).map(Into::into);
        told_load.or(told_memory)
    }

    fn processes_on(&self, device: Handle) -> Vec<DeviceProcess> {
        type List = unsafe extern "C" fn(Handle, *mut u32, *mut ProcessInfo) -> u32;
        let working = self.working_on(device);
        let mut processes: Vec<DeviceProcess> = Vec::new();
        // Vulkan's processes are in the second list.
        for function in [
            "nvmlDeviceGetComputeRunningProcesses_v3",
            "nvmlDeviceGetGraphicsRunningProcesses_v3",
        ] {
            let mut found = vec![ProcessInfo::default(); MOST_PROCESSES];
            let mut count = MOST_PROCESSES as u32;
            // SAFETY: the signature is nvml.h's, and the list has room for `count`.
            let status = unsafe {
                let list = self.library.symbol::<List>(function);
                list.map(|list| list(device, &raw mut count, found.as_mut_ptr()))
            };
            found.truncate(if matches!(status, Ok(0)) {
                count as usize
            } else {
                0
            });
            found.retain(|info| processes.iter().all(|known| known.id != info.pid));
            processes.extend(found.iter().map(|info| DeviceProcess {
                id: info.pid,
                bytes: (info.bytes != UNKNOWN_BYTES).then_some(info.bytes),
                is_working: working.contains(&info.pid),
            }));
        }
        processes
    }

    fn working_on(&self, device: Handle) -> Vec<u32> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let since = now.saturating_sub(RECENT).as_micros() as u64;
        let mut samples = vec![UseSample::default(); MOST_PROCESSES];
        let mut count = MOST_PROCESSES as u32;
        // SAFETY: the signature is nvml.h's, and the list has room for `count`.
        let told = unsafe {
            call!(self.library, nvmlDeviceGetProcessUtilization(
                device => Handle, samples.as_mut_ptr() => *mut UseSample, &raw mut count => *mut u32, since => u64
            ))
        };
        samples.truncate(if told.is_ok() { count as usize } else { 0 });
        samples.retain(|sample| sample.percent > 0);
        samples.iter().map(|sample| sample.pid).collect()
    }

    fn recovery_of(&self, device: Handle) -> Option<&'static str> {
        let mut field = FieldValue {
            field: RECOVERY_FIELD,
            ..FieldValue::default()
        };
        // SAFETY: the signature is nvml.h's, and the pointer is to one live field.
        unsafe {
            call!(self.library, nvmlDeviceGetFieldValues(device => Handle, 1 => i32, &raw mut field => *mut FieldValue))
        }
        .ok()?;
        match field.value[0] {
            _ if field.status != 0 => None,
            0 => None,
            1 | 4 | 6 => Some("a reset"),
            2 | 7 => Some("a reboot"),
            3 => Some("its peer-to-peer work to be drained"),
            _ => Some("recovery"),
        }
    }
}
