//! The port on which a CA validates names by HTTP-01. It is open while the configuration has that challenge.

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use handclasp::Engine;
use handclasp::config::AcmeChallenge;
use handclasp::supply::Supplier;
use handclasp_acme::Fetcher;
use hyper::StatusCode;
use hyper::header::HOST;
use tokio::sync::oneshot;

use crate::plain_http::{Endpoint, Response};

pub(super) struct ChallengePort {
    supplier: Supplier,
    fetcher: Weak<Fetcher>,
    open: Option<(SocketAddr, oneshot::Sender<()>, JoinHandle<()>)>,
}

/// Binds it, or takes it from those `inherited`.
pub(super) fn bind(
    engine: &Engine,
    inherited: &mut Vec<TcpListener>,
) -> Result<Option<(SocketAddr, Endpoint)>> {
    wanted(&Supplier::new(engine)).map(|address| Ok((address, listen(address, inherited)?))).transpose()
}

impl ChallengePort {
    pub(super) fn start(
        engine: &Engine,
        fetcher: &Arc<Fetcher>,
        bound: Option<(SocketAddr, Endpoint)>,
    ) -> Result<Self> {
        let mut this = Self { supplier: Supplier::new(engine), fetcher: Arc::downgrade(fetcher), open: None };
        bound.map(|(address, endpoint)| this.serve(address, endpoint)).transpose()?;
        Ok(this)
    }

    /// Opens, moves or closes it after a reload.
    pub(super) fn follow(&mut self) -> Result<()> {
        let wanted = wanted(&self.supplier);
        // First, since the next address may overlap this one.
        if let Some((_, stop, thread)) = self.open.take_if(|(address, ..)| Some(*address) != wanted) {
            drop(stop);
            let _ = thread.join();
        }
        let Some(address) = wanted.filter(|_| self.open.is_none()) else { return Ok(()) };
        self.serve(address, listen(address, &mut Vec::new())?)
    }

    fn serve(&mut self, address: SocketAddr, endpoint: Endpoint) -> Result<()> {
        let (fetcher, (stop, stopped)) = (self.fetcher.clone(), oneshot::channel());
        let thread = thread::Builder::new().name("handclasp-http".into()).spawn(move || {
            endpoint.serve(stopped, move |request, _| {
                let host = request.headers().get(HOST).and_then(|host| host.to_str().ok());
                match fetcher.upgrade().and_then(|fetcher| fetcher.http_answer(host?, request.uri().path())) {
                    Some(proof) => Response::ok("application/octet-stream", proof),
                    None => Response::text(
                        StatusCode::NOT_FOUND,
                        "only pending ACME challenges are answered here",
                    ),
                }
            });
        })?;
        self.open = Some((address, stop, thread));
        Ok(())
    }
}

fn wanted(supplier: &Supplier) -> Option<SocketAddr> {
    supplier
        .needs()
        .acme()
        .filter(|acme| acme.challenge == AcmeChallenge::Http01)
        .map(|acme| acme.http_listen)
}

fn listen(address: SocketAddr, inherited: &mut Vec<TcpListener>) -> Result<Endpoint> {
    Endpoint::bind(address, inherited).with_context(|| {
        format!("cannot listen on {address} for HTTP-01; free it, or set `http_listen` to where port 80 is forwarded")
    })
}
