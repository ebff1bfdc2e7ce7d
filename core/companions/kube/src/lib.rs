#![doc = include_str!("../README.md")]
#![warn(missing_docs, clippy::exhaustive_enums, clippy::exhaustive_structs)]

mod api;
mod client;
mod controller;
mod defaults;
mod kinds;
mod lease;
mod lenient;
mod merge;
mod message;
mod reconciler;
mod referenced;
mod settings;
mod statuses;
mod store;
mod watch;

pub use controller::{Controller, ControllerBuilder};
pub use settings::{DEFAULT_CONTROLLER_NAME, Health, Update};
