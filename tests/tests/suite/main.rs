//! Tests of the public API and of the command, one topic a module, in one binary to keep linking short.

mod certificate_choice;
mod cluster_profile;
mod gateway;
mod groups;
mod handshake;
mod records;
