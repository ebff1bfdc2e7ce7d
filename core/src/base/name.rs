//! Host names, normalised once so that every comparison is of bytes.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use rustls_pki_types::DnsName;

use crate::base::diagnostic::Diagnostic;

/// A DNS name in lower case, without a trailing dot. Never an IP address or a wildcard.
///
/// ```
/// use handclasp::Hostname;
///
/// assert_eq!("WWW.Example.org".parse::<Hostname>()?.as_str(), "www.example.org");
/// assert!("not a name".parse::<Hostname>().is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hostname(Box<str>);

impl Hostname {
    /// The one normaliser: SNI, certificates, configuration and Host headers all come through here.
    pub(crate) fn normalize(text: &[u8]) -> Result<Self, NotAHostname> {
        let text = str::from_utf8(text).map_err(|_| NotAHostname::Malformed)?;
        // rustls applies the same test to SNI, so the two never disagree on what is a name.
        if DnsName::try_from(text).is_ok() {
            return Ok(Self(text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase().into()));
        }
        match text.parse::<IpAddr>() {
            Ok(_) => Err(NotAHostname::IpAddress),
            Err(_) => Err(NotAHostname::Malformed),
        }
    }

    /// The normalised name.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// All but its first label.
    pub(crate) fn parent(&self) -> Option<&str> {
        self.0.split_once('.').map(|(_, rest)| rest)
    }
}

impl FromStr for Hostname {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        Self::normalize(text.as_bytes()).map_err(|fault| fault.explain(text))
    }
}

impl AsRef<str> for Hostname {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Hostname {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A [`Hostname`], or `*.` and one.
///
/// On a listener a wildcard covers one or more labels; in a certificate, exactly one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostPattern {
    base: Hostname,
    wildcard: bool,
}

impl HostPattern {
    /// Whether it starts with `*.`.
    pub fn is_wildcard(&self) -> bool {
        self.wildcard
    }

    /// The name without any `*.`.
    pub fn base(&self) -> &Hostname {
        &self.base
    }

    /// Its labels from the right, as in `org.example.*`. Sorted so, the names below a wildcard stand together.
    pub(crate) fn reversed(&self) -> String {
        Vec::from_iter(self.base.as_str().rsplit('.').chain(self.wildcard.then_some("*"))).join(".")
    }

    /// Whether every name that `other` takes on a listener is one that this takes.
    pub fn covers(&self, other: &Self) -> bool {
        let below =
            other.base.as_str().strip_suffix(self.base.as_str()).is_some_and(|rest| rest.ends_with('.'));
        self == other || (self.wildcard && below)
    }

    /// Whether a certificate that has it is good for `name`. There a wildcard stands for one label.
    pub(crate) fn certifies(&self, name: &Hostname) -> bool {
        match self.is_wildcard() {
            true => name.parent() == Some(self.base().as_str()),
            false => name == self.base(),
        }
    }
}

impl From<Hostname> for HostPattern {
    fn from(base: Hostname) -> Self {
        Self { base, wildcard: false }
    }
}

impl FromStr for HostPattern {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        let (base, wildcard) = text.strip_prefix("*.").map_or((text, false), |base| (base, true));
        let base = Hostname::normalize(base.as_bytes()).map_err(|fault| fault.explain(text))?;
        Ok(Self { base, wildcard })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.wildcard { "*." } else { "" }, self.base)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NotAHostname {
    IpAddress,
    Malformed,
}

impl NotAHostname {
    fn explain(self, text: &str) -> Diagnostic {
        let remedy = match self {
            Self::IpAddress => "clients send no SNI for an IP address: leave the hostname out to serve them",
            Self::Malformed if text == "*" => "leave the hostname out to take every name",
            Self::Malformed if !text.is_ascii() => "write an international name in its xn-- (Punycode) form",
            Self::Malformed => {
                "use dot-separated labels of letters, digits and hyphens, with `*.` only in front"
            }
        };
        Diagnostic::error("invalid_hostname", format!("`{}` is not a host name", text.escape_debug()), remedy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_a_trailing_dot_make_no_difference() {
        for text in ["a.test", "A.Test", "a.test.", "A.TEST."] {
            assert_eq!(text.parse::<Hostname>().unwrap().as_str(), "a.test");
        }
        assert_eq!("*.X.test.".parse::<HostPattern>().unwrap().to_string(), "*.x.test");
    }

    #[test]
    fn addresses_are_told_from_malformed_names() {
        for text in ["127.0.0.1", "::1"] {
            assert_eq!(Hostname::normalize(text.as_bytes()), Err(NotAHostname::IpAddress));
        }
        for text in
            ["", ".", "a..test", "a.test..", "[a.test]", "a.test:443", "*.a.test", "-a.test", "é.test"]
        {
            assert_eq!(Hostname::normalize(text.as_bytes()), Err(NotAHostname::Malformed), "{text}");
        }
        for text in ["*", "f*.test", "*.*.test", "a.*.test", "*."] {
            assert!(text.parse::<HostPattern>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_wildcard_covers_whole_labels_below_it() {
        let covers =
            |wide: &str, narrow: &str| wide.parse::<HostPattern>().unwrap().covers(&narrow.parse().unwrap());
        assert!(
            covers("*.x.test", "a.b.x.test")
                && covers("*.x.test", "*.b.x.test")
                && covers("x.test", "x.test")
        );
        assert!(
            !covers("*.x.test", "x.test") && !covers("*.x.test", "ax.test") && !covers("x.test", "*.x.test")
        );
    }
}
