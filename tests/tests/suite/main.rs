//! Tests of the public API and of the command, one topic a module, in one binary to keep linking short.

mod builders;
mod certificate_choice;
mod client_lapse;
mod client_model;
mod client_modes;
mod client_openssl;
mod client_recheck;
mod client_resumption;
mod cluster_profile;
mod deferred_keys;
mod drivers;
mod early_data;
mod event_loop;
mod example_proxies;
mod example_runner;
mod examples;
#[cfg(unix)]
mod extensions;
#[cfg(unix)]
mod fetching;
mod gateway;
mod groups;
mod handshake;
mod host_check;
#[cfg(unix)]
mod hsm;
mod key_files;
#[cfg(target_os = "linux")]
mod kubernetes;
mod layers;
mod manual;
mod metrics;
#[cfg(unix)]
mod omissions;
mod operator_commands;
mod overload;
mod profiles;
mod quic;
mod real_clients;
mod records;
#[cfg(unix)]
mod reload;
#[cfg(unix)]
mod self_signed;
#[cfg(unix)]
mod serve;
#[cfg(unix)]
mod shared_socket;
#[cfg(target_os = "linux")]
mod sizes;
mod starttls;
mod stored_formats;
mod stream;
mod system_calls;
mod tenants;
mod test_pki;
mod upstream;
mod validation;
#[cfg(unix)]
mod withdrawal;
