//! One object in a file, and what to say if it is in the wrong place.

use zeroize::Zeroizing;

use super::distrust::Purpose;
use super::kind::Kind;
use crate::base::diagnostic::{Diagnostic, Origin};

/// One PEM block or DER object.
pub(super) struct Item {
    pub(super) kind: Kind,
    pub(super) der: Zeroizing<Vec<u8>>,
    /// With the line of its BEGIN marker, if it is PEM.
    pub(super) origin: Origin,
    /// What its trust settings say that it must not vouch for.
    pub(super) distrusted: Vec<Purpose>,
    /// Whether it came out of a bundle or an archive.
    pub(super) is_from_store: bool,
    /// The cipher and the IV, if it is a key in OpenSSL's older form of PEM.
    #[cfg_attr(any(not(feature = "pkcs"), feature = "fips"), allow(dead_code))]
    pub(super) dek_info: Option<String>,
}

impl Item {
    pub(super) fn new(kind: Kind, der: Zeroizing<Vec<u8>>, origin: &Origin) -> Self {
        Self {
            kind,
            der,
            origin: origin.clone(),
            distrusted: Vec::new(),
            is_from_store: false,
            dek_info: None,
        }
    }

    pub(super) fn into_der(mut self) -> Vec<u8> {
        std::mem::take(&mut self.der)
    }

    /// One of the objects that it holds.
    #[cfg(feature = "pkcs")]
    pub(super) fn holding(&self, kind: Kind, der: Vec<u8>) -> Self {
        Self { is_from_store: true, ..Self::new(kind, der.into(), &self.origin) }
    }

    /// The error for finding this where `wanted` belongs.
    pub(super) fn misplaced(&self, wanted: Kind) -> Diagnostic {
        let file = shell_path(&self.origin);
        let form = if self.origin.line().is_some() { "" } else { " -inform DER" };
        let unlock = match cfg!(feature = "pkcs") {
            true => "give a server's pair its `password_file`; failing that, ",
            false => "",
        };
        let (code, remedy) = match self.kind {
            Kind::EncryptedKey if wanted == Kind::Key => {
                ("encrypted_key", format!("{unlock}decrypt it: openssl pkey{form} -in {file} -out plain.key"))
            }
            Kind::Pkcs12 => (
                "pkcs12",
                format!(
                    "{unlock}convert it (with -nokeys for CAs, and -legacy for RC2): openssl pkcs12 -in {file} -nodes -out out.pem"
                ),
            ),
            Kind::Pkcs7 => {
                ("pkcs7", format!("convert it: openssl pkcs7{form} -in {file} -print_certs -out out.pem"))
            }
            Kind::JavaKeyStore => (
                "java_key_store",
                format!(
                    "convert it: keytool -importkeystore -srckeystore {file} -destkeystore out.p12 \
                     -deststoretype PKCS12, then openssl pkcs12 -in out.p12 -nodes -out out.pem"
                ),
            ),
            Kind::OpenSshKey if wanted == Kind::Key => {
                ("unsupported_key", format!("convert a copy of {file}: ssh-keygen -p -N '' -m PKCS8 -f COPY"))
            }
            Kind::Request => ("wrong_content", "use the certificate that the CA issued for it".into()),
            Kind::Crl => ("wrong_content", "move it to a file of its own, listed under `crl_files`".into()),
            _ => ("wrong_content", "check that this is the right file, or move that part out of it".into()),
        };
        let message = format!("it holds {} where {} belongs", self.kind.name(), wanted.name());
        Diagnostic::error(code, message, remedy).at(&self.origin)
    }
}

/// The file's name as a shell would need it.
pub(super) fn shell_path(origin: &Origin) -> String {
    let Some(path) = origin.file().map(|path| path.display().to_string()) else { return "FILE".into() };
    match path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        true => path,
        false => format!("'{}'", path.replace('\'', r"'\''")),
    }
}
