//! Finds Vulkan's loader, and asks it for every driver.

use std::path::PathBuf;

use ash::{Entry, Instance, khr, vk};

use crate::answer::{Failure, Health};

pub(super) fn create_instance() -> Result<Instance, Failure> {
    // It is leaked, so never unloaded.
    let entry = Box::leak(Box::new(load()?));
    let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_1);
    let mut request = vk::InstanceCreateInfo::default().application_info(&application);
    // Without this the loader hides a driver that has only most of Vulkan, such as MoltenVK.
    let portability = [khr::portability_enumeration::NAME.as_ptr()];
    // SAFETY: it takes no handle.
    let offered = unsafe { entry.enumerate_instance_extension_properties(None) };
    if has_extension(
        &offered.unwrap_or_default(),
        khr::portability_enumeration::NAME,
    ) {
        request = request
            .enabled_extension_names(&portability)
            .flags(vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR);
    }
    // SAFETY: the description outlives the call, and the instance is never destroyed.
    Ok(unsafe { entry.create_instance(&request, None) }?)
}

pub(super) fn has_extension(offered: &[vk::ExtensionProperties], name: &std::ffi::CStr) -> bool {
    offered
        .iter()
        .any(|extension| extension.extension_name_as_c_str() == Ok(name))
}

fn load() -> Result<Entry, Failure> {
    // SAFETY: loading the loader runs its initialisers, as in any Vulkan program.
    let mut loaded = unsafe { Entry::load() };
    for path in other_places() {
        // SAFETY: as above.
        loaded = loaded.or_else(|_| unsafe { Entry::load_from(path) });
    }
    loaded.map_err(|error| Failure::new(Health::Absent, format!("no Vulkan loader: {error}")))
}

/// macOS has no loader of its own, and does not search where one is installed.
fn other_places() -> Vec<PathBuf> {
    if !cfg!(target_os = "macos") {
        return Vec::new();
    }
    let mut prefixes = Vec::from_iter(std::env::var_os("VULKAN_SDK").map(PathBuf::from));
    prefixes.extend(["/opt/homebrew".into(), "/usr/local".into()]);
    prefixes
        .iter()
        .map(|prefix| prefix.join("lib/libvulkan.1.dylib"))
        .collect()
}
