//! What `serve` will not do for a backend that is wrong, or that was forgotten.

use serde_json::json;

use super::*;

#[test]
fn no_backend_leads_to_the_admin_port() {
    let (site, _) = site();
    let server = site.serve_yaml(&yaml("", "", ""), &WITH_ADMIN);
    let number = server.admin_address().port();
    for host in ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"] {
        site.write("handclasp.yaml", yaml("", "", &format!("backend: '{host}:{number}'")));
        server.reload();
        let answer =
            connect(&Client::default(), server.address(), NAME).and_then(|mut tls| get(&mut tls, "/metrics"));
        assert!(answer.is_err(), "{host}");
    }
    server.wait_for_log("is this server's admin port");
}

#[test]
fn a_port_may_pass_clients_to_another_but_not_in_a_circle() {
    let (site, _) = site();
    let passing = |to: SocketAddr| json!({"mode": "passthrough", "backend": to.to_string()});
    let ending = json!({"certificates": [{"cert_file": "server.pem"}]});
    let ports = |a, b| {
        let port = |name, listener| json!({"name": name, "listen": "127.0.0.1:0", "listeners": [listener]});
        json!({"limits": {"max_connections": 100}, "ports": [port("a", a), port("b", b)]}).to_string()
    };
    let server = site.serve_yaml(&ports(ending.clone(), ending.clone()), &["--access-log=log"]);
    let [a, b] = server.addresses()[..] else { panic!() };
    let connections = || std::fs::read_to_string(site.path("log")).unwrap().lines().count();
    for (second, first_leads_to, is_served, total) in
        [(ending.clone(), b, true, 2), (ending, a, false, 3), (passing(a), b, false, 5)]
    {
        site.write("handclasp.yaml", ports(passing(first_leads_to), second));
        server.reload();
        let answer = connect(&Client::default(), a, NAME).and_then(|mut tls| get(&mut tls, "/"));
        assert_eq!(answer.is_ok(), is_served);
        wait_until("they are logged", || connections() >= total);
        assert_eq!(connections(), total);
    }
}

#[test]
fn check_finds_a_backend_that_is_its_own_port() {
    let site = Site::new();
    for (listen, backend, code) in
        [("127.0.0.1:8443", 8443, 1), ("[::]:8443", 8443, 1), ("127.0.0.1:8443", 8444, 0)]
    {
        let listener = json!({"mode": "passthrough", "backend": format!("127.0.0.1:{backend}")});
        site.write("c.yaml", json!({"ports": [{"listen": listen, "listeners": [listener]}]}).to_string());
        let (exit, output, _) = site.run(&["check", "--config=c.yaml"]);
        assert_eq!((exit, output.contains("this port itself")), (code, code == 1), "{output}");
    }
}

#[test]
fn a_built_in_backend_acknowledges_no_upload() {
    let (site, _) = site();
    for backend in ["", "backend: 'builtin:ok'"] {
        let server = site.serve_yaml(&yaml("", "", backend), &[]);
        for (method, status) in [("POST", 405), ("PUT", 405), ("DELETE", 405), ("GET", 200), ("HEAD", 200)] {
            let mut tls = open(&server);
            write!(tls, "{method} /orders HTTP/1.1\r\nContent-Length: 2\r\n\r\n{{}}").unwrap();
            expect(&mut tls, &format!("HTTP/1.1 {status}"));
        }
    }
}

#[test]
fn an_expiring_crl_shows_in_the_log_and_the_metrics() {
    let ((site, ca), soon) = (site(), std::time::SystemTime::now() + Duration::from_secs(3600));
    site.write("ca.crl", ca.crl_until(&[], soon));
    let server = site
        .serve_yaml(&yaml("client_validation: {ca_files: ca.crt, crl_files: ca.crl}", "", ""), &WITH_ADMIN);
    server.wait_for_log("crl_expiring");
    let series = r#"crl_expiring{port="p",issuer="CN=CA",file="ca.crl"}"#;
    server.await_metric(series, 1);
    site.write("ca.crl", ca.crl(&[]));
    server.await_metric(series, 0);
}
