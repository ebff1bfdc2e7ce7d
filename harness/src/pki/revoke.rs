//! Adds a certificate to the CRL of an existing folder.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rcgen::{Issuer, KeyPair, PublicKeyData, RevokedCertParams, SerialNumber};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer};
use time::OffsetDateTime;

use super::authority::sign_crl;
use super::{CA_CERT, CA_KEY, CRL};

/// Revokes the certificate called `name`. Returns the new CRL's number, or `None` if it was listed already.
pub(super) fn revoke(dir: &Path, name: &str) -> Result<Option<u64>> {
    let (ca_path, key_path, crl_path) = (dir.join(CA_CERT), dir.join(CA_KEY), dir.join(CRL));
    let unreadable = |path: &Path| {
        format!("cannot read {}; --revoke needs a folder made by `handclasp pki DIR`", path.display())
    };
    // Two revocations at once would each drop the other's entry.
    let lock = File::open(&key_path).with_context(|| unreadable(&key_path))?;
    lock.lock().with_context(|| format!("cannot lock {}", key_path.display()))?;

    let key = std::io::read_to_string(&lock).with_context(|| unreadable(&key_path))?;
    let key = KeyPair::from_pem(&key).with_context(|| unreadable(&key_path))?;
    let ca_der = CertificateDer::from_pem_file(&ca_path).with_context(|| unreadable(&ca_path))?;
    let (_, ca) = x509_parser::parse_x509_certificate(&ca_der).with_context(|| unreadable(&ca_path))?;
    let crl =
        CertificateRevocationListDer::from_pem_file(&crl_path).with_context(|| unreadable(&crl_path))?;
    let (_, crl) = x509_parser::parse_x509_crl(&crl).with_context(|| unreadable(&crl_path))?;
    let foreign = |path: &Path| format!("{} does not belong to {}", path.display(), ca_path.display());
    ensure!(ca.public_key().raw == key.subject_public_key_info(), foreign(&key_path));
    ensure!(crl.issuer() == ca.subject(), foreign(&crl_path));

    let candidates = [format!("{name}.crt"), format!("clients/{name}.pem"), name.to_owned()];
    let path =
        candidates.iter().map(|file| dir.join(file)).find(|path| path.is_file()).with_context(|| {
            format!("{} holds neither {} nor {}", dir.display(), candidates[0], candidates[1])
        })?;
    let no_certificate = || format!("{} holds no certificate", path.display());
    let cert = CertificateDer::from_pem_file(&path).with_context(no_certificate)?;
    ensure!(cert != ca_der, "a CA cannot revoke itself; remove it from `ca_files` instead");
    let (_, cert) = x509_parser::parse_x509_certificate(&cert).with_context(no_certificate)?;
    ensure!(cert.issuer() == ca.subject(), foreign(&path));
    if crl.iter_revoked_certificates().any(|entry| entry.raw_serial() == cert.raw_serial()) {
        return Ok(None);
    }

    let entries = crl
        .iter_revoked_certificates()
        .map(|entry| (entry.raw_serial(), entry.revocation_date.to_datetime()))
        .chain([(cert.raw_serial(), OffsetDateTime::now_utc())])
        .map(|(serial, revocation_time)| RevokedCertParams {
            serial_number: SerialNumber::from_slice(serial),
            revocation_time,
            reason_code: None,
            invalidity_date: None,
        })
        .collect();
    let number = crl.crl_number().and_then(|number| u64::try_from(number).ok()?.checked_add(1));
    let number = number.with_context(|| format!("{} has no CRL number to raise", crl_path.display()))?;
    let expiry = ca.validity().not_after.to_datetime();
    ensure!(expiry > OffsetDateTime::now_utc(), "{} has expired; make a new folder", ca_path.display());
    let pem = sign_crl(&Issuer::from_ca_cert_der(&ca_der, key)?, number, entries, expiry)?;
    replace(dir, &crl_path, &pem).with_context(|| format!("cannot write {}", crl_path.display()))?;
    Ok(Some(number))
}

/// Swaps the file in whole, since a running server may be watching it.
fn replace(dir: &Path, path: &Path, content: &str) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(content.as_bytes())?;
    file.as_file().set_permissions(fs::metadata(path)?.permissions())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
