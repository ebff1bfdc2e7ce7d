//! A TLS accept engine for proxies.
