//! How `serve_with` is to serve.

use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioTimer};

use crate::VouchLayer;

/// The settings of [`serve_with`](crate::serve_with). They start as those of [`serve`](crate::serve()).
///
/// ```
/// let settings = handclasp_axum::Settings::new()
///     .http1(|http| http.preserve_header_case(true).max_headers(200))
///     .http2(|http| http.max_concurrent_streams(1000));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Settings {
    pub(crate) vouch: VouchLayer,
    pub(crate) http1: http1::Builder,
    pub(crate) http2: http2::Builder<TokioExecutor>,
}

impl Settings {
    /// hyper's defaults, with a timer and with WebSockets over HTTP/2.
    pub fn new() -> Self {
        let (mut http1, mut http2) = (http1::Builder::new(), http2::Builder::new(TokioExecutor::new()));
        // The stream gives each head a deadline. hyper's would also close idle connections before `idle_timeout`.
        http1.timer(TokioTimer::new()).header_read_timeout(None);
        http2.timer(TokioTimer::new()).enable_connect_protocol();
        Self { vouch: VouchLayer::new(), http1, http2 }
    }

    /// For a forward proxy: see [`VouchLayer::for_any_host`].
    pub fn for_any_host(mut self) -> Self {
        self.vouch = VouchLayer::for_any_host();
        self
    }

    /// Changes hyper's settings for HTTP/1.1.
    pub fn http1(mut self, change: impl FnOnce(&mut http1::Builder) -> &mut http1::Builder) -> Self {
        change(&mut self.http1);
        self
    }

    /// Changes hyper's settings for HTTP/2.
    pub fn http2(
        mut self,
        change: impl FnOnce(&mut http2::Builder<TokioExecutor>) -> &mut http2::Builder<TokioExecutor>,
    ) -> Self {
        change(&mut self.http2);
        self
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::new()
    }
}
