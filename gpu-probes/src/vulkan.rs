//! The Vulkan probe: lists devices, and checks bytes that a queue has filled and copied through
//! device memory.

use ash::{Entry, Instance, vk};

use crate::answer::{Device, Failure, Health};
use crate::pattern::{compare, pattern};

const WORDS: usize = 4096;
const BYTES: u64 = (WORDS * size_of::<u32>()) as u64;

pub(crate) fn list() -> Result<Vec<Device>, Failure> {
    let (instance, devices) = connect()?;
    Ok(devices
        .into_iter()
        .map(|physical| describe(&instance, physical))
        .collect())
}

pub(crate) fn prove(index: usize, seed: u32) -> Result<Device, Failure> {
    let (instance, devices) = connect()?;
    let missing = || Failure::new(Health::Absent, format!("no Vulkan device {index}"));
    let physical = *devices.get(index).ok_or_else(missing)?;
    let mut wanted = pattern(seed, WORDS);
    let found = round_trip(&instance, physical, &wanted, seed)?;
    wanted[WORDS / 2..].fill(seed);
    compare("the Vulkan buffer", &found, &wanted)?;
    Ok(describe(&instance, physical))
}

fn connect() -> Result<(Instance, Vec<vk::PhysicalDevice>), Failure> {
    let absent = |error| Failure::new(Health::Absent, format!("no Vulkan loader: {error}"));
    // SAFETY: loading the loader runs its initialisers, as in any Vulkan program. It is leaked, so
    // never unloaded.
    let entry = Box::leak(Box::new(unsafe { Entry::load() }.map_err(absent)?));
    let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_1);
    // SAFETY: the description outlives the call, and the instance is never destroyed.
    unsafe {
        let instance = entry.create_instance(
            &vk::InstanceCreateInfo::default().application_info(&application),
            None,
        )?;
        let devices = instance
            .enumerate_physical_devices()
            .map_err(|error| match error {
                // What the loader says when drivers are installed and none finds its hardware.
                vk::Result::ERROR_INITIALIZATION_FAILED => {
                    Failure::new(Health::Absent, "no Vulkan device")
                }
                other => other.into(),
            })?;
        Ok((instance, devices))
    }
}

fn describe(instance: &Instance, physical: vk::PhysicalDevice) -> Device {
    let mut driver = vk::PhysicalDeviceDriverProperties::default();
    let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
    let mut memory = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
    // SAFETY: the handle came from this instance. A driver leaves alone any chained structure that
    // it does not know.
    let properties = unsafe {
        let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut driver);
        instance.get_physical_device_properties2(physical, &mut properties);
        instance.get_physical_device_memory_properties2(physical, &mut memory);
        properties.properties
    };
    let heaps = memory.memory_properties;
    let local = heaps
        .memory_heaps_as_slice()
        .iter()
        .map(|heap| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
    let free = local
        .zip(budget.heap_budget)
        .filter_map(|(local, bytes)| (local && bytes > 0).then_some(bytes))
        .max();
    let text =
        |text: Result<&std::ffi::CStr, _>| text.unwrap_or_default().to_string_lossy().into_owned();
    Device {
        name: text(properties.device_name_as_c_str()),
        driver: format!(
            "{} {}",
            text(driver.driver_name_as_c_str()),
            text(driver.driver_info_as_c_str())
        ),
        compute_capability: None,
        free_memory: free,
        software: properties.device_type == vk::PhysicalDeviceType::CPU,
    }
}

/// Copies `words` to device memory, fills their second half with `fill` there, and copies them to
/// another buffer.
fn round_trip(
    instance: &Instance,
    physical: vk::PhysicalDevice,
    words: &[u32],
    fill: u32,
) -> Result<Vec<u32>, Failure> {
    use vk::{AccessFlags as Access, MemoryPropertyFlags as Memory, PipelineStageFlags as Stage};
    // SAFETY: every handle comes from this instance or device and none is destroyed. Each buffer
    // holds `BYTES`, and the host touches mapped memory only before the submission and after its
    // fence.
    unsafe {
        let families = instance.get_physical_device_queue_family_properties(physical);
        let family = families
            .iter()
            .position(|family| family.queue_flags.contains(vk::QueueFlags::COMPUTE));
        let family = family.ok_or(Failure::new(
            Health::Refused,
            "the Vulkan device has no compute queue",
        ))? as u32;
        let queues = [vk::DeviceQueueCreateInfo::default()
            .queue_family_index(family)
            .queue_priorities(&[1.0])];
        let device = instance.create_device(
            physical,
            &vk::DeviceCreateInfo::default().queue_create_infos(&queues),
            None,
        )?;

        let types = instance.get_physical_device_memory_properties(physical);
        let allocate = |wanted: Memory| {
            let usage = vk::BufferUsageFlags::TRANSFER_SRC | vk::BufferUsageFlags::TRANSFER_DST;
            let buffer = device.create_buffer(
                &vk::BufferCreateInfo::default().size(BYTES).usage(usage),
                None,
            )?;
            let needs = device.get_buffer_memory_requirements(buffer);
            let fits = |&index: &u32| {
                needs.memory_type_bits >> index & 1 == 1
                    && types.memory_types[index as usize]
                        .property_flags
                        .contains(wanted)
            };
            let index = (0..types.memory_type_count)
                .find(fits)
                .ok_or(vk::Result::ERROR_FEATURE_NOT_PRESENT)?;
            let request = vk::MemoryAllocateInfo::default()
                .allocation_size(needs.size)
                .memory_type_index(index);
            let memory = device.allocate_memory(&request, None)?;
            device
                .bind_buffer_memory(buffer, memory, 0)
                .map(|()| (buffer, memory))
        };
        let mapped = || {
            let (buffer, memory) = allocate(Memory::HOST_VISIBLE | Memory::HOST_COHERENT)?;
            device
                .map_memory(memory, 0, BYTES, vk::MemoryMapFlags::empty())
                .map(|host| (buffer, host.cast::<u32>()))
        };
        let (source, input) = mapped()?;
        let (target, output) = mapped()?;
        let (local, _) = allocate(Memory::DEVICE_LOCAL)?;
        input.copy_from_nonoverlapping(words.as_ptr(), WORDS);

        let pool = device.create_command_pool(
            &vk::CommandPoolCreateInfo::default().queue_family_index(family),
            None,
        )?;
        let request = vk::CommandBufferAllocateInfo::default()
            .command_pool(pool)
            .command_buffer_count(1);
        let commands = device.allocate_command_buffers(&request)?;
        let barrier = |stage, access| {
            let wait = [vk::MemoryBarrier::default()
                .src_access_mask(Access::TRANSFER_WRITE)
                .dst_access_mask(access)];
            device.cmd_pipeline_barrier(
                commands[0],
                Stage::TRANSFER,
                stage,
                vk::DependencyFlags::empty(),
                &wait,
                &[],
                &[],
            );
        };
        device.begin_command_buffer(commands[0], &vk::CommandBufferBeginInfo::default())?;
        device.cmd_copy_buffer(
            commands[0],
            source,
            local,
            &[vk::BufferCopy::default().size(BYTES / 2)],
        );
        device.cmd_fill_buffer(commands[0], local, BYTES / 2, BYTES / 2, fill);
        barrier(Stage::TRANSFER, Access::TRANSFER_READ);
        device.cmd_copy_buffer(
            commands[0],
            local,
            target,
            &[vk::BufferCopy::default().size(BYTES)],
        );
        barrier(Stage::HOST, Access::HOST_READ);
        device.end_command_buffer(commands[0])?;

        let fence = device.create_fence(&vk::FenceCreateInfo::default(), None)?;
        let submission = [vk::SubmitInfo::default().command_buffers(&commands)];
        device.queue_submit(device.get_device_queue(family, 0), &submission, fence)?;
        // The watchdog bounds this wait. A driver's own timeout cannot be relied on when it is
        // stuck.
        device.wait_for_fences(&[fence], true, u64::MAX)?;
        Ok(std::slice::from_raw_parts(output, WORDS).to_vec())
    }
}

impl From<vk::Result> for Failure {
    fn from(error: vk::Result) -> Self {
        let health = match error {
            vk::Result::ERROR_INCOMPATIBLE_DRIVER => {
                return Self::new(Health::Absent, "no Vulkan driver");
            }
            vk::Result::ERROR_OUT_OF_DEVICE_MEMORY | vk::Result::ERROR_OUT_OF_HOST_MEMORY => {
                Health::OutOfMemory
            }
            vk::Result::ERROR_FEATURE_NOT_PRESENT | vk::Result::ERROR_NOT_PERMITTED_KHR => {
                Health::Refused
            }
            _ => Health::Broken,
        };
        Self::new(health, format!("Vulkan returned VK_{error:?}"))
    }
}
