//! RFC 7512. No error quotes the URI, which may hold a PIN, perhaps under a misspelt name.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cryptoki::context::Info;
use cryptoki::slot::{SlotInfo, TokenInfo};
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
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TokenName {
    /// In the order of [`TEXTS`].
    texts: [Option<String>; TEXTS.len()],
    slot: Option<u64>,
    library_version: Option<(u8, u8)>,
}

impl TokenName {
    pub(crate) fn matches(
        &self,
        library: Option<&Info>,
        slot_id: u64,
        slot: &SlotInfo,
        token: &TokenInfo,
    ) -> bool {
        let texts: [_; TEXTS.len()] = [
            token.label(),
            token.serial_number(),
            token.model(),
            token.manufacturer_id(),
            slot.slot_description(),
            slot.manufacturer_id(),
            library.map_or("", Info::library_description),
            library.map_or("", Info::manufacturer_id),
        ];
        let version = library.map(Info::library_version).map(|version| (version.major(), version.minor()));
        self.texts.iter().zip(texts).all(|(wanted, has)| wanted.as_ref().is_none_or(|wanted| wanted == has))
            && self.slot.is_none_or(|id| id == slot_id)
            && self.library_version.is_none_or(|wanted| Some(wanted) == version)
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct KeyName {
    pub(crate) label: Option<Vec<u8>>,
    pub(crate) id: Option<Vec<u8>>,
}

enum Pin {
    None,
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
        let version = all.text("library-version")?.map(|text| {
            let (major, minor) = text.split_once('.').unwrap_or((&text, "0"));
            let version = major.parse().ok().zip(minor.parse().ok());
            version.ok_or_else(|| invalid("has a `library-version` that is not like 2 or 2.6"))
        });
        let (slot, library_version) = (slot.transpose()?, version.transpose()?);
        let mut token = TokenName { slot, library_version, ..TokenName::default() };
        for (text, name) in token.texts.iter_mut().zip(TEXTS) {
            *text = all.text(name)?;
        }
        let key = KeyName { label: all.bytes("object"), id: all.bytes("id") };
        if all.text("type")?.is_some_and(|kind| !kind.eq_ignore_ascii_case("private")) {
            return Err(invalid("has a `type` other than `private`"));
        }
        let module = folder.join(all.text("module-path")?.ok_or_else(|| invalid("has no `module-path`"))?);
        if all.text("module-name")?.is_some_and(|name| !is_named(&module, &name)) {
            return Err(invalid("has a `module-name` that is not that of the file at its `module-path`"));
        }
        let pin = match (all.text("pin-value")?, all.text("pin-source")?) {
            (Some(pin), None) => Pin::Value(pin.into()),
            (None, Some(source)) => {
                let path = source.strip_prefix("file://").or(source.strip_prefix("file:")).unwrap_or(&source);
                Pin::File(folder.join(path))
            }
            (None, None) => Pin::None,
            (Some(_), Some(_)) => return Err(invalid("has both `pin-source` and `pin-value`")),
        };
        match all.0.values().map(|(place, _)| place).min() {
            Some(place) => Err(invalid(&format!("has an unknown name for its attribute number {place}"))),
            None => Ok(Self { module, token, key: key.into(), pin }),
        }
    }

    /// A file is read at each login, so that a new PIN needs no restart.
    pub(crate) fn pin(&self) -> Result<Option<Zeroizing<String>>, Diagnostic> {
        let pin = match &self.pin {
            Pin::None => return Ok(None),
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
        if pin.is_empty() { Err(no_pin("the PIN is empty")) } else { Ok(Some(pin)) }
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

/// A module's name is that of its file, in any case and without the system's affixes: section 2.4.
fn is_named(module: &Path, name: &str) -> bool {
    let file = module.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let has_name = |file: &str| {
        file.strip_prefix(&name.to_lowercase()).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    has_name(&file) || file.strip_prefix("lib").is_some_and(has_name)
}

fn invalid(what: &str) -> Diagnostic {
    let remedy = "write it as pkcs11:token=LABEL;object=LABEL?module-path=FILE&pin-source=file:FILE";
    Diagnostic::error("invalid_key_uri", format!("the key URI {what}"), remedy)
}

pub(crate) fn no_pin(message: &str) -> Diagnostic {
    Diagnostic::error(
        "no_pin",
        message,
        "put the user PIN in a file, and name that with pin-source=file:FILE",
    )
}

/// The attributes that are compared with a text of the token, its slot or its library.
const TEXTS: [&str; 8] = [
    "token",
    "serial",
    "model",
    "manufacturer",
    "slot-description",
    "slot-manufacturer",
    "library-description",
    "library-manufacturer",
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_read_as_tools_print_it_and_people_type_it() {
        let text = " PKCS11:Token=my%20token; id=%01%ff;type=private;?module-path=m.so&pin-value=a%26b\n";
        let uri = Uri::parse(text, Path::new("/etc")).unwrap();
        assert_eq!(Vec::from_iter(uri.token.texts.iter().flatten()), ["my token"]);
        assert_eq!(*uri.key, KeyName { label: None, id: Some(vec![1, 255]) });
        assert_eq!((&*uri.module, uri.pin().unwrap().unwrap().as_str()), (Path::new("/etc/m.so"), "a&b"));
    }

    #[test]
    fn no_mistake_shows_the_pin() {
        for (text, says) in [
            ("pin-value=s3cret", "does not start"),
            ("pkcs11:?pin-value=s3cret", "no `module-path`"),
            ("pkcs11:?module-path=m&pinvalue=s3cret", "unknown name for its attribute number 2"),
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
