//! The admin port: probes, metrics and the live policy.

mod metrics;
mod view;

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use handclasp::Diagnostics;
use handclasp_prometheus::{CONTENT_TYPE, Metrics};
use hyper::StatusCode;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};

pub(crate) use self::view::View;
use crate::plain_http::{Endpoint, Response};
use crate::report;

/// Who may read `/status`, which names tenants, clients and files. Probes and scrapers need none of that.
#[derive(Clone, Copy)]
pub(crate) enum Readers {
    Loopback,
    Anyone,
}

impl Readers {
    fn include(self, peer: IpAddr) -> bool {
        matches!(self, Self::Anyone) || peer.to_canonical().is_loopback()
    }
}

/// Serves on a thread of its own until the process ends, and gives the address that it bound.
pub(crate) fn start(
    endpoint: Endpoint,
    view: View,
    metrics: Metrics,
    status_readers: Readers,
) -> Result<SocketAddr> {
    let (bound, view) = (endpoint.address()?, Arc::new(view));
    let mut registry = Registry::default();
    metrics.register(&mut registry);
    registry.sub_registry_with_prefix("handclasp").register_collector(Box::new(view.clone()));
    thread::Builder::new().name("handclasp-admin".into()).spawn(move || {
        endpoint.serve(std::future::pending::<()>(), move |request, peer| {
            view.answer(request.uri().path(), status_readers.include(peer), &registry)
        })
    })?;
    Ok(bound)
}

impl View {
    fn answer(&self, path: &str, may_read_status: bool, registry: &Registry) -> Response {
        match path {
            "/healthz" => Response::text(StatusCode::OK, "ok"),
            "/readyz" if self.is_ready() => Response::text(StatusCode::OK, "ready"),
            "/readyz" if self.server.is_ready() => Response::text(
                StatusCode::SERVICE_UNAVAILABLE,
                "the cluster's objects have not been applied, or a port is not bound",
            ),
            "/readyz" => Response::text(StatusCode::SERVICE_UNAVAILABLE, "shutting down"),
            "/status" if !may_read_status => Response::text(
                StatusCode::FORBIDDEN,
                "/status answers on loopback only, unless --public-status is given",
            ),
            "/status" => Response::ok("application/json", format!("{:#}\n", self.status())),
            "/metrics" => {
                let mut body = String::new();
                match prometheus_text::encode(&mut body, registry) {
                    Ok(()) => Response::ok(CONTENT_TYPE, body),
                    Err(_) => Response::text(StatusCode::INTERNAL_SERVER_ERROR, "cannot encode the metrics"),
                }
            }
            _ => Response::text(StatusCode::NOT_FOUND, "try /metrics, /healthz, /readyz or /status"),
        }
    }

    fn status(&self) -> Value {
        let (history, bound) = (self.engine.loads(), self.server.bindings());
        let mut findings = Vec::from_iter(&history.diagnostics);
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity()));
        let listed = Diagnostics::from_iter(findings.iter().copied().take(LISTED_DIAGNOSTICS).cloned());
        let (ports, room) = (self.engine.ports(), report::Room::for_status());
        let port = |port| {
            let mut report = report::port(port, &room);
            let own = bound.iter().filter(|binding| binding.port().name() == port.name());
            report["bound"] = own.map(|binding| binding.address().to_string()).collect();
            report
        };
        json!({
            "version": env!("CARGO_PKG_VERSION"),
            "ready": self.is_ready(),
            "ok": !history.diagnostics.has_errors(),
            "config_rejected": history.config_rejected,
            "loaded_at": humantime::format_rfc3339_seconds(history.last).to_string(),
            "diagnostic_count": findings.len(),
            "diagnostics": report::diagnostics(&listed),
            "ports": Value::from_iter(room.ports(&ports).iter().map(port)),
            "truncated": room.is_exceeded(),
        })
    }
}

const LISTED_DIAGNOSTICS: usize = 1000;

pub(crate) fn bind(address: SocketAddr, inherited: &mut Vec<TcpListener>) -> Result<Endpoint> {
    Endpoint::bind(address, inherited).with_context(|| format!("cannot listen on --admin {address}"))
}

#[cfg(test)]
mod tests {
    use super::Readers;

    #[test]
    fn the_status_is_for_loopback_unless_it_is_made_public() {
        let peers = ["127.0.0.1", "::1", "::ffff:127.0.0.1", "10.0.0.7", "::ffff:10.0.0.7", "fd00::7"];
        let of = |readers: Readers| peers.map(|peer| readers.include(peer.parse().unwrap()));
        assert_eq!(of(Readers::Loopback), [true, true, true, false, false, false]);
        assert_eq!(of(Readers::Anyone), [true; 6]);
    }
}
