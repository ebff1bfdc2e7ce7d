//! `handclasp load`: a load tester for any TLS server.
//!
//! As a library: build a [`Client`], put it in a [`Plan`], and [`Plan::run`] returns a [`Report`].

mod any_server;
mod args;
mod client;
mod command;
mod crowd;
mod exchange;
mod failure;
mod http_reply;
mod names;
mod observer;
mod plan;
mod poller;
mod process;
mod render;
mod report;
mod run;
#[cfg(test)]
mod tests;
mod thresholds;
#[cfg(feature = "unstable-internals")]
mod waves;
mod worker;

pub use args::Args;
pub use client::{Client, Credential, Offer, Trust, Version};
pub use command::run;
pub use crowd::{Crowd, CrowdReport, Held};
pub use failure::{Failure, Stage};
pub use plan::{CrowdPlan, Pace, Plan, Progress, Request};
pub use process::Process;
pub use report::{Bucket, Counted, Latency, Negotiated, Report, ServerUsage};

pub use crate::descriptors::raise_descriptor_limit;
