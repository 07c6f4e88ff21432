//! Asks a device, or the library that drives it, what it is doing while tests run.

mod collectives;
mod management;
mod settling;

pub use collectives::Collectives;
pub(crate) use management::driver_version;
pub use management::{DeviceProcess, DeviceState, Management};
pub use settling::Settling;
