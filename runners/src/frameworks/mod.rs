//! A folder for each framework. `command` is the smallest to start a new one from.

pub(crate) mod cargo;
pub(crate) mod catch2;
pub(crate) mod command;
pub(crate) mod ctest;
pub(crate) mod custom;
pub(crate) mod doctest;
pub(crate) mod followed;
pub(crate) mod gtest;
pub(crate) mod pytest;
