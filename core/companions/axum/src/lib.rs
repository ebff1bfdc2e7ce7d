#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod body;
mod extract;
mod listener;
mod serve;
mod settings;
mod vouch;

pub use extract::{Client, Tls};
pub use listener::Listener;
pub use serve::{serve, serve_with};
pub use settings::Settings;
pub use vouch::{Vouch, VouchLayer};
