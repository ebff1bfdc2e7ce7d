//! The set of objects, by kind and name.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use crate::config::{CertificateConfig, ConfigFile, Source};
use crate::sources::tree::{self, Faults, Field, Node};
use crate::{Diagnostic, Diagnostics, HostPattern, Origin};

/// Kubernetes objects, from files or from memory. The order in which they are added makes no difference.
///
/// ```
/// use handclasp::gateway::{Manifests, Options};
///
/// let mut manifests = Manifests::new();
/// manifests.add(
///     "{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: edge},
///       spec: {listeners: [{name: web, protocol: HTTPS, port: 443, tls: {certificateRefs: [{name: site}]}}]}}",
///     "edge.yaml",
/// )?;
/// let translation = manifests.translate(&Options::new())?;
/// assert!(translation.references("Secret").eq([("default", "site")]));
/// assert!(translation.statuses[0].to_json().contains("does not exist"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct Manifests {
    objects: BTreeMap<Kind, BTreeMap<String, Object>>,
    /// How many there are of each kind that is not read.
    ignored: BTreeMap<String, usize>,
    warnings: Diagnostics,
    pub(super) read: Vec<ConfigFile>,
}

impl Manifests {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the objects in YAML or JSON: one, several documents, or a `List`. Messages name `label`.
    ///
    /// It is an error if the text does not parse, gives an object again with other content, or has a BackendTLSPolicy
    /// with a slip in its `apiVersion` or `kind`. Some of its objects may have been added by then.
    pub fn add(&mut self, bytes: impl AsRef<[u8]>, label: impl AsRef<Path>) -> Result<(), Diagnostics> {
        let (file, faults) = (Origin::new(label), Faults::default());
        for document in tree::documents(bytes.as_ref(), &file, &faults)? {
            for object in Field::new("the object", &document, &file, &faults).items() {
                self.insert(object, None);
            }
        }
        let found = faults.take();
        if found.has_errors() {
            return Err(found);
        }
        self.warnings.extend(found);
        Ok(())
    }

    /// Adds a file, or every `.yaml`, `.yml` and `.json` file in and below a folder. Dot names are skipped.
    pub fn add_path(&mut self, path: impl AsRef<Path>) -> Result<(), Diagnostics> {
        let mut found = Diagnostics::default();
        for file in ConfigFile::read_all(path) {
            match file {
                Ok(file) => {
                    found.extend(self.add(file.bytes(), file.path()).err().unwrap_or_default());
                    self.read.push(file);
                }
                Err(fault) => found.push(fault),
            }
        }
        if found.is_empty() { Ok(()) } else { Err(found) }
    }

    /// Takes an object out, as when it is deleted or before its next version is added. Says whether it was there.
    ///
    /// `namespace` is empty for a kind that has none.
    pub fn remove(&mut self, api_version: &str, kind: &str, namespace: &str, name: &str) -> bool {
        let objects = Kind::of(group_of(api_version), kind).and_then(|kind| self.objects.get_mut(&kind));
        objects.is_some_and(|objects| objects.remove(&format!("{namespace}/{name}")).is_some())
    }

    /// `implied` is the type of the items of a list such as `SecretList`, which the API server leaves out.
    fn insert(&mut self, field: Field<'_>, implied: Option<(&str, &str)>) {
        let stated = field.text_at("apiVersion").zip(field.text_at("kind"));
        if is_mistyped_backend_policy(field, stated.or(implied)) {
            let message =
                "this looks like a BackendTLSPolicy, and ignoring it would send its backend plaintext";
            let remedy = format!("write `apiVersion: {GROUP}/v1` and `kind: BackendTLSPolicy`");
            return field.report(Diagnostic::error("misspelt_kind", message, remedy));
        }
        let Some((api_version, kind_name)) = stated.or(implied) else {
            let message = "a document without `apiVersion` and `kind` is ignored";
            return field.report(Diagnostic::warning("not_an_object", message, "add them, or remove it"));
        };
        if let Some(of) = kind_name.strip_suffix("List").filter(|_| field.get("items").is_some()) {
            let implied = (!of.is_empty()).then_some((api_version, of));
            return field.each("items").for_each(|item| self.insert(item, implied));
        }
        let group = group_of(api_version);
        let Some(kind) = Kind::of(group, kind_name) else {
            if let Some((.., meant)) =
                Kind::ALL.iter().find(|known| known.1 == group && known.2.eq_ignore_ascii_case(kind_name))
            {
                let message = format!("there is no kind `{kind_name}`, so this object is ignored");
                return field.report(Diagnostic::warning("misspelt_kind", message, format!("write {meant}")));
            }
            *self.ignored.entry(format!("{kind_name} ({api_version})")).or_default() += 1;
            return;
        };
        let Some(object) = Object::read(field, kind, api_version) else { return };
        match self.objects.entry(kind).or_default().entry(object.id()) {
            Entry::Vacant(free) => drop(free.insert(object)),
            Entry::Occupied(first) if first.get().node == object.node => {}
            Entry::Occupied(first) => {
                let message = format!("{object} is also defined, differently, at {}", first.get().origin);
                field.report(Diagnostic::error("duplicate_object", message, "keep one of the two"));
            }
        }
    }

    pub(super) fn get(&self, kind: Kind, id: &str) -> Option<&Object> {
        self.objects.get(&kind)?.get(id)
    }

    pub(super) fn all(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        self.objects.get(&kind).into_iter().flat_map(BTreeMap::values)
    }

    /// OpenShift's, of which a cluster has one.
    pub(in crate::sources) fn api_servers<'a>(&'a self, faults: &'a Faults) -> Vec<Field<'a>> {
        self.all(Kind::ApiServer).map(|object| object.field(faults)).collect()
    }

    /// In the API's order of precedence: the oldest first, then by `namespace/name`.
    pub(super) fn by_age(&self, kind: Kind) -> Vec<&Object> {
        let mut objects = Vec::from_iter(self.all(kind));
        objects.sort_by_key(|object| object.created);
        objects
    }

    /// What was skipped in reading.
    pub(super) fn remarks(&self) -> impl Iterator<Item = Diagnostic> {
        let kinds = Vec::from_iter(self.ignored.iter().map(|(kind, count)| format!("{count} {kind}")));
        let message = format!("objects of other kinds are not read: {}", kinds.join(", ").escape_debug());
        let note = (!kinds.is_empty()).then(|| Diagnostic::note("kinds_not_read", message));
        self.warnings.iter().cloned().chain(note)
    }
}

// Names only: Secrets are among them.
impl fmt::Debug for Manifests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.objects.values().flat_map(BTreeMap::values).map(Object::to_string))
            .finish()
    }
}

/// What the manifests stand for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// Some objects that someone chose for one Gateway.
    Files,
    /// All that a cluster has.
    Cluster,
}

#[derive(Clone)]
pub(super) struct Object {
    pub(super) kind: Kind,
    pub(super) api_version: String,
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) created: SystemTime,
    pub(super) generation: Option<u64>,
    pub(super) origin: Origin,
    node: Node,
    /// Of a Secret, once it has proved good. Checking it again would be most of a translation's work.
    pub(super) pair: OnceLock<Pair>,
    /// Likewise its `ca.crt`, for each use. Any number of references then share one copy.
    pub(super) cas: [OnceLock<Source>; 2],
}

impl Object {
    fn read(field: Field<'_>, kind: Kind, api_version: &str) -> Option<Self> {
        let metadata = field.require("metadata")?.expect_map();
        // A slash would let one object pass for another in `namespace/name`.
        let name = |field: Field<'_>| {
            let fits = |text: &str| !text.is_empty() && !text.contains(|c: char| c == '/' || c.is_control());
            field.convert("a Kubernetes name", |text| fits(text).then(|| text.to_owned()))
        };
        let time = |field: Field<'_>| {
            field.convert("a UTC time such as 2026-01-31T12:00:00Z", |text| {
                humantime::parse_rfc3339_weak(text).ok()
            })
        };
        let namespace = match metadata.at("namespace").filter(|field| field.text() != Some("")) {
            _ if matches!(
                kind,
                Kind::Namespace | Kind::GatewayClass | Kind::AlphaGatewayClass | Kind::Definition
            ) =>
            {
                String::new()
            }
            Some(field) => name(field)?,
            None => "default".into(),
        };
        Some(Self {
            kind,
            api_version: api_version.into(),
            namespace,
            name: name(metadata.require("name")?)?,
            created: metadata
                .at("creationTimestamp")
                .and_then(time)
                .unwrap_or(SystemTime::UNIX_EPOCH + NOT_YET),
            generation: metadata.at("generation").and_then(Field::number),
            origin: field.origin(),
            node: field.node().clone(),
            pair: OnceLock::new(),
            cas: Default::default(),
        })
    }

    pub(super) fn id(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub(super) fn field<'a>(&'a self, faults: &'a Faults) -> Field<'a> {
        Field::new(self.kind.name(), &self.node, &self.origin, faults)
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name(), self.id().trim_start_matches('/'))
    }
}

/// A chain and key that belong together.
#[derive(Clone, Debug)]
pub(super) struct Pair {
    pub(super) chain: Source,
    pub(super) key: Source,
    pub(super) names: Arc<[HostPattern]>,
}

impl Pair {
    pub(super) fn config(&self) -> CertificateConfig {
        CertificateConfig::pair(self.chain.clone(), self.key.clone())
    }
}

/// The kinds that are read, in the order in which statuses are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Kind {
    GatewayClass,
    AlphaGatewayClass,
    Gateway,
    AlphaGateway,
    ListenerSet,
    TlsRoute,
    AlphaHttpRoute,
    BackendTlsPolicy,
    ReferenceGrant,
    Namespace,
    Service,
    EndpointSlice,
    Secret,
    ConfigMap,
    ApiServer,
    Definition,
}

impl Kind {
    const ALL: [(Self, &str, &str); 16] = [
        (Self::GatewayClass, GROUP, "GatewayClass"),
        (Self::AlphaGatewayClass, ALPHA_GROUP, "GatewayClass"),
        (Self::Gateway, GROUP, "Gateway"),
        (Self::AlphaGateway, ALPHA_GROUP, "Gateway"),
        (Self::ListenerSet, GROUP, "ListenerSet"),
        (Self::TlsRoute, GROUP, "TLSRoute"),
        (Self::AlphaHttpRoute, ALPHA_GROUP, "HTTPRoute"),
        (Self::BackendTlsPolicy, GROUP, "BackendTLSPolicy"),
        (Self::ReferenceGrant, GROUP, "ReferenceGrant"),
        (Self::Namespace, "", "Namespace"),
        (Self::Service, "", "Service"),
        (Self::EndpointSlice, "discovery.k8s.io", "EndpointSlice"),
        (Self::Secret, "", "Secret"),
        (Self::ConfigMap, "", "ConfigMap"),
        (Self::ApiServer, "config.openshift.io", "APIServer"),
        (Self::Definition, "apiextensions.k8s.io", "CustomResourceDefinition"),
    ];

    pub(super) fn of(group: &str, name: &str) -> Option<Self> {
        // v1alpha1 spelled the core group out.
        let group = if group == "core" { "" } else { group };
        Self::ALL.into_iter().find(|known| (known.1, known.2) == (group, name)).map(|(kind, ..)| kind)
    }

    pub(super) fn group(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    pub(super) fn name(self) -> &'static str {
        Self::ALL[self as usize].2
    }
}

/// Whether an object of no known type has the name or the shape of a BackendTLSPolicy.
fn is_mistyped_backend_policy(object: Field<'_>, stated: Option<(&str, &str)>) -> bool {
    let (api_version, kind) = stated.unwrap_or_default();
    let has = |path| object.at(path).is_some();
    Kind::of(group_of(api_version), kind).is_none()
        && (kind.eq_ignore_ascii_case(Kind::BackendTlsPolicy.name())
            || has("spec.targetRefs") && has("spec.validation.hostname"))
}

fn group_of(api_version: &str) -> &str {
    api_version.rsplit_once('/').map_or("", |(group, _)| group)
}

pub(super) const GROUP: &str = "gateway.networking.k8s.io";
/// The group of v1alpha1.
pub(super) const ALPHA_GROUP: &str = "networking.x-k8s.io";
/// The year 9999: an object that was never applied is newer than every object that was.
const NOT_YET: Duration = Duration::from_secs(253_402_300_799);
