//! Certificates that promise a staple or cannot have one, and the responses that HAProxy keeps beside a chain.

use super::*;

#[test]
fn what_cannot_be_stapled_is_known_at_load() {
    let Some(openssl) = OpenSsl::find() else { return };
    let (must, responder) = ("-addext tlsfeature=status_request", "-extensions access");
    fs::write(
        openssl.path("cnf"),
        "[req]\ndistinguished_name=req\n[access]\nauthorityInfoAccess=OCSP;URI:http://127.0.0.1:1/",
    )
    .unwrap();
    openssl.run(&format!(
        "{P256}; req -x509 -newkey ED25519 -nodes -keyout ca.key -subj /CN=ca -days 90 -out ca"
    ));
    for (extensions, with_issuer, fetch, expected) in [
        (String::new(), true, false, &[][..]),
        (String::new(), true, true, &["ocsp_not_fetched"]),
        (responder.into(), false, true, &["ocsp_not_fetched"]),
        (must.into(), true, false, &["must_staple"]),
        (must.into(), true, true, &["ocsp_not_fetched", "must_staple"]),
        (format!("{must} {responder}"), true, true, &[]),
    ] {
        openssl.run(&format!("req -config cnf -x509 -key key -CA ca -CAkey ca.key -subj /CN=a -addext subjectAltName=DNS:a.test {extensions} -days 80 -out crt"));
        let files = if with_issuer { &["crt", "ca"][..] } else { &["crt"] };
        let chain = Vec::from_iter(files.iter().flat_map(|name| fs::read(openssl.path(name)).unwrap()));
        let pair = CertificateConfig::pair(Source::bytes("chain", chain), openssl.path("key"));
        let (_, found) = openssl.load(pair.ocsp_fetch(fetch));
        assert_eq!(codes(&found), expected, "{extensions} {with_issuer} {fetch}");
        assert!(found.iter().all(|each| each.severity() == handclasp::Severity::Warning));
    }
}

#[test]
fn a_response_beside_a_chain_in_a_folder_is_stapled() {
    let Some(openssl) = OpenSsl::find() else { return };
    fs::create_dir(openssl.path("all")).unwrap();
    fs::write(openssl.path("index"), "V\t491231235959Z\t\t07\tunknown\t/CN=a\n").unwrap();
    openssl.run("req -x509 -newkey rsa:2048 -nodes -keyout all/a.pem.key -subj /CN=a -addext subjectAltName=DNS:a.test -addext tlsfeature=status_request -set_serial 7 -days 90 -out all/a.pem");
    openssl.run("ocsp -issuer all/a.pem -cert all/a.pem -no_nonce -reqout request");
    openssl.run("ocsp -index index -rsigner all/a.pem -rkey all/a.pem.key -CA all/a.pem -reqin request -ndays 1 -respout good");
    let good = fs::read(openssl.path("good")).unwrap();
    let engine = Engine::new(config([
        PortConfig::named("p").certificate(CertificateConfig::folder(openssl.path("all")))
    ]))
    .unwrap();
    for (content, is_stapled, expected) in [
        (None, false, &["must_staple"][..]),
        (Some(&good[..]), true, &[]),
        (Some(b""), false, &["must_staple"]),
        (Some(b"junk"), false, &["bad_ocsp", "must_staple"]),
        (Some(&good[..]), true, &[]),
        (None, false, &["must_staple"]),
    ] {
        let path = openssl.path("all/a.pem.ocsp");
        _ = fs::remove_file(&path);
        content.inspect(|bytes| fs::write(&path, bytes).unwrap());
        _ = engine.reload_files();
        let found = Vec::from_iter(engine.diagnostics());
        let flight = first_flight(&engine.ports()[0], Moment::now());
        assert_eq!(
            (flight.windows(good.len()).any(|part| part == good), codes(&found)),
            (is_stapled, expected.into())
        );
        assert!(!engine.diagnostics().has_errors());
    }
    let listed = openssl.pair("all/a.pem", "all/a.pem.key").ocsp(openssl.path("good"));
    assert_eq!(openssl.load(listed).1, []);
}

fn codes(found: &[Diagnostic]) -> Vec<&'static str> {
    found.iter().map(Diagnostic::code).collect()
}
