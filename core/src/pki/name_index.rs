//! Key pairs by the names in them, in a form that can change while handshakes read it.

use std::borrow::Cow;
use std::net::IpAddr;

use rpds::HashTrieMapSync;

use super::key_files::KeyPair;
use crate::base::name::{HostPattern, Hostname};

/// A clone shares all of it, and a change copies only the few nodes on the way to each name.
#[derive(Clone, Debug, Default)]
pub(crate) struct NameIndex([HashTrieMapSync<Box<str>, Vec<KeyPair>>; 3]);

/// Which of the maps a name is in.
#[derive(Clone, Copy)]
enum Form {
    Exact,
    Wildcard,
    Address,
}

impl NameIndex {
    /// Puts `new` in the place of `old`.
    pub(crate) fn replace(&mut self, old: Option<&KeyPair>, new: Option<&KeyPair>) {
        for (pair, (form, name)) in new.into_iter().flat_map(|pair| names(pair).map(move |name| (pair, name)))
        {
            match self.0[form as usize].get_mut(&*name) {
                Some(pairs) => pairs.push(pair.clone()),
                None => self.0[form as usize].insert_mut(name.into(), vec![pair.clone()]),
            }
        }
        for (pair, (form, name)) in old.into_iter().flat_map(|pair| names(pair).map(move |name| (pair, name)))
        {
            let pairs = self.0[form as usize].get_mut(&*name).expect("it was added under these names");
            pairs.swap_remove(pairs.iter().position(|each| each.is(pair)).expect("it was added here"));
            if pairs.is_empty() {
                self.0[form as usize].remove_mut(&*name);
            }
        }
    }

    pub(crate) fn exact(&self, name: &Hostname) -> &[KeyPair] {
        self.find(Form::Exact, name.as_str())
    }

    pub(crate) fn wildcard(&self, name: &Hostname) -> &[KeyPair] {
        name.parent().map_or(&[], |parent| self.find(Form::Wildcard, parent))
    }

    pub(crate) fn at(&self, address: IpAddr) -> &[KeyPair] {
        self.find(Form::Address, &address.to_string())
    }

    /// A name of `pair` that another pair would serve without it, and that pair.
    ///
    /// A pair whose names the program has limited has a right to them. So has the twin with another type of key.
    pub(crate) fn clash<'a>(&'a self, pair: &'a KeyPair) -> Option<(&'a HostPattern, &'a KeyPair)> {
        let is_twin =
            |other: &KeyPair| other.key_type() != pair.key_type() && other.hostnames() == pair.hostnames();
        let is_rival = |other: &&KeyPair| other.fingerprint() != pair.fingerprint() && !is_twin(other);
        pair.hostnames().iter().filter(|_| !pair.is_limited()).find_map(|name| {
            let (same, wider) = match name.is_wildcard() {
                true => (self.find(Form::Wildcard, name.base().as_str()), &[][..]),
                false => (self.exact(name.base()), self.wildcard(name.base())),
            };
            Some((name, same.iter().chain(wider).find(is_rival)?))
        })
    }

    /// Every pair, in no order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &KeyPair> {
        self.0.iter().enumerate().flat_map(|(form, map)| {
            map.iter().flat_map(move |(name, pairs)| {
                let is_first =
                    move |(first, text): (Form, Cow<'_, str>)| first as usize == form && *text == **name;
                pairs.iter().filter(move |pair| names(pair).next().is_some_and(is_first))
            })
        })
    }

    fn find(&self, form: Form, name: &str) -> &[KeyPair] {
        self.0[form as usize].get(name).map_or(&[], Vec::as_slice)
    }
}

/// A pair with none is kept under the empty name, which no client can ask for.
fn names(pair: &KeyPair) -> impl Iterator<Item = (Form, Cow<'_, str>)> {
    let hostnames = pair.hostnames().iter().map(|name| {
        (if name.is_wildcard() { Form::Wildcard } else { Form::Exact }, name.base().as_str().into())
    });
    let addresses = pair.addresses().iter().map(|address| (Form::Address, address.to_string().into()));
    hostnames.chain(addresses).chain(pair.is_nameless().then_some((Form::Exact, "".into())))
}
