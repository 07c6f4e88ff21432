//! The Direct3D 12 probe: lists adapters, and checks words that one has moved within its memory.
//!
//! A shader would need a compiler that not every Windows has, so it runs none.

use std::ffi::c_void;
use std::ptr::null_mut;

use windows::Win32::Foundation::{E_OUTOFMEMORY, HANDLE};
use windows::Win32::Graphics::Direct3D::{D3D_FEATURE_LEVEL, D3D_FEATURE_LEVEL_11_0};
use windows::Win32::Graphics::Direct3D12 as d3d;
use windows::Win32::Graphics::Dxgi::Common::DXGI_SAMPLE_DESC;
use windows::Win32::Graphics::Dxgi::{
    DXGI_ADAPTER_FLAG_SOFTWARE, DXGI_ERROR_UNSUPPORTED, IDXGIAdapter1, IDXGIDevice, IDXGIFactory1,
};
use windows::core::{Error, GUID, HRESULT, Interface};

use crate::answer::{Device, Failure, Health};
use crate::library::Library;
use crate::pattern::{compare, pattern};

const WORDS: usize = 4096;
const BYTES: u64 = (WORDS * size_of::<u32>()) as u64;
const HALF: u64 = BYTES / 2;
/// Its "Basic Render Driver" lacks the flag for software where it also drives the display.
const MICROSOFT: u32 = 0x1414;
const BASIC_RENDER_DRIVER: u32 = 0x8c;

type CreateFactory = unsafe extern "system" fn(*const GUID, *mut *mut c_void) -> HRESULT;
type CreateDevice = unsafe extern "system" fn(
    *mut c_void,
    D3D_FEATURE_LEVEL,
    *const GUID,
    *mut *mut c_void,
) -> HRESULT;

pub(crate) fn list() -> Result<Vec<Device>, Failure> {
    let adapters = adapters()?;
    Ok(adapters.iter().map(describe).collect::<Result<_, _>>()?)
}

pub(crate) fn prove(index: usize, seed: u32) -> Result<Device, Failure> {
    let missing = || Failure::new(Health::Absent, format!("no D3D12 device {index}"));
    let adapter = adapters()?.into_iter().nth(index).ok_or_else(missing)?;
    let mut wanted = pattern(seed, WORDS);
    let found = swap_halves(&open(&adapter)?, &wanted)?;
    wanted.rotate_left(WORDS / 2);
    compare("the D3D12 buffer", &found, &wanted)?;
    Ok(describe(&adapter)?)
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let health = match error.code() {
            E_OUTOFMEMORY => Health::OutOfMemory,
            DXGI_ERROR_UNSUPPORTED => Health::Refused,
            _ => Health::Broken,
        };
        Self::new(health, format!("D3D12: {error}"))
    }
}

fn load(file: &str) -> Result<Library, Failure> {
    Library::load("D3D12", &[file], |_, _| None)
}

/// In the order in which DXGI numbers them.
fn adapters() -> Result<Vec<IDXGIAdapter1>, Failure> {
    let mut factory = null_mut();
    // SAFETY: the signature is dxgi.h's, and a success has given an object of that interface.
    let factory = unsafe {
        let create = load("dxgi.dll")?.symbol::<CreateFactory>("CreateDXGIFactory1")?;
        let created = create(&IDXGIFactory1::IID, &raw mut factory).ok();
        created.map_err(|error| Failure::new(Health::Absent, format!("no DXGI: {error}")))?;
        IDXGIFactory1::from_raw(factory)
    };
    // SAFETY: any index is allowed.
    let adapter = |index| unsafe { factory.EnumAdapters1(index) }.ok();
    Ok((0..).map_while(adapter).collect())
}

fn describe(adapter: &IDXGIAdapter1) -> Result<Device, Error> {
    // SAFETY: the adapter lives, and the id is an interface's.
    let (about, version) = unsafe {
        (
            adapter.GetDesc1()?,
            adapter.CheckInterfaceSupport(&IDXGIDevice::IID),
        )
    };
    let parts = [48, 32, 16, 0].map(|shift| (version.clone().unwrap_or(0) >> shift) as u16);
    let name = String::from_utf16_lossy(&about.Description);
    let is_basic = (about.VendorId, about.DeviceId) == (MICROSOFT, BASIC_RENDER_DRIVER);
    Ok(Device {
        name: name.split('\0').next().unwrap_or_default().into(),
        driver: format!("D3D12 {}", parts.map(|part| part.to_string()).join(".")),
        software: is_basic || about.Flags & DXGI_ADAPTER_FLAG_SOFTWARE.0.cast_unsigned() != 0,
        ..Device::default()
    })
}

fn open(adapter: &IDXGIAdapter1) -> Result<d3d::ID3D12Device, Failure> {
    let mut device = null_mut();
    let interface = &d3d::ID3D12Device::IID;
    // SAFETY: the signature is d3d12.h's, and a success has given an object of that interface.
    unsafe {
        let create = load("d3d12.dll")?.symbol::<CreateDevice>("D3D12CreateDevice")?;
        let level = D3D_FEATURE_LEVEL_11_0;
        create(adapter.as_raw(), level, interface, &raw mut device).ok()?;
        Ok(d3d::ID3D12Device::from_raw(device))
    }
}

/// Copies `words` to the device's own memory with their halves swapped, and from there back.
fn swap_halves(device: &d3d::ID3D12Device, words: &[u32]) -> Result<Vec<u32>, Error> {
    let upload = buffer(
        device,
        d3d::D3D12_HEAP_TYPE_UPLOAD,
        d3d::D3D12_RESOURCE_STATE_GENERIC_READ,
    )?;
    let own = buffer(
        device,
        d3d::D3D12_HEAP_TYPE_DEFAULT,
        d3d::D3D12_RESOURCE_STATE_COMMON,
    )?;
    let readback = buffer(
        device,
        d3d::D3D12_HEAP_TYPE_READBACK,
        d3d::D3D12_RESOURCE_STATE_COPY_DEST,
    )?;
    let mut start = null_mut();
    // SAFETY: each buffer holds `BYTES`, and outlives the work on it, which `submit` waits for. A
    // buffer's state decays between submissions, so no barrier is needed.
    unsafe {
        upload.Map(0, None, Some(&raw mut start))?;
        start.cast::<u32>().copy_from(words.as_ptr(), WORDS);
        upload.Unmap(0, None);
        submit(device, |commands| {
            commands.CopyBufferRegion(&own, 0, &upload, HALF, HALF);
            commands.CopyBufferRegion(&own, HALF, &upload, 0, HALF);
        })?;
        submit(device, |commands| commands.CopyResource(&readback, &own))?;
        readback.Map(0, None, Some(&raw mut start))?;
        Ok(std::slice::from_raw_parts(start.cast(), WORDS).to_vec())
    }
}

fn buffer(
    device: &d3d::ID3D12Device,
    heap_type: d3d::D3D12_HEAP_TYPE,
    state: d3d::D3D12_RESOURCE_STATES,
) -> Result<d3d::ID3D12Resource, Error> {
    let heap = d3d::D3D12_HEAP_PROPERTIES {
        Type: heap_type,
        ..Default::default()
    };
    let shape = d3d::D3D12_RESOURCE_DESC {
        Dimension: d3d::D3D12_RESOURCE_DIMENSION_BUFFER,
        Width: BYTES,
        Height: 1,
        DepthOrArraySize: 1,
        MipLevels: 1,
        SampleDesc: DXGI_SAMPLE_DESC {
            Count: 1,
            Quality: 0,
        },
        Layout: d3d::D3D12_TEXTURE_LAYOUT_ROW_MAJOR,
        ..Default::default()
    };
    let flags = d3d::D3D12_HEAP_FLAG_NONE;
    let mut buffer = None;
    // SAFETY: each pointer is to a live local.
    unsafe { device.CreateCommittedResource(&heap, flags, &shape, state, None, &raw mut buffer) }?;
    buffer.ok_or_else(Error::empty)
}

/// Has the device do what `record` adds to a list, and waits for that.
fn submit(
    device: &d3d::ID3D12Device,
    record: impl FnOnce(&d3d::ID3D12GraphicsCommandList),
) -> Result<(), Error> {
    let kind = d3d::D3D12_COMMAND_LIST_TYPE_DIRECT;
    let settings = d3d::D3D12_COMMAND_QUEUE_DESC {
        Type: kind,
        ..Default::default()
    };
    // SAFETY: every object lives until the fence has been reached. With no event, that is waited for.
    unsafe {
        let queue: d3d::ID3D12CommandQueue = device.CreateCommandQueue(&settings)?;
        let allocator: d3d::ID3D12CommandAllocator = device.CreateCommandAllocator(kind)?;
        let commands: d3d::ID3D12GraphicsCommandList =
            device.CreateCommandList(0, kind, &allocator, None)?;
        let fence: d3d::ID3D12Fence = device.CreateFence(0, d3d::D3D12_FENCE_FLAG_NONE)?;
        record(&commands);
        commands.Close()?;
        queue.ExecuteCommandLists(&[Some(commands.cast()?)]);
        queue.Signal(&fence, 1)?;
        fence.SetEventOnCompletion(1, HANDLE::default())?;
        // The fence of a device that has been removed counts as reached.
        device.GetDeviceRemovedReason()
    }
}
