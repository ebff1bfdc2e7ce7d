//! The certificate that is served when none was named.

use std::io::Write;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use handclasp::config::{CertificateConfig, Source};
use tempfile::NamedTempFile;

use crate::pki::{Authority, Identity, KeyType, shell_word};

/// Only the CA's certificate touches the disk, and only until this is dropped.
pub(super) struct Throwaway {
    server: Identity,
    ca_file: NamedTempFile,
}

impl Throwaway {
    pub(super) fn new() -> Result<Self> {
        let ca = Authority::new()?;
        let ca_file = tempfile::Builder::new().prefix("handclasp-ca-").suffix(".crt").tempfile();
        let ca_file = ca_file
            .and_then(|mut file| file.write_all(ca.identity().cert_pem.as_bytes()).map(|()| file))
            .context("cannot write a throwaway CA; set TMPDIR to a writable folder, or give --cert-file")?;
        Ok(Self { server: ca.server(&[], KeyType::P256)?, ca_file })
    }

    pub(super) fn certificate(&self) -> CertificateConfig {
        CertificateConfig::pair(
            Source::bytes("the throwaway certificate", &*self.server.cert_pem),
            Source::bytes("the throwaway key", &*self.server.key_pem),
        )
    }

    pub(super) fn advice(&self, address: SocketAddr, needs_client_certificate: bool) -> String {
        let (ca, port) = (shell_word(&self.ca_file.path().to_string_lossy()), address.port());
        let route = match address.ip().is_unspecified() || address.ip() == std::net::Ipv4Addr::LOCALHOST {
            true => String::new(),
            false => format!(" --connect-to {}", shell_word(&format!("::{address}"))),
        };
        let identity = if needs_client_certificate { " --cert CLIENT.crt --key CLIENT.key" } else { "" };
        format!(
            "\nNo certificate was named, so this one is from a throwaway CA. Try it:\n  \
             curl --cacert {ca}{route}{identity} https://localhost:{port}/\n"
        )
    }
}
