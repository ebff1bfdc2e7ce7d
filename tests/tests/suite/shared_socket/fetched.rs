//! What is fetched for one tenant is judged by that tenant alone, and costs no load of the others.

use std::sync::{Arc, Mutex, mpsc};

use handclasp::Engine;
use handclasp::config::{
    AcmeConfig, CertificateConfig, ClientValidation, Config, CrlPolicy, ListenerConfig, PortConfig, Source,
};
use handclasp::supply::Supplier;
use handclasp_acme::Fetcher;
use handclasp_tests::client::Client;
use handclasp_tests::pki::{Ca, ca_params};
use handclasp_tests::serve::Site;
use handclasp_tests::tenant::{Tenant, front};
use handclasp_tests::web::{Web, response};
use handclasp_tests::wire::wait_until;

use super::{EDGE, NONE, errors, says};

const URL: &str = "https://ca.test/a.crl";

#[test]
fn another_tenant_s_crl_opens_no_port() {
    let (a, b, (engine, _site), url) = (Tenant::new("a"), Tenant::new("b"), engine(), "http://ca.test/a.crl");
    assert!(
        [&a, &b].iter().all(|tenant| !engine.put_port(listing(tenant, tenant.ca.source(), url)).has_errors())
    );
    Supplier::new(&engine).crl(url, b.ca.crl(&[]).as_bytes()).unwrap();
    assert_eq!(
        [&a, &b].map(|tenant| says(&engine, &tenant.client(), &tenant.host)),
        ["refused trust_unavailable", "verified"]
    );
    assert_eq!(errors(&engine.diagnostics()), ["a: unverified_crl"]);
}

#[test]
fn another_tenant_s_lookalike_ca_lets_no_older_crl_back_in() {
    let (a, b) = (Tenant::new("a"), Tenant::new("b"));
    let middle = a.ca.intermediate("middle");
    let (member, der) = (middle.client("member"), &middle.own.chain[0]);
    let subject_key_id = [6, 3, 0x55, 0x1d, 0x0e, 4, 0x16, 4, 0x14];
    let at = der.windows(9).position(|each| each == subject_key_id).unwrap() + 9;
    let mut params = ca_params("middle");
    params.key_identifier_method = rcgen::KeyIdMethod::PreSpecified(der[at..at + 20].to_vec());
    let (lookalike, older, newer) = (Ca::make(params, None), middle.crl(&[]), middle.crl(&[&member]));
    for is_fetched in [true, false] {
        let (engine, site) = engine();
        let port = |tenant: &Tenant, ca: Source| match is_fetched {
            true => listing(tenant, ca, URL),
            false => tenant.port(EDGE).client_validation(
                ClientValidation::require(ca).missing_crl(CrlPolicy::Admit).crl(site.path("a.crl")),
            ),
        };
        site.write("a.crl", &newer);
        let _ = [engine.put_port(port(&a, a.ca.source())), engine.put_port(port(&b, lookalike.source()))];
        for crl in [&newer, &older] {
            let _ = (
                Supplier::new(&engine).crl(URL, crl.as_bytes()),
                site.write("a.crl", crl),
                engine.reload_files(),
            );
        }
        assert_eq!(
            says(&engine, &Client::default().presenting(&member), &a.host),
            "refused revoked",
            "{is_fetched}"
        );
    }
}

#[test]
fn a_supplier_hears_of_what_each_tenant_wants_and_loads_only_those() {
    let (a, b, (engine, _site)) = (Tenant::new("a"), Tenant::new("b"), engine());
    let heard = Arc::new(Mutex::new(Vec::new()));
    let notes = heard.clone();
    let supplier = Supplier::following(&engine, move |needs| {
        notes.lock().unwrap().push((needs.certificates().count(), needs.crl_urls().count()))
    });
    let fetching = |tenant: &Tenant, name: &str| {
        let listener = ListenerConfig::new().hostname(tenant.host.parse().unwrap());
        let validation = ClientValidation::require(a.ca.source()).crl_url(URL);
        tenant
            .bare(EDGE)
            .client_validation(validation)
            .listener(listener.certificate(CertificateConfig::acme([name.parse().unwrap()])))
    };
    assert_eq!(errors(&engine.put_port(fetching(&a, &b.host))), ["a: invalid_certificate_entry"]);
    for tenant in [&a, &a, &b] {
        assert_eq!(errors(&engine.put_port(fetching(tenant, &tenant.host))), NONE);
    }
    let crl = a.ca.crl(&[]);
    supplier.certificate(&b.host.parse().unwrap(), &b.server.key_pair());
    supplier.crl(URL, crl.as_bytes()).unwrap();
    let saved = supplier.saved_crls(URL);
    engine.remove_port("a");
    assert_eq!((&*says(&engine, &a.client(), &b.host), engine.generation()), ("verified", 1));
    assert_eq!(supplier.saved_crls(URL), saved);
    engine.remove_port("b");
    assert_eq!(*heard.lock().unwrap(), [(0, 0), (1, 1), (2, 1), (1, 1), (0, 0)]);
    assert!(!saved.is_empty() && supplier.saved_crls(URL).is_empty());
}

#[test]
fn the_fetcher_serves_a_tenant_that_comes_to_a_known_url_and_asks_for_no_other() {
    let ((engine, _site), [a, b, c]) = (engine(), ["a", "b", "c"].map(Tenant::new));
    let [shared, other] = [&a, &c].map(|tenant| {
        let (web, crl) = (Web::start(None), tenant.ca.crl(&[]));
        web.handle(move |head, _, out| match head.contains("if-none-match") {
            true => out.write_all(&response("304 Not Modified", "", b"")),
            false => out.write_all(&response("200 OK", "ETag: \"1\"\r\n", crl.as_bytes())),
        });
        web
    });
    let _fetcher = Fetcher::builder(&engine).start().unwrap();
    let add = |tenant: &Tenant, owner: &Tenant, web: &Web| {
        assert!(
            !engine
                .put_port(listing(tenant, owner.ca.source(), &format!("http://{}/", web.address)))
                .has_errors()
        );
        wait_until("it has its CRL", || says(&engine, &owner.client(), &tenant.host) == "verified");
    };
    add(&c, &c, &other);
    add(&a, &a, &shared);
    add(&b, &a, &shared);
    engine.remove_port("b");
    add(&b, &a, &shared);
    assert_eq!(other.requests().len(), 1);
}

#[test]
fn tenants_that_come_to_a_url_do_not_break_off_its_fetch() {
    let (a, (engine, _site), web) = (Tenant::new("a"), engine(), Web::start(None));
    let (member, url) = (a.ca.client("member"), format!("http://{}/", web.address));
    web.answer("200 OK", "", a.ca.crl(&[]));
    let _ = engine.put_port(listing(&a, a.ca.source(), &url));
    let (fetcher, client) =
        (Fetcher::builder(&engine).start().unwrap(), Client::default().presenting(&member));
    wait_until("it has its CRL", || says(&engine, &client, &a.host) == "verified");

    // Only this one request is ever answered.
    let ((answer, held), crl, first) = (mpsc::channel(), a.ca.crl(&[&member]), web.requests().len());
    let held = Mutex::new(Some(held));
    web.handle(move |_, _, out| match held.lock().unwrap().take().map(|held| held.recv()) {
        Some(Ok(())) => out.write_all(&response("200 OK", "", crl.as_bytes())),
        _ => Ok(()),
    });
    fetcher.refresh();
    wait_until("it is asked", || web.requests().len() > first);
    let b = Tenant::new("b");
    let _ = engine.put_port(listing(&b, a.ca.source(), &url));
    wait_until("the newcomer has the copy on disk", || says(&engine, &client, &b.host) == "verified");
    answer.send(()).unwrap();
    wait_until("it is revoked", || {
        [&a, &b].iter().all(|each| says(&engine, &client, &each.host) == "refused revoked")
    });
}

#[test]
fn a_fetch_that_fails_names_its_tenant_and_loads_no_one() {
    let (a, (engine, _site), web) = (Tenant::new("a"), engine(), Web::start(None));
    web.answer("503 Busy", "", "");
    let _fetcher = Fetcher::builder(&engine).start().unwrap();
    let _ = engine.put_port(listing(&a, a.ca.source(), &format!("http://{}/", web.address)));
    wait_until("it has failed", || errors(&engine.diagnostics()).contains(&"a: crl_not_fetched".into()));
    assert_eq!(engine.generation(), 1);
}

#[test]
fn a_certificate_that_goes_with_its_tenant_is_a_withdrawal() {
    let (a, (engine, _site)) = (Tenant::new("a"), engine());
    let listener = ListenerConfig::new().hostname(a.host.parse().unwrap());
    let _ = engine.put_port(
        a.bare(EDGE).listener(listener.certificate(CertificateConfig::acme([a.host.parse().unwrap()]))),
    );
    let before = Supplier::new(&engine).needs().withdrawals();
    engine.remove_port("a");
    assert!(Supplier::new(&engine).needs().withdrawals() > before);
}

#[test]
fn a_tenant_that_asks_for_too_much_fails_alone() {
    let (a, b) = (Tenant::new("a"), Tenant::new("b"));
    let greedy = (0..10_001)
        .fold(ClientValidation::require(a.ca.source()), |all, at| all.crl_url(format!("{URL}?{at}")));
    let config = Config::builder()
        .state_dir("state")
        .port(front(EDGE))
        .port(a.port(EDGE).client_validation(greedy))
        .port(b.port(EDGE));
    let engine = Engine::new(config.build().unwrap()).unwrap();
    assert_eq!(errors(&engine.diagnostics()), ["a: too_many"]);
    assert_eq!(says(&engine, &b.client(), &b.host), "verified");
}

fn engine() -> (Engine, Site) {
    let (site, mut acme) = (Site::new(), AcmeConfig::new("https://127.0.0.1:1/directory"));
    acme.accept_terms = true;
    let config = Config::builder().acme(acme).state_dir(site.path("state")).port(front(EDGE));
    (Engine::new(config.build().unwrap()).unwrap(), site)
}

fn listing(tenant: &Tenant, ca: Source, url: &str) -> PortConfig {
    tenant
        .port(EDGE)
        .client_validation(ClientValidation::require(ca).crl_url(url).missing_crl(CrlPolicy::Admit))
}
