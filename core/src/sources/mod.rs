//! Where a configuration comes from: files, Kubernetes objects, and the watcher that follows them.

#[cfg(any(feature = "watch", feature = "yaml"))]
mod documents;
#[cfg(feature = "gateway")]
pub mod gateway;
#[cfg(feature = "gateway")]
mod openshift;
#[cfg(feature = "yaml")]
mod tree;
#[cfg(feature = "watch")]
pub mod watch;
#[cfg(feature = "yaml")]
mod yaml;
