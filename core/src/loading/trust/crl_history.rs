//! Which CRLs are in force on a port, given its files now and what they held before.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};

use super::inputs::{Files, SourceName};
use crate::base::diagnostic::Diagnostic;
use crate::loading::files::annotate;
use crate::pki::validation::authority::{Authorities, Authority};
use crate::pki::validation::crl::{Crl, CrlFile, Scope};
use crate::pki::validation::revocation::{InForce, Signer};
use crate::pki::x509::extensions::KeyUsage;
use crate::pki::x509::{Certificate, Name};

#[derive(Clone, Debug, Default)]
pub(super) struct CrlHistory {
    sources: HashSet<SourceName>,
    /// What each file held when all of it last verified.
    last_good: HashMap<SourceName, Vec<InForce>>,
    /// In the order of their issuers.
    in_force: Vec<InForce>,
    /// The same, without those that left the files together with their CAs.
    listed: Vec<InForce>,
    /// Who signed the files' CRLs, by the address of each, and the CAs under which that holds.
    attributed: (HashMap<usize, InForce>, Weak<Authorities>),
}

impl CrlHistory {
    /// Takes in the files as they are now, and says whether each has usable content.
    ///
    /// A CRL is forgotten only when its file leaves the list. A list that is new here also takes over from the ports
    /// that had it `before`, or renaming a port would let an older CRL back in.
    pub(super) fn update(
        &mut self,
        files: &Files<CrlFile>,
        authorities: &Arc<Authorities>,
        before: &Predecessors,
        found: &mut Vec<Diagnostic>,
    ) -> bool {
        let sources = HashSet::from_iter(files.0.iter().map(|(source, _)| source.clone()));
        if sources != self.sources {
            let paths = HashSet::<_>::from_iter(sources.iter().map(|source| source.origin.file()));
            self.in_force.retain(|each| paths.contains(&each.crl.origin.file()));
            self.take_over(&Vec::from_iter(before.with(&sources)), authorities);
        }
        self.last_good.retain(|source, _| sources.contains(source));
        self.sources = sources;

        let (mut known, under) =
            std::mem::replace(&mut self.attributed, (HashMap::new(), Arc::downgrade(authorities)));
        if !under.ptr_eq(&self.attributed.1) {
            known.clear();
        }
        let mut listed = Vec::new();
        for (source, file) in &files.0 {
            let Some(file) = &file.good else { continue };
            let (mut good, mut fault) = (Vec::new(), file.fault.clone());
            for crl in &file.crls {
                let address = Arc::as_ptr(crl).addr();
                match known.remove(&address).map_or_else(|| self.attribute(crl, authorities), Ok) {
                    Ok(crl) => {
                        self.attributed.0.extend(crl.signer.is_some().then(|| (address, crl.clone())));
                        good.push(crl)
                    }
                    Err(error) => drop(fault.get_or_insert(error)),
                }
            }
            match fault {
                None => drop(self.last_good.insert(source.clone(), good)),
                Some(error) if !self.last_good.contains_key(source) => found.push(error),
                Some(error) => {
                    // What the others in the file revoke does not wait for its repair.
                    listed.extend(good);
                    found.push(annotate(&error, "the file's last good content stays in force"));
                }
            }
        }
        listed.extend(self.last_good.values().flatten().cloned());
        let (kept, left_behind) = self.gone_too_soon(&listed, authorities, found);
        self.listed = ranked([listed, kept].concat());
        self.in_force = ranked([&self.listed[..], &left_behind].concat());
        self.last_good.len() == self.sources.len()
    }

    pub(super) fn in_force(&self) -> &[InForce] {
        &self.in_force
    }

    pub(super) fn listed(&self) -> &[InForce] {
        &self.listed
    }

    /// Whether any of its CRLs are given as bytes.
    pub(super) fn has_labels(&self) -> bool {
        self.sources.iter().any(|source| source.repeat.is_some())
    }

    fn take_over(&mut self, predecessors: &[&Self], authorities: &Authorities) {
        let inherited = predecessors.iter().flat_map(|other| &other.in_force);
        self.in_force = ranked(self.in_force.iter().chain(inherited).cloned().collect());
        for (source, crls) in predecessors.iter().flat_map(|other| &other.last_good) {
            // What was good under another port's CAs need not be under these.
            if let Ok(crls) = crls.iter().map(|each| self.attribute(&each.crl, authorities)).collect() {
                self.last_good.entry(source.clone()).or_insert(crls);
            }
        }
    }

    /// Verifies a CRL, if its issuer is known here.
    fn attribute(&self, crl: &Arc<Crl>, authorities: &Authorities) -> Result<InForce, Diagnostic> {
        self.attribute_by(crl, authorities, |ca| crl.is_signed_by(ca))
    }

    /// The same, with each check of a listed CA's signature left to `has_signed`.
    pub(super) fn attribute_by(
        &self,
        crl: &Arc<Crl>,
        authorities: &Authorities,
        has_signed: impl Fn(&Certificate) -> bool,
    ) -> Result<InForce, Diagnostic> {
        let signed = |signer| Ok(InForce { crl: crl.clone(), signer, superseded: false });
        // A name in somebody's bundle must not turn away the CRL of a CA that only clients present.
        let is_a_stranger = |ca: &Authority| ca.is_only_bundled && !has_signed(&ca.certificate);
        if authorities.named(&crl.issuer).all(is_a_stranger) {
            // A CA that has left `ca_files` may still be presented, and its CRLs remain one series.
            let first = self.in_force.partition_point(|each| each.crl.issuer < crl.issuer);
            let earlier = self.in_force[first..].iter().take_while(|each| each.crl.issuer == crl.issuer);
            let mut signers = earlier.filter_map(|each| each.signer.as_ref());
            return signed(signers.find(|signer| crl.is_signed_by(&signer.certificate)).cloned());
        }
        let signs_crls = |ca: &Certificate| ca.extensions.allows(KeyUsage::CrlSign);
        let signer_among = |mut cas: Vec<&Authority>| {
            cas.sort_by_key(|ca| !signs_crls(&ca.certificate));
            cas.into_iter().map(|ca| &ca.certificate).find(|ca| has_signed(ca)).cloned()
        };
        let others =
            || authorities.named(&crl.issuer).filter(|ca| !crl.may_be_from(&ca.certificate)).collect();
        let likely = authorities.likely(&crl.issuer, crl.issuer_key_id.as_deref());
        let (fault, remedy) = match &signer_among(likely).or_else(|| signer_among(others())) {
            Some(ca) if signs_crls(ca) => return signed(Some(Signer::new(ca, authorities))),
            Some(_) => {
                ("its CA's key usage leaves out cRLSign", "issue the CA's certificate again with cRLSign")
            }
            None => (
                "no listed CA of that name signed it",
                "fetch it again; if the CA has another key, list that certificate in `intermediate_files`",
            ),
        };
        let message = format!("the CRL of `{}` does not verify: {fault}", crl.issuer_text);
        Err(Diagnostic::error("unverified_crl", message, remedy).at(&crl.origin))
    }

    /// The CRLs in force that the files have dropped without a successor, and that therefore stay: those whose loss
    /// is a fault, and those whose CAs have gone with them.
    fn gone_too_soon(
        &self,
        listed: &[InForce],
        authorities: &Authorities,
        found: &mut Vec<Diagnostic>,
    ) -> (Vec<InForce>, Vec<InForce>) {
        let listed = by_series(listed);
        let (mut kept, mut left_behind) = (Vec::new(), Vec::new());
        for before in self.in_force.iter().filter(|each| !each.superseded) {
            let before = match before.signer {
                Some(_) => before.clone(),
                None => self.attribute(&before.crl, authorities).unwrap_or_else(|_| before.clone()),
            };
            let successors = listed.get(&series(&before)).map_or(&[][..], Vec::as_slice);
            let crl = &before.crl;
            let mut namesakes = possible_issuers(crl, authorities).peekable();
            // What proved to be damaged must not keep its repair out.
            let replaceable = crl.is_discredited() && (!successors.is_empty() || namesakes.peek().is_some());
            if replaceable || successors.iter().any(|next| succeeds(&next.crl, crl)) {
                continue;
            }
            // Dropping a CA together with its CRL is no fault.
            if before.signer.as_ref().is_none_or(|signer| namesakes.any(|ca| signer.is(ca)))
                || !successors.is_empty()
            {
                let how = "give its file or its bytes another name, or restart";
                found.push(rolled_back(crl, !successors.is_empty(), how).at(&crl.origin));
                kept.push(before.clone());
            } else {
                left_behind.push(before.clone());
            }
        }
        (kept, left_behind)
    }
}

/// The histories that a port may take over. Equal ones count once, or renaming every port would compare each with all.
#[derive(Clone, Debug, Default)]
pub(super) struct Predecessors {
    by_sources: HashMap<u64, Vec<CrlHistory>>,
    hasher: RandomState,
}

impl Predecessors {
    pub(super) fn new<'a>(all: impl Iterator<Item = &'a CrlHistory>) -> Self {
        let (mut this, mut seen) = (Self::default(), HashSet::new());
        let addresses = |each: &InForce| {
            (Arc::as_ptr(&each.crl), each.signer.as_ref().map(|signer| Arc::as_ptr(&signer.certificate)))
        };
        for history in all {
            let key = this.key(&history.sources);
            let in_force = Vec::from_iter(history.in_force.iter().map(addresses));
            let last_good = BTreeSet::from_iter(history.last_good.values().flatten().map(addresses));
            if seen.insert((key, in_force, last_good)) {
                this.by_sources.entry(key).or_default().push(history.clone());
            }
        }
        this
    }

    pub(super) fn with(&self, sources: &HashSet<SourceName>) -> impl Iterator<Item = &CrlHistory> {
        self.by_sources
            .get(&self.key(sources))
            .into_iter()
            .flatten()
            .filter(move |each| each.sources == *sources)
    }

    /// The same in any order.
    fn key(&self, sources: &HashSet<SourceName>) -> u64 {
        sources.iter().fold(0, |key, source| key ^ self.hasher.hash_one(source))
    }
}

/// The error for a CRL that stays though its source has dropped it. `how` says how to let it go.
pub(super) fn rolled_back(crl: &Crl, is_replaced: bool, how: &str) -> Diagnostic {
    let what = if is_replaced { "was replaced by an older one" } else { "is gone" };
    let message = format!("the CRL of `{}` {what}; the last one stays in force", crl.issuer_text);
    Diagnostic::error("crl_rolled_back", message, format!("publish a current CRL; if this is meant, {how}"))
}

fn possible_issuers<'a>(
    crl: &'a Crl,
    authorities: &'a Authorities,
) -> impl Iterator<Item = &'a Arc<Certificate>> {
    authorities.named(&crl.issuer).map(|ca| &ca.certificate)
}

/// CRLs that follow one another: the same issuer, key and scope.
type Series<'a> = (&'a Name, Option<&'a [u8]>, &'a Scope);

pub(super) fn series(each: &InForce) -> Series<'_> {
    let key = each
        .signer
        .as_ref()
        .map(|signer| signer.certificate.key_bytes())
        .or(each.crl.issuer_key_id.as_deref());
    (&each.crl.issuer, key, &each.crl.scope)
}

pub(super) fn by_series(all: &[InForce]) -> HashMap<Series<'_>, Vec<&InForce>> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    all.iter().for_each(|each| groups.entry(series(each)).or_default().push(each));
    groups
}

/// By CRL number (RFC 5280 section 5.2.3), and by date where that does not decide.
fn is_later(a: &Crl, b: &Crl) -> bool {
    match (&a.number, &b.number) {
        (Some(a), Some(b)) if a != b => a > b,
        _ => a.this_update > b.this_update,
    }
}

/// Two CRLs of one second may carry no number to order them. Then the next must list all that the last did.
pub(super) fn succeeds(next: &Crl, last: &Crl) -> bool {
    is_later(next, last) || (!is_later(last, next) && next.lists_all_of(last))
}

/// Each CRL once, the superseded ones marked, in an order that owes nothing to the order of the files.
fn ranked(mut all: Vec<InForce>) -> Vec<InForce> {
    all.sort_by(|a, b| {
        let (a, b) = (&a.crl, &b.crl);
        let rank = (&a.issuer, a.this_update, a.der()).cmp(&(&b.issuer, b.this_update, b.der()));
        rank.then_with(|| a.origin.file().cmp(&b.origin.file()))
    });
    all.dedup_by(|a, b| a.crl.der() == b.crl.der());
    let groups = by_series(&all);
    let rank = |each: &InForce| {
        let has_later =
            |each: &InForce, group: &[&InForce]| group.iter().any(|other| is_later(&other.crl, &each.crl));
        let group = &groups[&series(each)];
        // Numbers and dates can contradict each other in a circle. Then none gives way.
        let superseded = has_later(each, group) && !group.iter().all(|other| has_later(other, group));
        InForce { superseded, ..each.clone() }
    };
    all.iter().map(rank).collect()
}
