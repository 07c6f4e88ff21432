//! The Vulkan probe: lists devices, and checks a compute shader's result against the CPU's.

mod loader;
mod shader;
mod submission;

use ash::{Instance, vk};

use self::submission::WORDS;
use crate::answer::{Device, Failure, Health};
use crate::pattern::{compare, pattern};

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
    let words = pattern(seed, WORDS);
    let found = submission::run_shader(&instance, physical, &words)?;
    compare(
        "the Vulkan shader's output",
        &found,
        &shader::expected(&words),
    )?;
    Ok(describe(&instance, physical))
}

fn connect() -> Result<(Instance, Vec<vk::PhysicalDevice>), Failure> {
    let instance = loader::create_instance()?;
    // SAFETY: the instance is never destroyed.
    unsafe {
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
    let mut identity = vk::PhysicalDeviceIDProperties::default();
    let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
    let mut memory = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
    // SAFETY: the handle came from this instance. A driver leaves alone any chained structure that
    // it does not know.
    let properties = unsafe {
        let mut properties = vk::PhysicalDeviceProperties2::default()
            .push_next(&mut driver)
            .push_next(&mut identity);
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
        uuid: Some(format!(
            "{:032x}",
            u128::from_be_bytes(identity.device_uuid)
        )),
        free_memory: free,
        software: properties.device_type == vk::PhysicalDeviceType::CPU,
        ..Device::default()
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
