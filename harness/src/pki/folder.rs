//! A folder that `pki` made earlier, opened to change it.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rcgen::{KeyPair, PublicKeyData};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use time::OffsetDateTime;
use x509_parser::prelude::{X509Certificate, X509Name, parse_x509_certificate};

use super::authority::Authority;
use super::layout::{CA_CERT, CA_KEY, PUBLIC, RENEWED};
use crate::replace::{Replacement, beside};

pub(super) struct Folder {
    pub(super) authority: Authority,
    dir: PathBuf,
    /// Two changes at once would each undo the other.
    _lock: File,
}

impl Folder {
    pub(super) fn open(dir: &Path) -> Result<Self> {
        let (ca_path, key_path) = (dir.join(CA_CERT), dir.join(CA_KEY));
        let lock = File::open(&key_path).with_context(|| unreadable(&key_path))?;
        lock.lock().with_context(|| format!("cannot lock {}", key_path.display()))?;
        let key = io::read_to_string(&lock).with_context(|| unreadable(&key_path))?;
        let key = KeyPair::from_pem(&key).with_context(|| unreadable(&key_path))?;
        let pem = fs::read_to_string(&ca_path).with_context(|| unreadable(&ca_path))?;
        let der = CertificateDer::from_pem_slice(pem.as_bytes()).with_context(|| unreadable(&ca_path))?;
        let (_, ca) = parse_x509_certificate(&der).with_context(|| unreadable(&ca_path))?;
        ensure!(ca.public_key().raw == key.subject_public_key_info(), foreign(&key_path, dir));
        let until = ca.validity().not_after.to_datetime();
        ensure!(until > OffsetDateTime::now_utc(), "{} has expired; make a new folder", ca_path.display());
        Ok(Self { authority: Authority::resume(pem, der, key, until)?, dir: dir.into(), _lock: lock })
    }

    /// Gives `read` the file and content of the certificate called `name`, which the folder's CA must have issued.
    pub(super) fn with_leaf<T>(
        &self,
        name: &str,
        read: impl FnOnce(&Path, &X509Certificate<'_>) -> Result<T>,
    ) -> Result<T> {
        let candidates = [format!("{name}.crt"), format!("clients/{name}.pem"), name.to_owned()];
        let path = candidates.iter().map(|file| self.dir.join(file)).find(|path| path.is_file());
        let path = path.with_context(|| {
            format!("{} holds neither {} nor {}", self.dir.display(), candidates[0], candidates[1])
        })?;
        let no_certificate = || format!("{} holds no certificate", path.display());
        let content = fs::read(&path).with_context(|| unreadable(&path))?;
        let der = CertificateDer::from_pem_slice(&content).unwrap_or_else(|_| content.into());
        ensure!(
            der != self.authority.identity().cert,
            "{} is the CA itself; to be rid of it, make a new folder and change `ca_files`",
            path.display()
        );
        let (_, leaf) = parse_x509_certificate(&der).with_context(no_certificate)?;
        self.check_issuer(leaf.issuer(), &path)?;
        read(&path, &leaf)
    }

    /// Keeps a copy of a certificate that is about to be renewed, or it could never be revoked.
    pub(super) fn remember(&self, leaf: &X509Certificate<'_>) -> Result<()> {
        let folder = self.dir.join(RENEWED);
        let path = folder.join(leaf.raw_serial_as_string().replace(':', "") + ".der");
        let keep = || -> io::Result<()> {
            fs::create_dir_all(&folder)?;
            let staged = beside(&path, |mut file| file.write_all(leaf.as_raw()))?;
            staged.as_file().set_permissions(Permissions::from_mode(PUBLIC))?;
            Ok(staged.persist(&path).map(drop)?)
        };
        keep().with_context(|| format!("cannot write {}", path.display()))
    }

    /// The serial numbers of `leaf` and of the certificates that it has succeeded.
    pub(super) fn serials(&self, leaf: &X509Certificate<'_>) -> Result<Vec<Vec<u8>>> {
        let (folder, mut serials) = (self.dir.join(RENEWED), vec![leaf.raw_serial().to_vec()]);
        let entries =
            folder.exists().then(|| folder.read_dir()).transpose().with_context(|| unreadable(&folder))?;
        for entry in entries.into_iter().flatten() {
            let path = entry?.path();
            if path.extension().is_none_or(|extension| extension != "der") {
                continue;
            }
            let der = fs::read(&path).with_context(|| unreadable(&path))?;
            let (_, earlier) = parse_x509_certificate(&der).with_context(|| unreadable(&path))?;
            serials.extend((earlier.subject() == leaf.subject()).then(|| earlier.raw_serial().to_vec()));
        }
        serials.sort();
        serials.dedup();
        Ok(serials)
    }

    pub(super) fn check_issuer(&self, issuer: &X509Name<'_>, path: &Path) -> Result<()> {
        let (_, ca) = parse_x509_certificate(&self.authority.identity().cert)?;
        ensure!(issuer == ca.subject(), foreign(path, &self.dir));
        Ok(())
    }
}

/// Replaces none until all are written.
pub(super) fn replace(files: &[(&Path, &str)]) -> Result<()> {
    let failed = |path: &Path| format!("cannot replace {}", path.display());
    let staged = files.iter().map(|(path, content)| {
        Replacement::stage(path, 0o777, |mut file| file.write_all(content.as_bytes()))
            .with_context(|| failed(path))
    });
    for (staged, (path, _)) in staged.collect::<Result<Vec<_>>>()?.into_iter().zip(files) {
        staged.commit().with_context(|| failed(path))?;
    }
    Ok(())
}

pub(super) fn unreadable(path: &Path) -> String {
    format!("cannot read {}; this needs a folder made by `handclasp pki DIR`", path.display())
}

fn foreign(path: &Path, dir: &Path) -> String {
    format!("{} does not belong to {}", path.display(), dir.join(CA_CERT).display())
}
