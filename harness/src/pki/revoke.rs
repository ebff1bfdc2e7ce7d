//! Adds a certificate to the CRL of an existing folder.

use std::path::Path;

use anyhow::{Context, Result};
use rcgen::{RevokedCertParams, SerialNumber};
use rustls::pki_types::CertificateRevocationListDer;
use rustls::pki_types::pem::PemObject;
use time::OffsetDateTime;

use super::folder::{Folder, replace, unreadable};
use super::layout::CRL;

/// Revokes the certificate called `name` and those before it. Returns the new CRL's number, or `None` if it was listed already.
pub(super) fn revoke(dir: &Path, name: &str) -> Result<Option<u64>> {
    let (folder, path) = (Folder::open(dir)?, dir.join(CRL));
    let crl = CertificateRevocationListDer::from_pem_file(&path).with_context(|| unreadable(&path))?;
    let (_, crl) = x509_parser::parse_x509_crl(&crl).with_context(|| unreadable(&path))?;
    folder.check_issuer(crl.issuer(), &path)?;
    let mut serials = folder.with_leaf(name, |_, leaf| folder.serials(leaf))?;
    serials.retain(|serial| crl.iter_revoked_certificates().all(|entry| entry.raw_serial() != serial));
    if serials.is_empty() {
        return Ok(None);
    }

    let entries = crl
        .iter_revoked_certificates()
        .map(|entry| (entry.raw_serial(), entry.revocation_date.to_datetime()))
        .chain(serials.iter().map(|serial| (&serial[..], OffsetDateTime::now_utc())))
        .map(|(serial, revocation_time)| RevokedCertParams {
            serial_number: SerialNumber::from_slice(serial),
            revocation_time,
            reason_code: None,
            invalidity_date: None,
        })
        .collect();
    let number = crl.crl_number().and_then(|number| u64::try_from(number).ok()?.checked_add(1));
    let number = number.with_context(|| format!("{} has no CRL number to raise", path.display()))?;
    replace(&[(&path, &folder.authority.crl(number, entries)?)])?;
    Ok(Some(number))
}
