//! Has a device run the probe's shader on its own memory.
//!
//! Nothing is destroyed, since the process is about to end.

use ash::vk::{AccessFlags as Access, MemoryPropertyFlags as Memory, PipelineStageFlags as Stage};
use ash::{Instance, khr, vk};

use super::loader::has_extension;
use super::shader;
use crate::answer::{Failure, Health};

pub(super) const WORDS: usize = 4096;
const BYTES: u64 = (WORDS * size_of::<u32>()) as u64;
const STORAGE: vk::DescriptorType = vk::DescriptorType::STORAGE_BUFFER;

/// Returns what the shader makes of `words`.
pub(super) fn run_shader(
    instance: &Instance,
    physical: vk::PhysicalDevice,
    words: &[u32],
) -> Result<Vec<u32>, Failure> {
    let session = Session::open(instance, physical)?;
    let (shared, memory) = session.allocate(Memory::HOST_VISIBLE | Memory::HOST_COHERENT)?;
    let (local, _) = session.allocate(Memory::DEVICE_LOCAL)?;
    let commands = session.record(shared, local)?;
    let device = &session.device;
    // SAFETY: the handles are this device's. The memory holds `WORDS`, and the host touches it only
    // before the submission and after its fence.
    unsafe {
        let mapped = device
            .map_memory(memory, 0, BYTES, vk::MemoryMapFlags::empty())?
            .cast::<u32>();
        mapped.copy_from_nonoverlapping(words[..WORDS].as_ptr(), WORDS);
        let fence = device.create_fence(&vk::FenceCreateInfo::default(), None)?;
        let submission =
            [vk::SubmitInfo::default().command_buffers(std::slice::from_ref(&commands))];
        device.queue_submit(
            device.get_device_queue(session.family, 0),
            &submission,
            fence,
        )?;
        // The watchdog bounds this wait. A driver's own timeout cannot be relied on when it is
        // stuck.
        device.wait_for_fences(&[fence], true, u64::MAX)?;
        Ok(std::slice::from_raw_parts(mapped, WORDS).to_vec())
    }
}

/// A device with one compute queue.
struct Session {
    device: ash::Device,
    family: u32,
    memory: vk::PhysicalDeviceMemoryProperties,
}

impl Session {
    fn open(instance: &Instance, physical: vk::PhysicalDevice) -> Result<Self, Failure> {
        // SAFETY: the handle comes from this instance.
        unsafe {
            let families = instance.get_physical_device_queue_family_properties(physical);
            let family = families
                .iter()
                .position(|family| family.queue_flags.contains(vk::QueueFlags::COMPUTE))
                .ok_or(Failure::new(
                    Health::Refused,
                    "the Vulkan device has no compute queue",
                ))? as u32;
            let queues = [vk::DeviceQueueCreateInfo::default()
                .queue_family_index(family)
                .queue_priorities(&[1.0])];
            let mut request = vk::DeviceCreateInfo::default().queue_create_infos(&queues);
            // Where a device offers this, it must be asked for.
            let subset = [khr::portability_subset::NAME.as_ptr()];
            let offered = instance.enumerate_device_extension_properties(physical)?;
            if has_extension(&offered, khr::portability_subset::NAME) {
                request = request.enabled_extension_names(&subset);
            }
            Ok(Self {
                device: instance.create_device(physical, &request, None)?,
                family,
                memory: instance.get_physical_device_memory_properties(physical),
            })
        }
    }

    /// A buffer of `BYTES`, and its memory.
    fn allocate(&self, wanted: Memory) -> Result<(vk::Buffer, vk::DeviceMemory), vk::Result> {
        use vk::BufferUsageFlags as Usage;
        let usage = Usage::TRANSFER_SRC | Usage::TRANSFER_DST | Usage::STORAGE_BUFFER;
        let request = vk::BufferCreateInfo::default().size(BYTES).usage(usage);
        // SAFETY: the handles are this device's, and the memory suits the buffer.
        unsafe {
            let buffer = self.device.create_buffer(&request, None)?;
            let needs = self.device.get_buffer_memory_requirements(buffer);
            let fits = |&index: &u32| {
                needs.memory_type_bits >> index & 1 == 1
                    && self.memory.memory_types[index as usize]
                        .property_flags
                        .contains(wanted)
            };
            let index = (0..self.memory.memory_type_count)
                .find(fits)
                .ok_or(vk::Result::ERROR_FEATURE_NOT_PRESENT)?;
            let request = vk::MemoryAllocateInfo::default()
                .allocation_size(needs.size)
                .memory_type_index(index);
            let memory = self.device.allocate_memory(&request, None)?;
            self.device.bind_buffer_memory(buffer, memory, 0)?;
            Ok((buffer, memory))
        }
    }

    /// Commands that copy `shared` to `local`, run the shader there, and copy it back.
    fn record(
        &self,
        shared: vk::Buffer,
        local: vk::Buffer,
    ) -> Result<vk::CommandBuffer, vk::Result> {
        let device = &self.device;
        let whole = [vk::BufferCopy::default().size(BYTES)];
        // SAFETY: the handles are this device's, and both buffers hold `BYTES`.
        unsafe {
            let request = vk::CommandPoolCreateInfo::default().queue_family_index(self.family);
            let pool = device.create_command_pool(&request, None)?;
            let request = vk::CommandBufferAllocateInfo::default()
                .command_pool(pool)
                .command_buffer_count(1);
            let commands = device.allocate_command_buffers(&request)?[0];
            let barrier = |earlier, written, later, accessed| {
                let wait = [vk::MemoryBarrier::default()
                    .src_access_mask(written)
                    .dst_access_mask(accessed)];
                device.cmd_pipeline_barrier(
                    commands,
                    earlier,
                    later,
                    vk::DependencyFlags::empty(),
                    &wait,
                    &[],
                    &[],
                );
            };
            device.begin_command_buffer(commands, &vk::CommandBufferBeginInfo::default())?;
            device.cmd_copy_buffer(commands, shared, local, &whole);
            barrier(
                Stage::TRANSFER,
                Access::TRANSFER_WRITE,
                Stage::COMPUTE_SHADER,
                Access::SHADER_READ | Access::SHADER_WRITE,
            );
            self.bind_shader(commands, local)?;
            device.cmd_dispatch(commands, WORDS as u32 / shader::GROUP_SIZE, 1, 1);
            barrier(
                Stage::COMPUTE_SHADER,
                Access::SHADER_WRITE,
                Stage::TRANSFER,
                Access::TRANSFER_READ,
            );
            device.cmd_copy_buffer(commands, local, shared, &whole);
            barrier(
                Stage::TRANSFER,
                Access::TRANSFER_WRITE,
                Stage::HOST,
                Access::HOST_READ,
            );
            device.end_command_buffer(commands)?;
            Ok(commands)
        }
    }

    fn bind_shader(
        &self,
        commands: vk::CommandBuffer,
        buffer: vk::Buffer,
    ) -> Result<(), vk::Result> {
        let device = &self.device;
        let code = shader::code();
        let bindings = [vk::DescriptorSetLayoutBinding::default()
            .descriptor_type(STORAGE)
            .descriptor_count(1)
            .stage_flags(vk::ShaderStageFlags::COMPUTE)];
        // SAFETY: the handles are this device's, the code is valid, and `commands` is recording.
        unsafe {
            let request = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            let set_layouts = [device.create_descriptor_set_layout(&request, None)?];
            let request = vk::PipelineLayoutCreateInfo::default().set_layouts(&set_layouts);
            let layout = device.create_pipeline_layout(&request, None)?;
            let module = device
                .create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&code), None)?;
            let stage = vk::PipelineShaderStageCreateInfo::default()
                .stage(vk::ShaderStageFlags::COMPUTE)
                .module(module)
                .name(c"main");
            let requests = [vk::ComputePipelineCreateInfo::default()
                .stage(stage)
                .layout(layout)];
            let pipelines = device
                .create_compute_pipelines(vk::PipelineCache::null(), &requests, None)
                .map_err(|(_, error)| error)?;

            let sizes = [vk::DescriptorPoolSize::default()
                .ty(STORAGE)
                .descriptor_count(1)];
            let request = vk::DescriptorPoolCreateInfo::default()
                .max_sets(1)
                .pool_sizes(&sizes);
            let pool = device.create_descriptor_pool(&request, None)?;
            let request = vk::DescriptorSetAllocateInfo::default()
                .descriptor_pool(pool)
                .set_layouts(&set_layouts);
            let sets = device.allocate_descriptor_sets(&request)?;
            let buffers = [vk::DescriptorBufferInfo::default()
                .buffer(buffer)
                .range(BYTES)];
            let writes = [vk::WriteDescriptorSet::default()
                .dst_set(sets[0])
                .descriptor_type(STORAGE)
                .buffer_info(&buffers)];
            device.update_descriptor_sets(&writes, &[]);

            let point = vk::PipelineBindPoint::COMPUTE;
            device.cmd_bind_pipeline(commands, point, pipelines[0]);
            device.cmd_bind_descriptor_sets(commands, point, layout, 0, &sets, &[]);
        }
        Ok(())
    }
}
