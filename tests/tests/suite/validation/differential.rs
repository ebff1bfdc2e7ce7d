//! Random small PKIs, judged by us and by `openssl verify` with all its checks on.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::UNIX_EPOCH;

use handclasp_tests::tools;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::*;

#[test]
fn openssl_agrees() {
    let Some(openssl) = tools::openssl_with_ml_kem() else { return };
    let mut seen = BTreeMap::<_, u32>::new();
    let cases = std::env::var("HANDCLASP_PKIS").map_or(400, |count| count.parse().unwrap());
    for seed in 0..cases {
        let seed_bytes = std::array::from_fn::<_, 32, _>(|at| u32::to_le_bytes(seed)[at % 4]);
        let pki = Dice(TestRng::from_seed(RngAlgorithm::ChaCha, &seed_bytes)).pki();
        let ((ours, detail), theirs) = (pki.ours(), pki.theirs(&openssl));
        assert_eq!(
            ours == "verified",
            theirs.is_ok(),
            "seed {seed}: {ours} ({detail}), and OpenSSL: {theirs:?}\n{}",
            bundle(&Vec::from_iter(pki.chain.iter().chain([&pki.root])))
        );
        *seen.entry(ours).or_default() += 1;
    }
    // Agreement would be easy if nearly all were refused, or all for one reason.
    assert!(seen["verified"] > cases / 4 && seen.len() >= 9, "{seen:?}");
}

/// The manual lists these.
#[test]
fn the_deliberate_differences() {
    let Some(openssl) = tools::openssl_with_ml_kem() else { return };
    let case = |ca: Draft, leaf: Draft, adjust: fn(&mut Pki)| {
        let root = root();
        let ca = ca.by(&root);
        let crls = vec![root.crl(&[]), ca.crl(&[])];
        let mut pki = Pki { chain: vec![leaf.by(&ca), ca], root, signers: Vec::new(), crls };
        adjust(&mut pki);
        (pki.ours().0 == "verified", pki.theirs(&openssl).is_ok())
    };
    let ca = || Draft::ca("CN=é");
    let (only_we_admit, only_we_refuse) = ((true, false), (false, true));
    assert_eq!(case(ca(), Draft { issuer: Some(name("CN=É")), ..deck() }, |_| {}), only_we_admit);
    assert_eq!(
        case(ca().constrained(&generals("dns:a.test"), &[]), Draft::leaf("CN=b.test"), |_| {}),
        only_we_admit
    );
    let upn = deck().names(&generals("upn:x@a.test"));
    assert_eq!(case(ca().constrained(&generals("upn:@a.test"), &[]), upn, |_| {}), only_we_admit);

    assert_eq!(case(ca(), deck().usage(KEY_AGREEMENT), |_| {}), only_we_refuse);
    assert_eq!(
        case(ca(), Draft::ca("CN=deck").usage(DIGITAL_SIGNATURE | KEY_CERT_SIGN), |_| {}),
        only_we_refuse
    );
    let dotted = deck().names(&generals("dns:a.test."));
    assert_eq!(case(ca().constrained(&[], &generals("dns:a.test")), dotted, |_| {}), only_we_refuse);
    let listed_out_of_scope =
        |pki: &mut Pki| pki.crls.push(pki.chain[1].crl(&[&pki.chain[0]]).scoped(&[ONLY_CAS]));
    assert_eq!(case(ca(), deck(), listed_out_of_scope), only_we_refuse);
    let mapped_away_under_any_policy = |pki: &mut Pki| {
        let mapping = sequence(&[&sequence(&[&oid("1.2.2"), &oid("1.2.1")])]);
        let maps =
            Draft::ca("CN=maps").policies(&[ANY_POLICY]).with(POLICY_MAPPINGS, mapping).by(&pki.chain[1]);
        let below = Draft::ca("CN=below").policies(&[ANY_POLICY]).by(&maps);
        pki.crls.extend([maps.crl(&[]), below.crl(&[])]);
        pki.chain.splice(..1, [deck().policies(&["1.2.2"]).by(&below), below, maps]);
    };
    let explicit = ca().policies(&["1.2.1", "1.2.2"]).with(POLICY_CONSTRAINTS, sequence(&[&[0x80, 1, 0]]));
    assert_eq!(case(explicit, deck(), mapped_away_under_any_policy), only_we_refuse);
    let expired_signer = |pki: &mut Pki| {
        pki.signers.push(Draft { years: [2020, 2025], ..Draft::leaf("CN=é") }.usage(CRL_SIGN).by(&pki.root));
        pki.crls[1] = pki.signers[0].crl(&[]);
    };
    assert_eq!(case(ca(), deck(), expired_signer), only_we_refuse);
}

struct Pki {
    root: Cert,
    /// What the client sends.
    chain: Vec<Cert>,
    /// Keys just for CRLs.
    signers: Vec<Cert>,
    crls: Vec<Crl>,
}

impl Pki {
    fn ours(&self) -> (&'static str, String) {
        let validation = strict(nothing()).anchor(file(&[&self.root]));
        let validation =
            self.signers.iter().fold(validation, |all, signer| all.intermediate(file(&[signer])));
        let validation = self.crls.chunks(1).map(crls).fold(validation, ClientValidation::crl);
        // Where a name has several keys, a CRL is verified at load, and so its signer must be listed.
        let several_keys = !self.signers.is_empty()
            || self.chain.iter().any(|ca| ca.draft.subject == self.root.draft.subject);
        let listed = [&self.root].into_iter().chain(self.chain[1..].iter().filter(|_| several_keys));
        let validation = validation.intermediate(file(&Vec::from_iter(listed)));
        let verdict = Trust::new(validation).judge(&Vec::from_iter(&self.chain));
        verdict.map_or_else(|why| (why.reason().name(), why.to_string()), |_| ("verified", String::new()))
    }

    fn theirs(&self, openssl: &Path) -> Result<(), String> {
        let folder = tempfile::tempdir().unwrap();
        let write = |name, text: String| std::fs::write(folder.path().join(name), text).unwrap();
        write("root", bundle(&[&self.root]) + &String::from_iter(self.crls.iter().map(Crl::pem)));
        write("sent", bundle(&Vec::from_iter(self.chain.iter().chain(&self.signers))));
        let flags = "verify -no-CApath -no-CAstore -CAfile root -untrusted sent -purpose sslclient -crl_check_all \
                     -extended_crl -policy_check -policy anyPolicy -attime";
        let time = now().duration_since(UNIX_EPOCH).unwrap().as_secs().to_string();
        let output = Command::new(openssl)
            .current_dir(&folder)
            .args(flags.split(' '))
            .args([&time, "sent"])
            .output()
            .unwrap();
        output.status.success().then_some(()).ok_or_else(|| String::from_utf8_lossy(&output.stderr).into())
    }
}

struct Dice(TestRng);

impl Dice {
    fn pki(&mut self) -> Pki {
        let root = self.anchor(Draft::ca("O=A/CN=the root")).self_signed();
        let mut line = vec![(root.clone(), "O=A/CN=the root".to_owned())];
        let mut crossed = Vec::new();
        for depth in 0..self.below(4) {
            let (issuer, issuer_name) = line.last().unwrap();
            // A new key for the same CA, or another CA.
            let own = if self.one_in(5) {
                issuer_name.clone()
            } else {
                format!("O={}/CN=ca {depth}", self.rarely("B", "A"))
            };
            let draft = Draft { issuer: Some(self.spell(issuer_name)), ..self.intermediate(Draft::ca(&own)) };
            let ca = self.any(draft).by(issuer);
            if self.one_in(6) && ca.draft.years == [2020, 2049] {
                crossed
                    .push(Draft { issuer: None, ..ca.again() }.by(&Draft::ca("CN=stranger").self_signed()));
            }
            line.push((ca, own));
        }
        let (issuer, issuer_name) = line.last().unwrap();
        let draft = Draft { issuer: Some(self.spell(issuer_name)), ..self.client() };
        let mut chain = vec![self.any(draft).by(issuer)];
        chain.extend(line[1..].iter().rev().map(|(ca, _)| ca.clone()));

        let (mut signers, mut crls) = (Vec::new(), Vec::new());
        for (issued, (at, (ca, own))) in chain.iter().zip(line.iter().enumerate().rev()) {
            // OpenSSL asks only the CRL that it likes best, so those of one name are left to agree.
            let alone = line.iter().filter(|(_, other)| other == own).count() == 1;
            let mut signer = ca.clone();
            if alone && at > 0 && self.one_in(6) {
                signer = Draft::leaf(own).usage(CRL_SIGN).by(&root);
                signers.push(signer.clone());
            }
            let mut crl = Crl { issuer: self.spell(own), ..signer.crl(&[]) };
            crl.entries.push((-issued.draft.serial, None));
            if alone {
                crl.entries.extend(
                    self.one_in(12)
                        .then(|| (issued.draft.serial, self.pick(&[None, Some(1), Some(6), Some(8)]))),
                );
                crl.until = self.rarely(2025, 2049);
                if self.one_in(8) {
                    crl =
                        crl.scoped(&[self.pick(&[ONLY_CAS, &[0x81, 1, 0xff], &point("one"), &point("two")])]);
                }
            }
            crls.extend((!alone || !self.one_in(25)).then_some(crl));
        }
        // OpenSSL does not go back when it has taken the wrong one for the signer of a CRL.
        chain.extend(crossed.into_iter().filter(|_| signers.is_empty()));
        Pki { root, chain, signers, crls }
    }

    fn anchor(&mut self, mut ca: Draft) -> Draft {
        ca.years = self.rarely([2020, 2025], ca.years);
        if self.one_in(5) {
            ca = ca.with(BASIC_CONSTRAINTS, sequence(&[TRUE, &integer(self.below(3) as i64)]));
        }
        if self.one_in(3) {
            let bases = [
                "dns:a.test",
                "dns:.b.test",
                "email:a.test",
                "email:x@b.test",
                "uri:.a.test",
                "uri:b.test",
                "dn:O=a",
                "ip:10.0.0.0/255.0.0.0",
            ];
            let (base, other) = ([general(self.pick(&bases))], [general(self.pick(&bases))]);
            ca = match self.below(4) {
                0 => ca.constrained(&[], &base),
                1 => ca.constrained(&base, &other),
                _ => ca.constrained(&[base, other].concat(), &[]),
            };
        }
        ca
    }

    fn intermediate(&mut self, ca: Draft) -> Draft {
        let mut ca = self.anchor(ca).usage(self.rarely(CRL_SIGN, KEY_CERT_SIGN | CRL_SIGN));
        if self.one_in(3) {
            let (field, skip) = (self.pick(&[0x80, 0x80, 0x81]), self.below(3) as u8);
            ca = ca.with(POLICY_CONSTRAINTS, sequence(&[&[field, 1, skip]]));
        }
        if self.one_in(4) {
            let [from, to] = [(); 2].map(|()| oid(self.pick(&POLICY_IDS[..3])));
            ca = ca.with(POLICY_MAPPINGS, sequence(&[&sequence(&[&from, &to])]));
        }
        if self.one_in(6) {
            ca = ca.with(INHIBIT_ANY_POLICY, integer(self.below(2) as i64));
        }
        ca
    }

    fn client(&mut self) -> Draft {
        let subject =
            self.pick(&["O=A/CN=deck", "O=a/CN=deck", "O=B/CN=deck", "O=A/CN=deck/emailAddress=x@b.test"]);
        let names = [
            "dns:a.test",
            "dns:x.b.test",
            "dns:b.test",
            "email:y@a.test",
            "email:x@b.test",
            "uri:spiffe://x.a.test/y",
            "uri:https://b.test/",
            "ip:10.0.0.1",
            "ip:11.0.0.1",
            "dn:O=A/CN=x",
        ];
        let names = Vec::from_iter((0..=self.below(2)).map(|_| general(self.pick(&names))));
        Draft::leaf(subject).names(&names).usage(self.rarely(0x20, DIGITAL_SIGNATURE))
    }

    fn any(&mut self, mut draft: Draft) -> Draft {
        draft.years = self.rarely([2035, 2049], draft.years);
        if !self.one_in(6) {
            // A mapping beside anyPolicy is among the deliberate differences.
            let maps = draft.extensions.contains_key(&POLICY_MAPPINGS);
            let skipped = [self.below(4), if maps { 3 } else { self.below(4) }];
            let kept = POLICY_IDS.into_iter().enumerate().filter(|(at, _)| !skipped.contains(at));
            draft = draft.policies(&Vec::from_iter(kept.map(|(_, policy)| policy)));
        }
        if self.one_in(4) {
            let purpose = oid(self.rarely("1.3.6.1.5.5.7.3.1", "1.3.6.1.5.5.7.3.2"));
            draft = draft.with(EXTENDED_KEY_USAGE, sequence(&[&purpose]));
        }
        if self.one_in(2) {
            draft = draft.with(DISTRIBUTION_POINTS, sequence(&[&sequence(&[&point("one")])]));
        }
        if self.one_in(50) { draft.with(99, sequence(&[])) } else { draft }
    }

    fn spell(&mut self, name: &str) -> Vec<u8> {
        let text = match self.below(5) {
            0 => name.to_uppercase(),
            1 => name.replace(' ', "  ").replace('=', "= "),
            2 if self.one_in(15) => name.replace(' ', ""),
            _ => name.to_owned(),
        };
        name_in(self.pick(&[UTF8_STRING, PRINTABLE_STRING, BMP_STRING, UNIVERSAL_STRING]), &text)
    }

    fn below(&mut self, bound: usize) -> usize {
        self.0.next_u32() as usize % bound
    }

    fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn rarely<T>(&mut self, rare: T, usual: T) -> T {
        if self.one_in(30) { rare } else { usual }
    }
}

/// A distribution point with a name relative to its issuer.
fn point(name: &str) -> Vec<u8> {
    der(0xa0, &[&der(0xa1, &[&attributes(UTF8_STRING, &format!("CN={name}"))])])
}

const ONLY_CAS: &[u8] = &[0x82, 1, 0xff];
const POLICY_IDS: [&str; 4] = ["1.2.1", "1.2.2", "1.2.3", ANY_POLICY];
