//! How the restrictions of client validation are inherited, compared and given up.

use std::collections::HashSet;
use std::hash::Hash;

use super::stated::{Key, Keys};
use super::{ClientMode, ClientValidation, CrlPolicy};

impl ClientValidation {
    /// Says that there are no CRLs: the port inherits none, and a reload may give up those that it had.
    pub fn no_crls(mut self) -> Self {
        (self.crls, self.crl_urls) = Default::default();
        self.waived.extend([Key::CrlFiles, Key::CrlUrls]);
        self
    }

    /// Says the same of [`allow`](Self::allow): everyone whom the CAs vouch for is valid.
    pub fn allow_any(mut self) -> Self {
        self.allow = None;
        self.waived.extend([Key::Allow]);
        self
    }

    /// Says the same of [`max_lifetime`](Self::max_lifetime).
    pub fn no_max_lifetime(mut self) -> Self {
        self.max_lifetime = None;
        self.waived.extend([Key::MaxLifetime]);
        self
    }

    /// Lets any CA issue a trust domain's IDs. A reload that merely drops its [bundle](Self::spiffe) lets none.
    #[cfg(feature = "spiffe")]
    pub fn spiffe_from_any_ca(mut self, trust_domain: impl Into<String>) -> Self {
        self.unbound_domains.push(trust_domain.into().to_ascii_lowercase());
        self
    }

    /// The keys that it has, be it only to say that there is no such restriction.
    pub(crate) fn keys(&self) -> Keys {
        let is_written = |key: &Key| {
            *key == Key::Block
                || self.restricts(*key)
                || self.waived.has(*key)
                || *key == Key::CloseUntrusted && self.close_untrusted.is_some()
        };
        Key::ALL.into_iter().filter(is_written).collect()
    }

    pub(crate) fn restricts(&self, key: Key) -> bool {
        match key {
            Key::Block => self.mode != ClientMode::None,
            Key::CrlFiles => !self.crls.is_empty(),
            Key::CrlUrls => !self.crl_urls.is_empty(),
            Key::Allow => self.allow.is_some(),
            Key::MaxLifetime => self.max_lifetime.is_some(),
            Key::CloseLapsed => self.close_lapsed,
            Key::CloseUntrusted => self.close_untrusted == Some(true),
        }
    }

    /// Whether any setting but the mode trusts, restricts or closes something. A waiver does not.
    pub(super) fn asks_for_anything(&self) -> bool {
        let lists = [&self.cas, &self.anchors, &self.intermediates, &self.pinned];
        lists.iter().any(|list| !list.is_empty())
            || !self.bundles.is_empty()
            || Key::ALL.into_iter().any(|key| key != Key::Block && self.restricts(key))
            || self.any_key_usage
            || self.missing_crl == Some(CrlPolicy::Refuse)
    }

    /// Whether it says `crl_files: []`, which by itself stands for no CRLs of either kind.
    pub(crate) fn waives_crls(&self) -> bool {
        self.waived.has(Key::CrlFiles) && self.crls.is_empty()
    }

    /// Takes from `default` each restriction that it does not mention. Trust and leniency are never inherited.
    pub(super) fn inherit(&mut self, default: &Self) {
        let (own, validates) = (self.keys(), self.restricts(Key::Block));
        for key in Key::ALL.into_iter().filter(|key| validates && !own.has(*key)) {
            match key {
                Key::CrlFiles => self.crls.clone_from(&default.crls),
                Key::CrlUrls if !self.waives_crls() => self.crl_urls.clone_from(&default.crl_urls),
                Key::Allow => self.allow.clone_from(&default.allow),
                Key::MaxLifetime => self.max_lifetime = default.max_lifetime,
                Key::CloseLapsed => self.close_lapsed = default.close_lapsed,
                // All that `true` adds is closing on expiry, which `close_lapsed: false` gives up.
                Key::CloseUntrusted if !self.waived.has(Key::CloseLapsed) => {
                    self.close_untrusted = default.close_untrusted.filter(|close| *close)
                }
                Key::Block | Key::CrlUrls | Key::CloseUntrusted => {}
            }
        }
    }

    /// Whether its value for `key` may admit a client whom that of `other` refuses.
    pub(crate) fn is_weaker(&self, key: Key, other: &Self) -> bool {
        match key {
            _ if !other.restricts(key) => false,
            Key::Block => strictness(self.mode) < strictness(other.mode) || self.trusts_more_than(other),
            // It has no restriction left to lose.
            _ if self.mode == ClientMode::None => false,
            Key::CrlFiles => !is_within(&other.crls, &self.crls),
            Key::CrlUrls => !is_within(&other.crl_urls, &self.crl_urls),
            Key::Allow => self.allow != other.allow,
            Key::MaxLifetime => self.max_lifetime.is_none() || self.max_lifetime > other.max_lifetime,
            Key::CloseLapsed | Key::CloseUntrusted => {
                !(self.restricts(Key::CloseLapsed) || self.restricts(Key::CloseUntrusted))
            }
        }
    }

    /// Which of the checks that can be relaxed are.
    pub(crate) fn leniency(&self) -> [bool; 3] {
        [self.any_key_usage, self.missing_crl == Some(CrlPolicy::Admit), self.stale_crl == CrlPolicy::Admit]
    }

    fn trusts_more_than(&self, other: &Self) -> bool {
        let has_no_other = is_within(&self.cas, &other.cas)
            && is_within(&self.anchors, &other.anchors)
            && is_within(&self.intermediates, &other.intermediates)
            && is_within(&self.pinned, &other.pinned)
            && is_within(&self.bundles, &other.bundles);
        !has_no_other || self.leniency().into_iter().zip(other.leniency()).any(|(own, theirs)| own && !theirs)
    }
}

fn is_within<T: Eq + Hash>(part: &[T], whole: &[T]) -> bool {
    part == whole || HashSet::<_>::from_iter(part).is_subset(&whole.iter().collect())
}

fn strictness(mode: ClientMode) -> u8 {
    match mode {
        ClientMode::None => 0,
        ClientMode::InsecureFallback => 1,
        ClientMode::Optional => 2,
        ClientMode::Require => 3,
    }
}
