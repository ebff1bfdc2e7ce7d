//! Values that tie an application's own authentication, or its keys, to one connection.

use super::Session;
use crate::base::algorithm::Version;
use crate::base::diagnostic::Diagnostic;
use crate::pki::x509::Signed;

impl Session {
    /// `length` bytes that only the two ends of this connection can derive (RFC 8446 section 7.5).
    ///
    /// # Errors
    ///
    /// Unless its listener has [`export_keys`](crate::config::ListenerConfig::export_keys) and it is TLS 1.3, or if
    /// `label` has over 249 bytes or `length` is over 255 hashes.
    pub fn export_keying_material(
        &self,
        label: &[u8],
        context: &[u8],
        length: usize,
    ) -> Result<Vec<u8>, Diagnostic> {
        let exported = self
            .0
            .exporter
            .as_ref()
            .map(|exporter| exporter.export(self.cipher().code(), label, context, length));
        let (message, remedy) = match exported {
            Some(Some(material)) => return Ok(material),
            None => ("this session has kept no secret to export from", "set `export_keys` on its listener"),
            _ if self.version() == Version::Tls12 => ("TLS 1.2 sessions export nothing", "require TLS 1.3"),
            _ => (
                "the label or the length is too long",
                "use at most 249 bytes of label, and ask for 8160 at most",
            ),
        };
        Err(Diagnostic::error("cannot_export", message, remedy))
    }

    /// The channel binding `tls-exporter` (RFC 9266).
    ///
    /// # Errors
    ///
    /// As for [`Session::export_keying_material`].
    pub fn tls_exporter(&self) -> Result<Vec<u8>, Diagnostic> {
        self.export_keying_material(b"EXPORTER-Channel-Binding", &[], 32)
    }

    /// The channel binding `tls-server-end-point` (RFC 5929), which PostgreSQL uses.
    ///
    /// There is none for a resumed session, whose client may remember an older certificate, nor for a certificate that
    /// is signed with Ed25519 or ML-DSA, for which the RFC names no hash.
    pub fn tls_server_end_point(&self) -> Option<Vec<u8>> {
        let leaf = self.0.certificate.chain().first().filter(|_| !self.resumed())?;
        Some(Signed::parse(leaf)?.binding_hash()?.of(leaf))
    }
}
