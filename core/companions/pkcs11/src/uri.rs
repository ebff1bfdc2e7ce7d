//! RFC 7512. No error quotes the URI, which may hold a PIN, perhaps under a misspelt name.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use handclasp::Diagnostic;
use percent_encoding::percent_decode_str;
use zeroize::Zeroizing;

pub(crate) struct Uri {
    pub(crate) module: PathBuf,
    pub(crate) token: TokenName,
    pub(crate) key: Arc<KeyName>,
    pin: Pin,
}

/// What is `None` matches any token.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct TokenName {
    pub(crate) label: Option<String>,
    pub(crate) serial: Option<String>,
    pub(crate) model: Option<String>,
    pub(crate) manufacturer: Option<String>,
    pub(crate) slot: Option<u64>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct KeyName {
    pub(crate) label: Option<Vec<u8>>,
    pub(crate) id: Option<Vec<u8>>,
}

enum Pin {
    Value(Zeroizing<String>),
    File(PathBuf),
}

impl Uri {
    pub(crate) fn parse(uri: &str, folder: &Path) -> Result<Self, Diagnostic> {
        let (_, rest) =
            (uri.trim().split_once(':').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("pkcs11")))
                .ok_or_else(|| invalid("does not start with `pkcs11:`"))?;
        let mut all = Attributes::parse(rest)?;
        let slot = all
            .text("slot-id")?
            .map(|id| id.parse().map_err(|_| invalid("has a `slot-id` that is no number")));
        let token = TokenName {
            label: all.text("token")?,
            serial: all.text("serial")?,
            model: all.text("model")?,
            manufacturer: all.text("manufacturer")?,
            slot: slot.transpose()?,
        };
        let key = KeyName { label: all.bytes("object"), id: all.bytes("id") };
        if all.text("type")?.is_some_and(|kind| !kind.eq_ignore_ascii_case("private")) {
            return Err(invalid("has a `type` other than `private`"));
        }
        let module = folder.join(all.text("module-path")?.ok_or_else(|| invalid("has no `module-path`"))?);
        let pin = match (all.text("pin-value")?, all.text("pin-source")?) {
            (Some(pin), None) => Pin::Value(pin.into()),
            (None, Some(source)) => {
                let path = source.strip_prefix("file://").or(source.strip_prefix("file:")).unwrap_or(&source);
                Pin::File(folder.join(path))
            }
            (None, None) => return Err(no_pin("the key URI has no `pin-source`")),
            (Some(_), Some(_)) => return Err(invalid("has both `pin-source` and `pin-value`")),
        };
        match all.0.values().map(|(place, _)| place).min() {
            Some(place) => Err(invalid(&format!("has an unknown name for its attribute number {place}"))),
            None => Ok(Self { module, token, key: key.into(), pin }),
        }
    }

    /// A file is read at each login, so that a new PIN needs no restart.
    pub(crate) fn pin(&self) -> Result<Zeroizing<String>, Diagnostic> {
        let pin = match &self.pin {
            Pin::Value(pin) => pin.clone(),
            // Its path is not given: it may be a PIN that was meant for `pin-value`.
            Pin::File(path) => {
                handclasp::files::read_password(path).map(Zeroizing::new).map_err(|fault| {
                    no_pin(&format!(
                        "the file at the key URI's `pin-source` cannot be used ({})",
                        fault.code()
                    ))
                })?
            }
        };
        if pin.is_empty() { Err(no_pin("the PIN is empty")) } else { Ok(pin) }
    }
}

/// By name, each one's place and value.
struct Attributes<'a>(HashMap<String, (usize, &'a str)>);

impl<'a> Attributes<'a> {
    /// The names of the path and of the query differ, so each is taken from either.
    fn parse(text: &'a str) -> Result<Self, Diagnostic> {
        let (path, query) = text.split_once('?').unwrap_or((text, ""));
        let mut all = HashMap::new();
        let parts = path.split(';').chain(query.split('&')).map(str::trim).filter(|part| !part.is_empty());
        for (place, part) in (1..).zip(parts) {
            let (name, value) = part
                .split_once('=')
                .ok_or_else(|| invalid(&format!("has no `=` in its attribute number {place}")))?;
            if all.insert(name.to_ascii_lowercase(), (place, value)).is_some() {
                return Err(invalid(&format!("repeats a name in its attribute number {place}")));
            }
            // Otherwise the PIN could show in an error, as part of a path or a label.
            if value.to_ascii_lowercase().contains("pin-value=") {
                return Err(invalid("has the wrong separator before `pin-value`"));
            }
        }
        Ok(Self(all))
    }

    fn bytes(&mut self, name: &str) -> Option<Vec<u8>> {
        self.0.remove(name).map(|(_, value)| percent_decode_str(value).collect())
    }

    fn text(&mut self, name: &str) -> Result<Option<String>, Diagnostic> {
        let text = self.bytes(name).map(String::from_utf8).transpose();
        text.map_err(|_| invalid(&format!("has a `{name}` that is not UTF-8")))
    }
}

fn invalid(what: &str) -> Diagnostic {
    let remedy = "write it as pkcs11:token=LABEL;object=LABEL?module-path=FILE&pin-source=file:FILE";
    Diagnostic::error("invalid_key_uri", format!("the key URI {what}"), remedy)
}

fn no_pin(message: &str) -> Diagnostic {
    Diagnostic::error(
        "no_pin",
        message,
        "put the user PIN in a file, and name that with pin-source=file:FILE",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_read_as_tools_print_it_and_people_type_it() {
        let text = " PKCS11:Token=my%20token; id=%01%ff;type=private;?module-path=m.so&pin-value=a%26b\n";
        let uri = Uri::parse(text, Path::new("/etc")).unwrap();
        assert_eq!(uri.token, TokenName { label: Some("my token".into()), ..TokenName::default() });
        assert_eq!(*uri.key, KeyName { label: None, id: Some(vec![1, 255]) });
        assert_eq!((&*uri.module, uri.pin().unwrap().as_str()), (Path::new("/etc/m.so"), "a&b"));
    }

    #[test]
    fn no_mistake_shows_the_pin() {
        for (text, says) in [
            ("pin-value=s3cret", "does not start"),
            ("pkcs11:?pin-value=s3cret", "no `module-path`"),
            ("pkcs11:?module-path=m&pinvalue=s3cret", "no `pin-source`"),
            ("pkcs11:?module-path=m;pin-value=s3cret&pin-source=p", "wrong separator"),
            ("pkcs11:?module-path=m&pin-value=a&s3cret", "no `=` in its attribute number 3"),
            ("pkcs11:?module-path=m&pin-value=a&s3cret=", "unknown name for its attribute number 3"),
            ("pkcs11:?module-path=m&pin-value=a&pin-value=s3cret", "repeats"),
            ("pkcs11:?module-path=m&pin-source=s3cret", "cannot be used"),
            ("pkcs11:type=cert?module-path=m&pin-value=s3cret", "`type`"),
        ] {
            let fault = Uri::parse(text, Path::new("")).and_then(|uri| uri.pin()).unwrap_err().to_string();
            assert!(fault.contains(says) && !fault.contains("s3cret"), "{text}: {fault}");
        }
    }
}
