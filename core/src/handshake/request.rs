//! What a proxy must do to each HTTP request before a backend may trust it.

use super::{HostCheck, Session};
use crate::pki::validation::Identity;

impl Session {
    /// Checks a request's host, and gives the edits after which its headers name this client and no other.
    ///
    /// `authority` is that of the request's target, if it has one. Trailers are for you to drop, or to sift with
    /// [`Identity::is_identity_header`].
    ///
    /// # Errors
    ///
    /// The status to answer with: 421 or 404 by [`Session::check_host`], or 400 if it has no host or several, or if
    /// its `Connection` header would have the next hop remove a header that we set.
    pub fn vouch<'a>(
        &self,
        authority: Option<&str>,
        headers: impl IntoIterator<Item = (&'a str, &'a [u8])>,
    ) -> Result<HeaderEdits, u16> {
        self.edit(headers, |host| {
            // The target's authority wins (RFC 9112 section 3.2.2), and the backend must see the host that was checked.
            let host = authority.or_else(|| str::from_utf8(host?).ok()).ok_or(400_u16)?;
            match self.check_host(host) {
                HostCheck::Serve => Ok(Some(host.to_owned())),
                HostCheck::Misdirected => Err(421),
                HostCheck::Unknown => Err(404),
            }
        })
    }

    /// [`Session::vouch`] without the check of the host, for a forward proxy, whose requests name other servers.
    ///
    /// # Errors
    ///
    /// 400 if it has several hosts, or for its `Connection` header. 421 if the session
    /// [shares its socket](Session::shares_socket), where every host must be checked.
    pub fn vouch_for_any_host<'a>(
        &self,
        headers: impl IntoIterator<Item = (&'a str, &'a [u8])>,
    ) -> Result<HeaderEdits, u16> {
        self.edit(headers, |_| if self.shares_socket() { Err(421) } else { Ok(None) })
    }

    /// `check` is given the Host header, and gives the one to set.
    fn edit<'a>(
        &self,
        headers: impl IntoIterator<Item = (&'a str, &'a [u8])>,
        check: impl FnOnce(Option<&[u8]>) -> Result<Option<String>, u16>,
    ) -> Result<HeaderEdits, u16> {
        let is_ours = |name: &[u8]| Identity::is_identity_header(name) || name.eq_ignore_ascii_case(b"host");
        let (mut host, mut remove) = (None, Vec::new());
        for (name, value) in headers {
            let repeats_host = name.eq_ignore_ascii_case("host") && host.replace(value).is_some();
            let mut options = value.split(|byte| *byte == b',').map(<[u8]>::trim_ascii);
            if repeats_host || name.eq_ignore_ascii_case("connection") && options.any(is_ours) {
                return Err(400);
            }
            if Identity::is_identity_header(name) {
                remove.push(name.to_owned());
            }
        }
        let mut set = Vec::from_iter(check(host)?.map(|host| ("host", host)));
        if let Some(client) = self.client().verified() {
            set.push(("client-cert", client.client_cert_header()));
            set.extend(client.client_cert_chain_header().map(|chain| ("client-cert-chain", chain)));
            set.push(("x-forwarded-client-cert", client.forwarded_client_cert_header()));
        }
        Ok(HeaderEdits { remove, set })
    }
}

/// The answer of [`Session::vouch`].
#[derive(Clone, Debug)]
#[must_use]
pub struct HeaderEdits {
    remove: Vec<String>,
    set: Vec<(&'static str, String)>,
}

impl HeaderEdits {
    /// The headers to remove, first.
    pub fn remove(&self) -> impl Iterator<Item = &str> {
        self.remove.iter().map(String::as_str)
    }

    /// The headers to set, each in the place of any that has its name. Every value is printable ASCII.
    pub fn set(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.set.iter().map(|(name, value)| (*name, value.as_str()))
    }
}
