//! The variables that say which devices a process may use.

use shardwatch_gpu_probes::{Api, Failure, Health};

use crate::lane::config::{Lane, Probe};

const ALL_MASKS: [&str; 4] = [
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
];

/// The variables by which `api` hides devices. It reads the first that is set.
pub(super) fn masking_variables(api: Api) -> &'static [&'static str] {
    match api {
        Api::Cuda => &["CUDA_VISIBLE_DEVICES"],
        Api::Hip => &["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"],
        Api::D3d12 | Api::Metal | Api::Vulkan => &[],
    }
}

/// What tells a worker or a probe which devices are its own.
pub(super) fn device_env(lane: &Lane, ids: &[String]) -> Vec<(String, String)> {
    let masks = match lane.devices.as_ref().map(|devices| &devices.probe) {
        _ if ids.is_empty() => return Vec::new(),
        Some(Probe::Api(api)) => masking_variables(*api),
        _ => &[],
    };
    let names = ["SHARDWATCH_DEVICE"].iter().chain(masks);
    names
        .map(|name| (name.to_string(), ids.join(",")))
        .collect()
}

/// An id with all that decides which device it means.
pub(super) fn in_context(lane: &Lane, id: &str) -> String {
    let spec = lane.suite.spec(&lane.suite.command);
    let (api, replaced) = match lane.devices.as_ref().map(|devices| &devices.probe) {
        Some(Probe::Api(api)) => (Some(api), masking_variables(*api)),
        _ => (None, &[][..]),
    };
    let in_force = ALL_MASKS.iter().filter(|name| !replaced.contains(name));
    let masks: Vec<_> = in_force.map(|name| spec.lookup(name)).collect();
    format!("{api:?} {masks:?} {id}")
}

/// Whether the lane inherits a mask in which a number that names no device could come before one
/// that does. The driver reads no further than such a number.
pub(super) fn may_end_early(lane: &Lane, api: Api) -> bool {
    let ids = within_inherited(lane, api, usize::MAX, &[]).and_then(Result::ok);
    let numbers = ids.iter().flatten().map(|id| id.parse::<usize>().ok());
    !numbers.is_sorted()
}

/// If the lane inherits a mask: those of `wanted` that it shows or, if none is wanted, all that it
/// does. The driver takes at most `most` of its entries.
pub(super) fn within_inherited(
    lane: &Lane,
    api: Api,
    most: usize,
    wanted: &[String],
) -> Option<Result<Vec<String>, Failure>> {
    let spec = lane.suite.spec(&lane.suite.command);
    let (name, visible) = masking_variables(api)
        .iter()
        .find_map(|name| Some((name, spec.lookup(name)?)))?;
    // CUDA stops reading the list at the first entry that names no device.
    let entries = visible.split(',').map(str::trim).take(most);
    let mut ids: Vec<_> = entries
        .take_while(|id| !id.is_empty() && !id.starts_with('-'))
        .map(str::to_owned)
        .collect();
    if !wanted.is_empty() {
        // Where the mask has only UUIDs, a number can only mean a position in it.
        let has_numbers = ids.iter().any(|id| id.parse::<usize>().is_ok());
        let visible_one = |id: &String| match id.parse::<usize>() {
            Ok(position) if !has_numbers => ids.get(position).cloned(),
            _ => ids.contains(id).then(|| id.clone()),
        };
        ids = wanted.iter().filter_map(visible_one).collect();
    }
    if ids.is_empty() {
        let reason = format!("{name}=\"{visible}\" leaves this lane no {api} device");
        return Some(Err(Failure::new(Health::Absent, reason)));
    }
    Some(Ok(ids))
}
