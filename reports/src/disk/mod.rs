//! A report folder on disk: who may write there, and how nothing is lost.

pub(crate) mod dumps;
pub mod earlier;
pub(crate) mod finding;
pub mod folder;
pub(crate) mod ignored_folder;
pub mod journal;
pub(crate) mod logs;
pub(crate) mod moving;
pub mod opening;
pub mod other_shards;
pub mod ownership;
pub mod recorder;
pub mod reruns;
