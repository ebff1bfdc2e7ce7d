//! The objects that the translation reads, and which of their changes can matter to it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use handclasp::config::ClusterProfile;
use handclasp::gateway::{Manifests, Options, Translation};
use handclasp::{Diagnostic, Diagnostics};
use serde_json::{Value, json};

use crate::kinds::{Key, Role};

#[derive(Default)]
pub(crate) struct Store {
    manifests: Manifests,
    held: HashMap<Key, Held>,
    hasher: RandomState,
    /// Those that the last translation looked for, by namespace and name. A cluster has many others, and they churn.
    services: HashSet<(String, String)>,
    /// The last good one.
    pub(crate) profile: Option<ClusterProfile>,
    unreadable: BTreeMap<Key, Diagnostics>,
}

struct Held {
    digest: u64,
    service: Option<String>,
}

impl Store {
    /// Says whether the next translation may differ.
    pub(crate) fn put(&mut self, key: &Key, manifest: &str, service: Option<String>) -> bool {
        let digest = self.hasher.hash_one(manifest);
        if self.held.get(key).is_some_and(|held| held.digest == digest) {
            return false;
        }
        let (profile, matters) = (self.profile.clone(), self.matters(key, service.as_ref()));
        let mattered = self.remove(key);
        self.held.insert(key.clone(), Held { digest, service });
        let outcome = match key.kind.role {
            Role::Profile if key.name != PROFILE => Ok(()),
            Role::Profile => {
                self.profile = profile;
                ClusterProfile::from_openshift(manifest, key.to_string()).map(|new| self.profile = Some(new))
            }
            _ => {
                self.manifests.add(manifest, key.to_string()).inspect_err(|_| self.keep_closed(key, manifest))
            }
        };
        self.unreadable.extend(outcome.err().map(|faults| (key.clone(), faults)));
        matters || mattered
    }

    /// Says whether the next translation may differ.
    pub(crate) fn remove(&mut self, key: &Key) -> bool {
        let Some(held) = self.held.remove(key) else { return false };
        self.profile.take_if(|_| key.kind.role == Role::Profile && key.name == PROFILE);
        self.manifests.remove(&key.kind.api_version(), key.kind.name, &key.namespace, &key.name);
        self.unreadable.remove(key).is_some() || self.matters(key, held.service.as_ref())
    }

    pub(crate) fn translate(&mut self, options: &Options) -> Translation {
        let translation = self.manifests.translate_cluster(options);
        let owned = |(namespace, name): (&str, &str)| (namespace.into(), name.into());
        self.services = translation.references("Service").map(owned).collect();
        translation
    }

    /// Whether `translation` is up to date again, with a change to this object alone.
    pub(crate) fn renew(&self, translation: &mut Translation, key: &Key) -> bool {
        key.kind.name == "Secret" && translation.renew(&self.manifests, &key.namespace, &key.name)
    }

    /// Whether the cluster demands a profile, and none that could be served has been seen.
    pub(crate) fn lacks_profile(&self) -> bool {
        self.profile.is_none() && self.unreadable.keys().any(|key| key.kind.role == Role::Profile)
    }

    pub(crate) fn findings(&self) -> impl Iterator<Item = &Diagnostic> {
        self.unreadable.values().flatten()
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.held.keys()
    }

    fn matters(&self, key: &Key, service: Option<&String>) -> bool {
        key.kind.role != Role::Backend
            || service.is_some_and(|name| self.services.contains(&(key.namespace.clone(), name.clone())))
    }

    /// An object that cannot be read is left out, which closes what depends on it. But leaving out a policy would send
    /// plaintext, so its targets stay, and the translation refuses them.
    fn keep_closed(&mut self, key: &Key, manifest: &str) {
        self.manifests.remove(&key.kind.api_version(), key.kind.name, &key.namespace, &key.name);
        if let (Ok(mut object), "BackendTLSPolicy") = (serde_json::from_str::<Value>(manifest), key.kind.name)
        {
            object["spec"] = json!({"targetRefs": object["spec"]["targetRefs"]});
            let _ = self.manifests.add(object.to_string(), key.to_string());
        }
    }
}

/// OpenShift reads no APIServer of another name.
const PROFILE: &str = "cluster";
