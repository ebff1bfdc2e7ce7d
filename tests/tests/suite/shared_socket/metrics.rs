//! However many tenants there are, only a few have series of their own.

use std::time::SystemTime;

use handclasp::config::{CertificateConfig, ClientValidation, ListenerConfig, PortConfig, Source};
use handclasp_prometheus::Metrics;
use handclasp_tests::client::Client;
use handclasp_tests::mtls::{crl, expiring};
use handclasp_tests::pki::DAY;
use handclasp_tests::serve::{Site, connect, get};
use handclasp_tests::tenant::Tenant;
use handclasp_tests::web::Web;
use handclasp_tests::wire::Reserved;

use super::{EDGE, Edge};

#[test]
fn tenants_count_on_their_front_and_the_worst_few_are_named() {
    let edge = Edge::new();
    let Edge { a, b, .. } = &edge;
    let named = |name: &str, certificate: CertificateConfig, validation| {
        let listener = ListenerConfig::new().hostname(format!("{name}.saas.test").parse().unwrap());
        PortConfig::named(name)
            .via(EDGE)
            .client_validation(validation)
            .listener(listener.certificate(certificate))
    };
    let sound = || ClientValidation::require(a.ca.source()).crl(crl(&a.ca, &[]));
    let add = |numbers: std::ops::Range<usize>| {
        for number in numbers {
            let validation =
                if number % 2 == 0 { sound() } else { ClientValidation::require(Source::bytes("ca", "")) };
            edge.put(named(&format!("t{number}"), a.ca.server(&["*.saas.test"]).certificate(), validation));
        }
        Metrics::new(&edge.engine).text()
    };
    let (few, many) = (add(0..50), add(50..150));
    assert_eq!(few.lines().count(), many.lines().count());

    edge.put(named("zz", expiring(&a.ca, "soon", SystemTime::now() + DAY).certificate(), sound()));
    assert_eq!(
        [edge.says(&a.client(), &a.host), edge.says(&a.client(), &b.host)],
        ["verified", "refused unknown_issuer"]
    );
    edge.engine.remove_port("a");
    let page = Metrics::new(&edge.engine).text();
    for line in [
        "handclasp_tenants{port=\"edge\",closed=\"false\"} 77\n",
        "handclasp_tenants{port=\"edge\",closed=\"true\"} 75\n",
        "handclasp_port_closed{port=\"edge\"} 0\n",
        "handclasp_port_closed{port=\"t1\"} 1\n",
        "handclasp_certificates{port=\"edge\",expired=\"false\"} 153\n",
        "handclasp_certificate_expiry_timestamp_seconds{port=\"zz\",",
        "handclasp_certificate_expiry_timestamp_seconds{port=\"edge\",",
        "handclasp_client_rejections_total{port=\"edge\",reason=\"unknown_issuer\"} 1\n",
        "handclasp_handshake_duration_seconds_count{port=\"edge\"} 1\n",
    ] {
        assert!(page.contains(line), "{line} is not in\n{page}");
    }
    assert_eq!(page.matches("handclasp_handshake_duration_seconds_count").count(), 1);
}

#[test]
fn serve_sums_its_tenants_backends_and_names_those_that_are_down() {
    let (site, webs, down) = (Site::new(), [Web::start(None), Web::start(None)], Reserved::new());
    site.write_leaf("site.pem", &Tenant::new("a").server);
    let mut yaml = "ports:\n- {name: edge, listen: '127.0.0.1:0', listeners: [{hostname: '*.saas.test', mode: delegate}]}\n".to_owned();
    for (name, backend) in [("a", webs[0].address), ("b", webs[1].address), ("c", down.address)] {
        let listener = format!(
            "{{hostname: {name}.saas.test, certificates: [{{cert_file: site.pem}}], backend: '{backend}'}}"
        );
        yaml += &format!("- {{name: {name}, via: edge, listeners: [{listener}]}}\n");
    }
    let server = site.serve_yaml(&yaml, &["--admin", "127.0.0.1:0"]);
    let visit = |name| {
        connect(&Client::default(), server.address(), &format!("{name}.saas.test"))
            .and_then(|mut tls| get(&mut tls, "/"))
    };
    assert_eq!(["a", "b", "c"].map(|name| visit(name).is_ok()), [true, true, false]);
    assert_eq!(webs.each_ref().map(|web| web.requests().len()), [1, 1]);

    server.await_metric("backend_connections_total{port=\"edge\",backend=\"tenants\"}", 2);
    server.await_metric(&format!("backend_up{{port=\"c\",backend=\"{}\"}}", down.address), 0);
    let page = server.admin_get("/metrics").1;
    let of_backends = Vec::from_iter(
        page.lines().filter(|line| line.starts_with("handclasp_backend_") && !line.contains("\"edge\"")),
    );
    assert_eq!(of_backends.len(), 1, "{of_backends:?}");
}
