//! The kit that the integration tests share: a throwaway PKI, a client, and an in-memory pair on a virtual clock.

pub mod client;
pub mod cluster;
pub mod companion;
pub mod crds;
pub mod grpc;
pub mod h2;
pub mod http_checks;
pub mod log;
pub mod manifest;
pub mod mtls;
pub mod pair;
pub mod pebble;
pub mod pki;
pub mod postgres;
pub mod serve;
pub mod tenant;
pub mod tenant_checks;
pub mod tools;
pub mod web;
pub mod wire;
pub mod x509;

// By path, since the fuzzers build the kit without the command, and an example is no library.
#[path = "../../harness/src/load/any_server.rs"]
mod any_server;
#[path = "../../core/examples/echo.rs"]
#[expect(dead_code, reason = "its `main`")]
mod echo;

use handclasp::config::{Config, PortConfig};
use handclasp::{Engine, Port};

/// A configuration of these ports and nothing else.
pub fn config(ports: impl IntoIterator<Item = PortConfig>) -> Config {
    ports.into_iter().fold(Config::builder(), |builder, port| builder.port(port)).build().unwrap()
}

/// The only port of a new engine.
pub fn port(port: PortConfig) -> Port {
    Engine::new(config([port])).unwrap().ports().remove(0)
}

/// An engine whose port `https` serves `localhost` on any free port, for the examples in the API documentation.
pub fn engine() -> Engine {
    let certificate = pki::Ca::new("ca").server(&["localhost"]).certificate();
    Engine::new(config([PortConfig::new(wire::loopback()).name("https").certificate(certificate)])).unwrap()
}

/// Each source file of the library, by its path under `core/src`, without its tests.
pub fn library_sources() -> Vec<(String, String)> {
    sources("core/src")
}

/// The same for any folder of the workspace.
pub fn sources(folder: &str) -> Vec<(String, String)> {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder);
    let (mut pending, mut sources) = (vec![root.clone()], Vec::new());
    while let Some(path) = pending.pop() {
        if path.file_stem().is_some_and(|stem| stem == "tests") {
            continue;
        }
        if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else {
            let text = std::fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
            sources.push((path.strip_prefix(&root).unwrap().to_string_lossy().replace('\\', "/"), code));
        }
    }
    sources
}

/// Compiles the manual's examples. Not in the library, whose package does not hold these pages.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../README.md")]
    struct Readme;

    #[doc = include_str!("../../docs/embedding.md")]
    #[doc = include_str!("../../docs/certificates.md")]
    struct Embedding;

    #[doc = include_str!("../../docs/start-embedding.md")]
    #[doc = include_str!("../../docs/how-to/tenants.md")]
    #[doc = include_str!("../../docs/how-to/refused-client.md")]
    struct Guides;
}
