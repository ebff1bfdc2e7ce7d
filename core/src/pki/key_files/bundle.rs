//! A SPIFFE bundle, as certificates or in its JSON form (the X509-SVID standard, section 6).

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls_pki_types::CertificateDer;
use serde_json::Value;

use super::text::{ascii, text};
use crate::base::diagnostic::{Diagnostic, Origin};

/// The CAs in a bundle. One with no keys says that its trust domain has none.
pub(crate) fn spiffe_bundle(
    bytes: &[u8],
    origin: &Origin,
) -> Result<Vec<CertificateDer<'static>>, Diagnostic> {
    let json = match text(bytes, origin) {
        Ok(json) if json.trim_start().starts_with('{') => json,
        Err(fault) if ascii(bytes).trim_start().starts_with('{') => {
            return super::client_cas(bytes, origin).or(Err(fault));
        }
        _ => return super::client_cas(bytes, origin),
    };
    let invalid = |fault: &str| {
        let remedy = "export it again, as with `spire-server bundle show -format spiffe`";
        Diagnostic::error("invalid_bundle", format!("it is no SPIFFE bundle: {fault}"), remedy).at(origin)
    };
    let bundle: Value = serde_json::from_str(&json).map_err(|error| invalid(&error.to_string()))?;
    let keys = bundle["keys"].as_array().ok_or_else(|| invalid("it has no list of `keys`"))?;
    let certificates = keys.iter().filter(|key| key["use"] == "x509-svid").map(|key| &key["x5c"][0]);
    let decode = |certificate: &Value| {
        let der = certificate.as_str().and_then(|text| STANDARD.decode(text).ok());
        der.map(CertificateDer::from).ok_or_else(|| invalid("an `x5c` is not base64"))
    };
    certificates.filter(|certificate| !certificate.is_null()).map(decode).collect()
}
