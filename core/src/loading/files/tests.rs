use std::fs;
use std::time::Duration;

use super::pair::GRACE;
use super::*;
use crate::base::diagnostic::Diagnostic;
use crate::pki::key_files::fixture::{Ca, Leaf, ca};

/// A cache on a virtual clock, and a folder for its files.
struct Bench {
    cache: FileCache,
    numbers: Files<Arc<u32>>,
    folder: tempfile::TempDir,
    ca: Ca,
    now: SystemTime,
}

impl Bench {
    fn new() -> Self {
        let now = rcgen::date_time_ymd(2030, 1, 1).into();
        let numbers = Files::new(8, Scope::looks_at);
        Self {
            cache: FileCache::default(),
            numbers,
            folder: tempfile::tempdir().unwrap(),
            ca: ca("root", None),
            now,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn write_apart(&self, stem: &str, host: &str) {
        let leaf = Leaf::new(&self.ca, host);
        self.write(&format!("{stem}.crt"), leaf.certificate.pem());
        self.write(&format!("{stem}.key"), leaf.key.serialize_pem());
    }

    fn load<T>(
        &mut self,
        scope: Scope,
        ask: impl FnOnce(&mut FileCache, &mut Diagnostics) -> T,
    ) -> (T, Vec<&'static str>) {
        let mut found = Diagnostics::default();
        self.cache.begin(scope, self.now);
        let value = ask(&mut self.cache, &mut found);
        self.cache.finish();
        (value, found.iter().map(Diagnostic::code).collect())
    }

    fn pairs(&mut self, certificate: &CertificateConfig) -> (Pairs, Vec<&'static str>) {
        self.load(Scope::All, |cache, found| cache.key_pairs(certificate, found))
    }

    fn hosts(&mut self, scope: Scope, certificate: &CertificateConfig) -> (String, Vec<&'static str>) {
        let (pairs, codes) = self.load(scope, |cache, found| cache.key_pairs(certificate, found));
        (Vec::from_iter(pairs.list().iter().map(|pair| pair.hostnames()[0].to_string())).join(" "), codes)
    }

    fn number(&mut self, source: &Source) -> (Option<Arc<u32>>, Vec<&'static str>) {
        let parse = |read: &Contents| {
            String::from_utf8_lossy(&read[0]).parse().map_err(|_| Diagnostic::error("bad", "", ""))
        };
        let mut found = Diagnostics::default();
        self.numbers.table.begin();
        let number = self.numbers.load(slice::from_ref(source), Scope::All, parse, &mut found);
        self.numbers.table.finish();
        (number, found.iter().map(Diagnostic::code).collect())
    }

    fn poll(&mut self, names: &[&str]) -> bool {
        let names = HashMap::from([(self.folder.path().into(), names.iter().map(OsString::from).collect())]);
        self.cache.poll(&Hints { sweep: false, names }, self.now) || self.numbers.table.is_stale()
    }
}

#[test]
fn a_file_keeps_its_last_good_content_until_it_is_no_longer_named() {
    let mut bench = Bench::new();
    let source = Source::file(bench.path("n"));
    assert_eq!(bench.number(&source), (None, vec!["file_missing"]));
    assert!(!bench.poll(&[]));
    bench.write("n", "1");
    assert!(bench.poll(&[]));
    let first = bench.number(&source).0.unwrap();
    bench.write("n", "1");
    assert!(!bench.poll(&[]), "the same content is no change");
    assert!(Arc::ptr_eq(&first, &bench.number(&source).0.unwrap()));
    for (content, code) in [("x", "bad"), ("x", "bad"), ("123456789", "file_too_large")] {
        bench.write("n", content);
        assert_eq!(bench.number(&source), (Some(first.clone()), vec![code]));
    }
    assert_eq!(bench.number(&Source::bytes("label", "2")).0, Some(2.into()));
    assert_eq!(bench.number(&Source::bytes("label", "x")), (None, vec!["bad"]));
    assert_eq!(bench.number(&source).0, None);
}

#[test]
fn a_write_is_seen_though_size_and_modification_time_are_the_same() {
    let mut bench = Bench::new();
    let source = Source::file(bench.path("n"));
    for number in 0..10 {
        bench.write("n", number.to_string());
        let file = fs::File::options().write(true).open(bench.path("n")).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert_eq!(bench.number(&source).0, Some(number.into()));
    }
}

#[test]
fn a_half_written_pair_keeps_the_last_good_one() {
    let mut bench = Bench::new();
    let config = CertificateConfig::pair(bench.path("a.crt"), bench.path("a.key"));
    bench.write_apart("a", "old.test");
    let (old, _) = bench.pairs(&config);
    let new = Leaf::new(&bench.ca, "new.test");
    bench.write("a.key", new.key.serialize_pem());
    bench.now += GRACE * 10;
    let (kept, codes) = bench.pairs(&config);
    assert!(old == kept && codes == ["key_mismatch"]);
    bench.write("a.crt", new.certificate.pem());
    assert_eq!(bench.hosts(Scope::All, &config), ("new.test".into(), vec![]));
}

#[test]
fn a_deleted_pair_is_withdrawn_after_the_grace_period() {
    for in_folder in [false, true] {
        let mut bench = Bench::new();
        let config = match in_folder {
            true => CertificateConfig::folder(bench.folder.path()),
            false => CertificateConfig::combined(bench.path("a.pem")),
        };
        bench.write("a.pem", Leaf::new(&bench.ca, "a.test").both());
        bench.pairs(&config);
        fs::remove_file(bench.path("a.pem")).unwrap();
        assert_eq!(bench.hosts(Scope::All, &config), ("a.test".into(), vec!["file_missing"]));
        bench.now += GRACE - Duration::from_secs(1);
        assert!(!bench.poll(&[]));
        bench.now += Duration::from_secs(1);
        assert!(bench.poll(&[]));
        let left = if in_folder { "empty_folder" } else { "file_missing" };
        assert_eq!(bench.hosts(Scope::Polled, &config), (String::new(), vec![left]));
        assert!(!bench.poll(&[]));
    }
}

#[test]
fn a_chain_that_loses_its_intermediate_waits_for_the_rest() {
    let mut bench = Bench::new();
    let config = CertificateConfig::combined(bench.path("a.pem"));
    let middle = ca("middle", Some(&bench.ca));
    bench.write("a.pem", Leaf::new(&middle, "old.test").both() + &middle.pem());
    bench.pairs(&config);
    bench.write("a.pem", Leaf::new(&middle, "new.test").both());
    assert_eq!(bench.hosts(Scope::All, &config), ("old.test".into(), vec!["chain_incomplete"]));
    bench.now += GRACE;
    assert_eq!(bench.hosts(Scope::All, &config), ("new.test".into(), vec![]));
}

#[test]
fn a_folder_loads_every_layout_and_a_broken_pair_fails_alone() {
    let mut bench = Bench::new();
    let config = CertificateConfig::folder(bench.folder.path());
    bench.write("a.test.pem", Leaf::new(&bench.ca, "a.test").both());
    bench.write_apart("b.test", "b.test");
    bench.write_apart("c.pem/tls", "c.test");
    bench.write_apart(".hidden", "hidden.test");
    bench.write_apart("d", "d.test");
    bench.write("d.key", rcgen::KeyPair::generate().unwrap().serialize_pem());
    bench.write("e.key", "its certificate is missing");
    bench.write("notes.txt", "");
    for index in 0..100 {
        bench.write_apart(&format!("many{index}"), "many.test");
    }
    let (hosts, codes) = bench.hosts(Scope::All, &config);
    assert_eq!(hosts, format!("a.test b.test c.test{}", " many.test".repeat(100)));
    assert_eq!(codes, ["file_skipped", "key_mismatch", "file_missing"]);

    let (before, _) = bench.pairs(&config);
    assert!(!bench.poll(&["a.test.pem", "never-existed.pem", "d.key"]));
    assert_eq!(before, bench.pairs(&config).0);
    bench.write_apart("b.test", "new.test");
    assert!(bench.poll(&["b.test.crt"]));
    let (after, _) = bench.load(Scope::Polled, |cache, found| cache.key_pairs(&config, found));
    assert_eq!(
        before.list().iter().zip(&after.list()).filter(|(before, after)| !before.is(after)).count(),
        1
    );

    bench.write_apart("d", "d.test");
    assert!(bench.poll(&[]), "a broken pair is tried again without an event");
    assert!(bench.hosts(Scope::Polled, &config).0.starts_with("a.test new.test c.test d.test"));
}

#[cfg(unix)]
#[test]
fn a_staple_that_cannot_be_read_is_skipped_and_its_pair_served() {
    let mut bench = Bench::new();
    let (config, leaf) = (CertificateConfig::folder(bench.folder.path()), Leaf::new(&bench.ca, "a.test"));
    bench.write("a.pem", leaf.certificate.pem() + &leaf.key.serialize_pem());
    std::os::unix::fs::symlink("absent", bench.path("a.pem.ocsp")).unwrap();
    let (hosts, findings) = bench.hosts(Scope::All, &config);
    assert_eq!((&*hosts, findings.len()), ("a.test", 1));
}

#[test]
fn the_folders_of_other_programs_load_as_they_are() {
    // A name is followed by what the file holds: the chain, the key, both, the issuer, or nothing.
    for (program, files, count) in [
        ("HAProxy", "a.pem=c a.pem.key=k a.pem.issuer=i a.pem.ocsp= b.crt=ck c.crt=c c.crt.key=k", 3),
        ("HAProxy's bundles", "a.pem.rsa=ck a.pem.ecdsa=c a.pem.ecdsa.key=k", 2),
        ("by hand", "a.pem=c a.key=k b.pem.crt=c b.pem.key=k c.issuer.crt=c c.issuer.key=k", 3),
        ("lego", "a.test.crt=c a.test.key=k a.test.issuer.crt=i a.test.json=", 1),
        ("Caddy", "a.test/a.test.crt=c a.test/a.test.key=k a.test/a.test.json=", 1),
        ("dehydrated", "a/fullchain.pem=c a/privkey.pem=k a/chain.pem=i a/cert.csr= a/cert-1.pem=c", 1),
        (
            "acme.sh",
            "account.conf= acme.sh= http.header= ca/a/account.key=k dnsapi/a.sh= a.test/fullchain.cer=c \
             a.test/a.test.key=k a.test/ca.cer=i a.test_ecc/fullchain.cer=c a.test_ecc/a.test.key=k",
            2,
        ),
    ] {
        let mut bench = Bench::new();
        let (config, leaf) = (CertificateConfig::folder(bench.folder.path()), Leaf::new(&bench.ca, "a.test"));
        let files = Vec::from_iter(files.split(' ').map(|file| file.split_once('=').unwrap()));
        for (name, parts) in &files {
            let part = |letter| match letter {
                'c' => leaf.certificate.pem(),
                'k' => leaf.key.serialize_pem(),
                _ => bench.ca.pem(),
            };
            bench.write(name, String::from_iter(parts.chars().map(part)));
        }
        let expected = (vec!["a.test"; count].join(" "), vec![]);
        assert_eq!(bench.hosts(Scope::All, &config), expected, "{program}");
        let names = Vec::from_iter(files.iter().map(|(name, _)| name.split('/').next().unwrap()));
        assert!(!bench.poll(&names), "{program}");
        assert!(!bench.cache.poll(&Hints { sweep: true, ..Hints::default() }, bench.now), "{program}");
    }
}

#[test]
fn a_key_beside_its_chain_is_followed_as_it_comes_changes_and_goes() {
    let mut bench = Bench::new();
    let config = CertificateConfig::folder(bench.folder.path());
    let (old, new) = (Leaf::new(&bench.ca, "old.test"), Leaf::new(&bench.ca, "new.test"));
    bench.pairs(&config);
    for (name, content, hosts, codes) in [
        ("a.pem.key", Some(old.key.serialize_pem()), "", &["file_missing"][..]),
        ("a.pem", Some(old.certificate.pem()), "old.test", &[]),
        ("a.pem", Some(new.certificate.pem()), "old.test", &["key_mismatch"]),
        ("a.pem.key", Some(new.key.serialize_pem()), "new.test", &[]),
        ("a.pem", Some(old.both()), "old.test", &[]),
        ("a.pem", Some(new.certificate.pem()), "new.test", &[]),
        ("a.pem.key", None, "new.test", &["file_missing"]),
    ] {
        match content {
            Some(content) => bench.write(name, content),
            None => fs::remove_file(bench.path(name)).unwrap(),
        }
        assert!(bench.poll(&[name]));
        assert_eq!(bench.hosts(Scope::Polled, &config), (hosts.into(), codes.into()), "{name}");
    }
    bench.now += GRACE;
    assert_eq!(bench.hosts(Scope::All, &config), (String::new(), vec!["file_missing"]));
    fs::remove_file(bench.path("a.pem")).unwrap();
    assert_eq!(bench.hosts(Scope::All, &config), (String::new(), vec!["empty_folder"]));
}

#[test]
fn warnings_follow_the_clock() {
    let mut bench = Bench::new();
    let config = CertificateConfig::combined(bench.path("a.pem"));
    let leaf = Leaf::with(&bench.ca, "a.test", |params| {
        params.not_before = rcgen::date_time_ymd(2030, 1, 2);
        params.not_after = rcgen::date_time_ymd(2030, 4, 15);
    });
    bench.write("a.pem", leaf.both());
    assert_eq!(bench.pairs(&config).1, ["certificate_not_yet_valid"]);
    for (month, day, codes) in
        [(3, 31, &[][..]), (4, 1, &["certificate_expiring"]), (4, 15, &["certificate_expired"])]
    {
        bench.now = rcgen::date_time_ymd(2030, month, day).into();
        assert!(bench.poll(&[]));
        assert_eq!(bench.hosts(Scope::Polled, &config), ("a.test".into(), codes.into()));
        assert!(!bench.poll(&[]));
    }
}

#[test]
fn the_common_name_counts_only_without_a_dns_name() {
    let mut bench = Bench::new();
    let config = CertificateConfig::combined(bench.path("a.pem"));
    bench.write("a.pem", Leaf::with(&bench.ca, "cn.test", |params| params.subject_alt_names.clear()).both());
    assert_eq!(bench.hosts(Scope::All, &config), ("cn.test".into(), vec!["common_name_only"]));
    let both = Leaf::with(&bench.ca, "san.test", |params| {
        params.distinguished_name.push(rcgen::DnType::CommonName, "cn.test");
    });
    bench.write("a.pem", both.both());
    assert_eq!(bench.pairs(&config).0.list()[0].hostnames(), ["san.test".parse().unwrap()]);
}

#[test]
fn a_client_certificate_must_match_its_key() {
    let mut bench = Bench::new();
    let (chain, key) = (Source::file(bench.path("a.crt")), Source::file(bench.path("a.key")));
    let ask = |cache: &mut FileCache, found: &mut _| cache.client_certificate(&chain, Some(&key), found);
    bench.write_apart("a", "a.test");
    let good = bench.load(Scope::All, ask).0.unwrap();
    bench.write("a.key", rcgen::KeyPair::generate().unwrap().serialize_pem());
    let (kept, codes) = bench.load(Scope::All, ask);
    assert!(Arc::ptr_eq(&good, &kept.unwrap()) && codes == ["key_mismatch"]);
}

#[test]
fn a_poll_sees_a_change_in_every_kind_of_file() {
    let kinds: [fn(&mut FileCache, &Source, &mut Diagnostics); 10] = [
        |cache, file, found| drop(cache.cas.load(file, None, &mut cache.pass, found)),
        |cache, file, found| drop(cache.intermediates.load(file, None, &mut cache.pass, found)),
        |cache, file, found| drop(cache.bundles.load(file, None, &mut cache.pass, found)),
        |cache, file, found| drop(cache.pinned.load(file, None, &mut cache.pass, found)),
        |cache, file, found| drop(cache.server_cas.load(file, None, &mut cache.pass, found)),
        |cache, file, found| drop(cache.crls(file, found)),
        |cache, file, found| drop(cache.ticket_keys(file, found)),
        |cache, file, found| drop(cache.client_certificate(file, None, found)),
        |cache, file, found| drop(cache.key_pairs(&CertificateConfig::combined(file.clone()), found)),
        |cache, file, found| {
            cache
                .key_pairs(&CertificateConfig::combined(Source::bytes("pair", "")).ocsp(file.clone()), found);
        },
    ];
    for (index, ask) in kinds.into_iter().enumerate() {
        let mut bench = Bench::new();
        let path = bench.path("file");
        bench.load(Scope::All, |cache, found| ask(cache, &Source::file(&path), found));
        assert_eq!((bench.cache.files(), bench.poll(&[])), (vec![path], false), "{index}");
        bench.write("file", "new");
        assert!(bench.poll(&[]), "{index}");
    }
}
