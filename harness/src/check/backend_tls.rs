//! Sets up the TLS client of each backend, which `serve` does only when it first dials one.

use std::sync::Arc;
use std::task::{Poll, Wake};
use std::thread::{self, Thread};

use handclasp::{BackendTls, Diagnostic, Port};
use handclasp_upstream::poll_client_config;

/// At most one for each listener.
pub(super) fn faults(port: &Port) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    for listener in port.listeners() {
        if let Some(why) = listener.backends().iter().find_map(|backend| set_up(backend.tls()?).err()) {
            let message = format!("listener {} cannot reach a backend: {why}", listener.name());
            let fault = Diagnostic::error("backend_tls_unusable", message, "correct its `backend_tls`");
            found.push(fault.on_port(port.name()));
        }
    }
    found
}

fn set_up(tls: &BackendTls) -> std::io::Result<()> {
    loop {
        match poll_client_config(tls, || Arc::new(Unpark(thread::current())).into()) {
            Poll::Ready(config) => return config.map(drop),
            Poll::Pending => thread::park(),
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
