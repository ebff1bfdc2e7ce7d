//! Which files of a folder make a pair, as HAProxy, Kubernetes and the common ACME clients lay them out.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::pki::key_files;

/// What a name in a folder is.
pub(super) enum Role {
    Pair(Entry),
    /// The key of one of these chains.
    Key(Vec<Entry>),
    /// The OCSP response for one of these chains.
    Staple(Vec<Entry>),
    /// What a tool keeps there for itself.
    Bookkeeping,
    Stray,
}

impl Role {
    pub(super) fn of(folder: &Path, name: &OsStr, is_dir: bool) -> Self {
        let has = |name: &OsStr| exists(&folder.join(name));
        let is_acme_shs = || ACME_SH.iter().any(|own| name == *own) && has("account.conf".as_ref());
        // certbot leaves a README beside its subfolders.
        if name.as_encoded_bytes().starts_with(b".") || name == "README" && !is_dir || is_acme_shs() {
            return Self::Bookkeeping;
        }
        // A mounted Secret holds its CA beside the pair, and a file system's root holds `lost+found`.
        if name == "lost+found" || name == "ca.crt" && !has("ca.key".as_ref()) {
            return Self::Stray;
        }
        let (stem, ending) = split(name);
        match ending {
            _ if is_dir => Self::Pair(Entry { name: name.into(), is_dir }),
            // lego's copy of the issuer, and its notes. HAProxy needs its `.issuer` only to check a response.
            "crt" if split(stem).1 == "issuer" && !has(&with(stem, ".key")) => Self::Bookkeeping,
            "json" if has(&with(stem, ".crt")) => Self::Bookkeeping,
            "issuer" => Self::Bookkeeping,
            "key" => Self::Key(Entry::chains_of(stem)),
            "ocsp" if can_staple(&folder.join(name)) => Self::Staple(Entry::chains_of(stem)),
            _ if is_chain(name) => Self::Pair(Entry { name: name.into(), is_dir }),
            _ => Self::Stray,
        }
    }
}

/// The place of one pair in a folder: the file of its chain, or its subfolder.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry {
    name: Box<OsStr>,
    is_dir: bool,
}

impl Entry {
    /// Every pair that `name` may be a part of, or may have been.
    pub(super) fn touched_by(name: &OsStr) -> impl Iterator<Item = Self> {
        let (stem, ending) = split(name);
        let chains = if matches!(ending, "key" | "ocsp") { Self::chains_of(stem) } else { Vec::new() };
        chains.into_iter().chain([true, false].map(|is_dir| Self { name: name.into(), is_dir }))
    }

    /// The chains to which `stem.key` may belong, the likeliest first.
    fn chains_of(stem: &OsStr) -> Vec<Self> {
        let names = [stem.into(), with(stem, ".crt"), with(stem, ".pem")].into_iter();
        names.filter(|name| is_chain(name)).map(|name| Self { name: name.into(), is_dir: false }).collect()
    }

    pub(super) fn exists(&self, folder: &Path) -> bool {
        exists(&folder.join(&*self.name))
    }

    pub(super) fn subfolder(&self, folder: &Path) -> Option<PathBuf> {
        self.is_dir.then(|| folder.join(&*self.name))
    }

    /// Looks at what is beside its chain now.
    pub(super) fn find(&self, folder: &Path, before: Beside) -> Beside {
        if self.is_dir {
            return before;
        }
        let (chain, is_crt) = (folder.join(&*self.name), split(&self.name).1 == "crt");
        let places = if is_crt { [Place::Replaced, Place::Added] } else { [Place::Added, Place::Replaced] };
        let find = |ending| places.into_iter().find(|place| exists(&place.path(&chain, ending)));
        // A key's file that has gone is still looked for, so that the pair counts as deleted and not as broken.
        let apart = find("key").or(before.key);
        let key = match apart {
            Some(Place::Replaced) if is_crt && exists(&chain.with_extension("key")) => apart,
            _ => apart.filter(|_| !key_files::holds_key(&chain)),
        };
        Beside { key, staple: find("ocsp").filter(|place| can_staple(&place.path(&chain, "ocsp"))) }
    }

    /// What to assume before [`Entry::find`] has looked.
    pub(super) fn usual(&self) -> Beside {
        Beside { key: (split(&self.name).1 == "crt").then_some(Place::Replaced), staple: None }
    }

    /// Its chain, and its key if that is apart.
    pub(super) fn paths(&self, folder: &Path, beside: Beside) -> Vec<PathBuf> {
        let own = folder.join(&*self.name);
        if self.is_dir {
            return self
                .in_subfolder(&own)
                .unwrap_or_else(|| [own.join("tls.crt"), own.join("tls.key")])
                .into();
        }
        let key = beside.key.map(|place| place.path(&own, "key"));
        [own].into_iter().chain(key).collect()
    }

    pub(super) fn staple(&self, folder: &Path, beside: Beside) -> Option<PathBuf> {
        beside.staple.map(|place| place.path(&folder.join(&*self.name), "ocsp"))
    }

    /// Its subfolder, if nothing in that fits a layout.
    pub(super) fn unknown_subfolder(&self, folder: &Path) -> Option<PathBuf> {
        self.subfolder(folder).filter(|own| self.in_subfolder(own).is_none())
    }

    /// Whether half a pair, a dangling link or an empty subfolder is left to report.
    pub(super) fn has_remains(&self, folder: &Path) -> bool {
        let own = folder.join(&*self.name);
        if self.is_dir || exists(&own) {
            return self.is_dir == own.is_dir();
        }
        let is_left = |stem: &OsStr| {
            let chains = Self::chains_of(stem);
            exists(&folder.join(with(stem, ".key")))
                && chains.first() == Some(self)
                && !chains.iter().any(|chain| chain.exists(folder))
        };
        is_left(&self.name) || is_left(split(&self.name).0)
    }

    /// The first layout that has its chain there, or else its key.
    fn in_subfolder(&self, own: &Path) -> Option<[PathBuf; 2]> {
        let domain = self.name.to_str().and_then(|name| name.strip_suffix("_ecc")).map(OsStr::new);
        let layouts = [
            // Kubernetes.
            ["tls.crt".into(), "tls.key".into()],
            // certbot and dehydrated.
            ["fullchain.pem".into(), "privkey.pem".into()],
            // Caddy.
            [with(&self.name, ".crt"), with(&self.name, ".key")],
            // acme.sh.
            ["fullchain.cer".into(), with(domain.unwrap_or(&self.name), ".key")],
        ];
        let with_part = |part: usize| layouts.iter().find(|names| exists(&own.join(&names[part])));
        Some(with_part(0).or_else(|| with_part(1))?.each_ref().map(|name| own.join(name)))
    }
}

/// The files beside a chain. They are remembered, so that a look at an unchanged pair need not search for them.
#[derive(Clone, Copy)]
pub(super) struct Beside {
    /// None if the key is with the chain.
    key: Option<Place>,
    staple: Option<Place>,
}

impl Beside {
    pub(super) fn has_staple(self) -> bool {
        self.staple.is_some()
    }
}

/// How a file's name follows from that of its chain.
#[derive(Clone, Copy)]
enum Place {
    /// `X.pem.key`.
    Added,
    /// `X.key`.
    Replaced,
}

impl Place {
    fn path(self, chain: &Path, ending: &str) -> PathBuf {
        match self {
            Self::Added => chain.with_added_extension(ending),
            Self::Replaced => chain.with_extension(ending),
        }
    }
}

/// HAProxy's bundles add the type of the key, as in `X.pem.rsa`.
fn is_chain(name: &OsStr) -> bool {
    let (stem, ending) = split(name);
    matches!(if matches!(ending, "rsa" | "ecdsa") { split(stem).1 } else { ending }, "pem" | "crt")
}

fn split(name: &OsStr) -> (&OsStr, &str) {
    let path = Path::new(name);
    (path.file_stem().unwrap_or(name), path.extension().and_then(OsStr::to_str).unwrap_or_default())
}

fn with(stem: &OsStr, ending: &str) -> OsString {
    OsString::from_iter([stem, ending.as_ref()])
}

/// A link counts, even if it leads nowhere.
/// One that cannot be read is skipped, or it would take its pair down with it.
fn can_staple(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.len() <= key_files::SMALL_LIMIT)
        && std::fs::File::open(path).is_ok()
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// What acme.sh keeps beside its certificates.
const ACME_SH: [&str; 10] = [
    "account.conf",
    "acme.sh",
    "acme.sh.csh",
    "acme.sh.env",
    "acme.sh.log",
    "ca",
    "deploy",
    "dnsapi",
    "http.header",
    "notify",
];
