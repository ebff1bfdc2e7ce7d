//! Files of CAs and pins that go bad.

use super::*;

#[test]
fn open_connections_outlast_a_vanished_ca_or_pin_by_a_minute() {
    let (root, pin) = (Cert::ca("root", None), Cert::new("laptop", None, |_| {}));
    let issued = root.leaf();
    type Add = fn(ClientValidation, Source) -> ClientValidation;
    let lists: [(Add, _, _); 3] = [
        (ClientValidation::ca, &root, &issued),
        (ClientValidation::anchor, &root, &issued),
        (ClientValidation::pinned, &pin, &pin),
    ];
    for ((add, listed, leaf), is_file) in lists.into_iter().flat_map(|list| [(list, true), (list, false)]) {
        let mut bench = Bench::new();
        let mut load = |content: &str, seconds| {
            bench.now += Duration::from_secs(seconds);
            let source = if is_file { bench.write("trusted", content) } else { source(content) };
            let port = bench.load(&add(ClientValidation::new(ClientMode::Require), source));
            (port, bench.loader.schedule.due.0.map(|due| due.duration_since(bench.now).unwrap().as_secs()))
        };
        let whole = bundle(&[listed]);
        let verdict = Verdict::Verified(load(&whole, 0).0.identity(&[leaf]));
        let mut after = |content, seconds| {
            let (port, due) = load(content, seconds);
            (
                port.says(&[leaf]),
                port.policy.withdrawn(&verdict, &chain(&[leaf]), day(0).into()).is_some(),
                due,
            )
        };
        assert_eq!(after("", 0), ("unknown_issuer", false, Some(60)));
        assert_eq!(after(&whole, 59), ("verified", false, None));
        assert_eq!(after("", 0), ("unknown_issuer", false, Some(60)));
        assert_eq!(after("removed", 59), ("unknown_issuer", false, Some(1)));
        assert_eq!(after("removed", 1), ("unknown_issuer", true, None));
    }
}

#[test]
fn what_is_still_whole_in_a_bad_file_or_is_in_another_stays_trusted() {
    let (mut bench, [first, second, twice]) =
        (Bench::new(), ["a", "b", "c"].map(|name| Cert::ca(name, None)));
    let validation = require(&[&twice]).ca(bench.write("ca", bundle(&[&first, &second, &twice])));
    bench.load(&validation);
    for rest in [format!("# {}", bundle(&[&second])), bundle(&[&second])[..100].to_owned()] {
        bench.write("ca", bundle(&[&first]) + &rest);
        let port = bench.load(&validation);
        assert_eq!(
            [&first, &second, &twice].map(|ca| port.says(&[&ca.leaf()])),
            ["verified", "unknown_issuer", "verified"]
        );
    }
}

#[test]
fn a_file_that_is_written_in_place_during_a_load_refuses_no_one() {
    let (mut bench, root) = (Bench::new(), Cert::ca("root", None));
    let (path, pem) = (bench.folder.path().join("ca"), bundle(&[&root]));
    let validation = ClientValidation::require(bench.write("ca", &pem));
    bench.load(&validation);
    bench.write("ca", "");
    let writer = std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(10));
        std::fs::write(path, pem).unwrap();
    });
    assert_eq!(bench.load(&validation).says(&[&root.leaf()]), "verified");
    writer.join().unwrap();
}

#[test]
fn a_vanished_root_frees_no_intermediate_from_its_crl() {
    let (mut bench, root) = (Bench::new(), Cert::ca("root", None));
    let middle = Cert::ca("middle", Some(&root));
    let crls = source([root.crl(1, &[&middle]), middle.crl(1, &[])].concat());
    let validation = require(&[&middle]).ca(bench.write("root", bundle(&[&root]))).crl(crls);
    assert_eq!(bench.load(&validation).says(&[&middle.leaf()]), "revoked");
    for content in ["", "none"] {
        bench.write("root", content);
        assert_eq!(bench.load(&validation).says(&[&middle.leaf()]), "unknown_issuer");
    }
}

#[test]
fn a_copy_that_pauses_between_two_certificates_gets_the_same_minute() {
    let (mut bench, cas) = (Bench::new(), ["a", "b", "c"].map(|name| Cert::ca(name, None)));
    let (all, leaf) = (cas.each_ref(), cas[2].leaf());
    let validation = ClientValidation::require(bench.write("ca", bundle(&all)));
    let verdict = Verdict::Verified(bench.load(&validation).identity(&[&leaf]));
    let mut after = |name, cas: &[&Cert], seconds| {
        bench.now += Duration::from_secs(seconds);
        bench.write(name, bundle(cas));
        std::fs::rename(bench.folder.path().join(name), bench.folder.path().join("ca")).unwrap();
        let port = bench.load(&validation);
        assert_eq!(port.says(&[&cas[0].leaf()]), "verified");
        let ends = port.policy.withdrawn(&verdict, &chain(&[&leaf]), day(0).into()).is_some();
        (port.says(&[&leaf]), ends, port.codes)
    };
    let (whole, gone) = (("verified", false, vec![]), ("unknown_issuer", true, vec![]));
    let paused = ("unknown_issuer", false, vec!["file_shortened"]);
    assert_eq!(after("ca", &all[..1], 0), paused);
    assert_eq!(after("ca", &all[..2], 30), paused);
    assert_eq!(after("ca", &all, 29), whole);
    assert_eq!(after("ca", &all[..2], 0), paused);
    assert_eq!(after("ca", &all[..2], 59), paused);
    assert_eq!(after("ca", &all[..2], 1), gone);

    // Neither an edit further up nor a rename is a copy under way.
    assert_eq!(after("ca", &all, 0), whole);
    assert_eq!(after("ca", &all[1..2], 0), gone);
    if cfg!(unix) {
        assert_eq!(after("ca", &all, 0), whole);
        assert_eq!(after("new", &all[..2], 0), gone);
    }
}
