//! What a password opens: PKCS#12 archives, PKCS#8 keys, and keys in OpenSSL's older form of PEM.

mod algorithms;
mod archive;
mod password;

use super::der::identify;
use super::item::{Item, shell_path};
use super::kind::Kind;
use super::{ber, pkcs};
use crate::base::diagnostic::Diagnostic;
use crate::tls::passwords::Secret;

use self::algorithms::Fault;
use self::archive::Archive;
use self::password::{MAX_ITERATIONS, Password};

/// Puts its content in the place of each encrypted key and archive. One that needs a password and has none stays.
pub(super) fn open(items: Vec<Item>, password: Option<&str>) -> Result<Vec<Item>, Diagnostic> {
    // The limit on work is for each, so there must not be thousands.
    if let Some(second) = items.iter().filter(|item| item.kind.is_encrypted()).nth(1) {
        let remedy = "keep only the key of this certificate; each pair needs files of its own";
        return Err(
            Diagnostic::error("several_keys", "it holds several encrypted keys", remedy).at(&second.origin)
        );
    }
    let mut plain = Vec::new();
    for item in items {
        let content = match (item.kind, password) {
            (Kind::EncryptedKey, Some(password)) => key(&item, password).map(|key| Some(vec![key])),
            (Kind::Pkcs12, Some(password)) => archive(&item, password).map(Some),
            // Many archives have the empty password.
            (Kind::Pkcs12, None) => Ok(archive(&item, "").ok()),
            _ => Ok(None),
        };
        plain.extend(content.map_err(|fault| explain(fault, &item))?.unwrap_or(vec![item]));
    }
    Ok(plain)
}

fn key(item: &Item, password: &str) -> Result<Item, Fault> {
    let mut password = Password::new(password);
    let key = match &item.dek_info {
        Some(header) => password.open_pem(header, &item.der),
        None => password.open_key(ber::first(&item.der).ok_or(Fault::Damaged)?),
    };
    as_key(key?, item)
}

fn archive(item: &Item, password: &str) -> Result<Vec<Item>, Fault> {
    let Archive { certificates, keys } = match Archive::open(&item.der, Password::new(password)) {
        Err(Fault::WrongPassword) if password.is_empty() => Archive::open(&item.der, Password::absent()),
        outcome => outcome,
    }?;
    let mut items = pkcs::leaf_first(certificates, item).ok_or(Fault::Damaged)?;
    for key in keys {
        items.push(as_key(key, item)?);
    }
    if items.is_empty() { Err(Fault::Empty) } else { Ok(items) }
}

/// A wrong password may give good padding by chance, and RC4 has none.
fn as_key(plain: Secret, container: &Item) -> Result<Item, Fault> {
    match identify(&plain) {
        Some((Kind::Key, length)) => Ok(container.holding(Kind::Key, plain[..length].to_vec())),
        _ => Err(Fault::WrongPassword),
    }
}

fn explain(fault: Fault, item: &Item) -> Diagnostic {
    let (what, file) = (item.kind.name(), shell_path(&item.origin));
    let diagnostic = match fault {
        Fault::WrongPassword => Diagnostic::error(
            "wrong_password",
            "the password does not open it",
            "check the password; of a `password_file`, the whole first line counts",
        ),
        Fault::TooCostly => Diagnostic::error(
            "too_many_iterations",
            format!("its password needs more work than the limit of {MAX_ITERATIONS} iterations allows"),
            "export it again with PBKDF2 and a lower count (`-iter`)",
        ),
        Fault::Unsupported(algorithm) => Diagnostic::error(
            "unsupported_encryption",
            format!("it holds {what} that is protected with {algorithm}, which is not supported"),
            match item.kind {
                Kind::Pkcs12 => format!("convert it: openssl pkcs12 -legacy -in {file} -nodes -out out.pem"),
                _ => format!(
                    "encrypt it with AES: openssl pkey -provider default -provider legacy -in {file} -aes256 -out new.key"
                ),
            },
        ),
        Fault::Damaged => Diagnostic::error(
            "truncated_file",
            format!("it holds {what} that is cut short or damaged"),
            "copy the file again, in binary mode",
        ),
        Fault::Empty => Diagnostic::error(
            "no_content",
            format!("it holds {what} with no certificate and no private key"),
            "check that this is the right file",
        ),
    };
    diagnostic.at(&item.origin)
}
