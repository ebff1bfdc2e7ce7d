#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod dates;
mod engine;
mod page;
mod ports;
mod socket;

use std::fmt;

use handclasp::Engine;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, prometheus_text};
use prometheus_client::registry::Registry;

use self::page::Page;
use self::socket::Socket;

/// The content type of [`Metrics::text`].
pub const CONTENT_TYPE: &str = prometheus_text::CONTENT_TYPE;

/// An engine's metrics, read from its live state at each scrape. Cheap to clone.
///
/// ```
/// # let engine = handclasp_tests::engine();
/// let page = handclasp_prometheus::Metrics::new(&engine).text();
/// assert!(page.contains("handclasp_tls_connections{port=\"https\"} 0\n"));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Metrics {
    engine: Engine,
    #[cfg(feature = "acme")]
    fetcher: Option<handclasp_acme::Stats>,
    #[cfg(feature = "kube")]
    controller: Option<handclasp_kube::Health>,
}

impl Metrics {
    /// Those of `engine`'s ports, connections and reloads.
    pub fn new(engine: &Engine) -> Self {
        Self {
            engine: engine.clone(),
            #[cfg(feature = "acme")]
            fetcher: None,
            #[cfg(feature = "kube")]
            controller: None,
        }
    }

    /// Adds those of a fetcher of certificates, CRLs and staples.
    #[cfg(feature = "acme")]
    pub fn fetcher(mut self, stats: handclasp_acme::Stats) -> Self {
        self.fetcher = Some(stats);
        self
    }

    /// Adds those of a Kubernetes controller.
    #[cfg(feature = "kube")]
    pub fn controller(mut self, health: handclasp_kube::Health) -> Self {
        self.controller = Some(health);
        self
    }

    /// Has `registry` read them at each scrape, with names that start with `handclasp_`.
    pub fn register(self, registry: &mut Registry) {
        registry.sub_registry_with_prefix("handclasp").register_collector(Box::new(Scraper(self)));
    }

    /// Their values now, in Prometheus's text format.
    pub fn text(&self) -> String {
        let (mut registry, mut text) = (Registry::default(), String::new());
        self.clone().register(&mut registry);
        prometheus_text::encode(&mut text, &registry).expect("a string takes whatever is written");
        text
    }
}

/// Private, so that no one can register it without the prefix that the alerts expect.
#[derive(Debug)]
struct Scraper(Metrics);

impl Collector for Scraper {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (Self(metrics), page) = (self, &mut Page(encoder));
        let sockets = Socket::all(&metrics.engine);
        ports::write(page, &sockets)?;
        dates::write(page, &sockets)?;
        engine::write(page, &metrics.engine)?;
        #[cfg(feature = "acme")]
        metrics.fetcher.iter().try_for_each(|stats| engine::fetches(page, &stats.counts()))?;
        #[cfg(feature = "kube")]
        metrics.controller.iter().try_for_each(|health| engine::cluster(page, health))?;
        Ok(())
    }
}
