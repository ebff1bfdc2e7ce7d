//! Gateway API objects as a configuration, with the status that the API defines for each.
//!
//! Nothing here talks to an API server. A controller, such as the `handclasp-kube` crate, serialises the objects that
//! it holds, translates them, gives the configuration to the engine and writes the statuses back. It starts the engine with
//! [`Engine::new_despite_errors`](crate::Engine::new_despite_errors), since the missing objects may yet arrive.
//!
//! ```
//! use handclasp::gateway::{Manifests, Options};
//!
//! let mut manifests = Manifests::new();
//! manifests.add(
//!     "{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: edge},
//!       spec: {listeners: [{name: db, protocol: TLS, port: 443, tls: {mode: Passthrough}}]}}",
//!     "informer cache",
//! )?;
//! let translation = manifests.translate(&Options::new().map_port(443, 8443))?;
//! let config = translation.config.build()?;
//! assert!(translation.statuses[0].to_json().contains("Programmed"));
//! # Ok::<(), handclasp::Diagnostics>(())
//! ```

// Beside `sources::tree`, which stands for a YAML library, this folder uses only the public API, as a companion would.

mod addresses;
mod backend;
mod believers;
mod budget;
mod claims;
mod class;
mod cluster;
mod endpoints;
mod forwarding;
mod frontend;
mod history;
mod listener;
mod manifests;
mod options;
mod overlap;
mod parent_ref;
mod parents;
mod ports;
mod reference;
mod revocation;
mod route;
mod route_override;
mod selector;
mod shares;
mod sockets;
mod status;
mod translation;

pub use self::history::History;
pub use self::manifests::Manifests;
pub use self::options::{DEFAULT_CONTROLLER_NAME, Options};
pub use self::status::ObjectStatus;
pub use self::translation::Translation;
