//! The example `tenant_proxy`, with real clients before it and mutual TLS behind it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::{fs, io, thread};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use handclasp::config::{ClientValidation, PortConfig};
use handclasp_tests::pki::Ca;
use handclasp_tests::serve::{PATIENCE, Process, Signal, Site, get, wait_until};
use handclasp_tests::tenant::Tenant;
use handclasp_tests::tools::program;
use handclasp_tests::wire::{dial, loopback, tcp, try_tcp};

use crate::example_runner::Example;

#[test]
fn it_is_a_page_of_code() {
    assert!(include_str!("../../../../core/companions/axum/examples/tenant_proxy.rs").lines().count() < 120);
}

#[test]
fn curl_with_one_tenant_s_certificate_gets_nowhere_at_another_s_name() {
    let (Some(curl), Some(openssl)) = (program("curl"), program("openssl")) else { return };
    let proxy = Proxy::start();
    let port = proxy.process.address().port();
    let [a, b] = ["a", "b"].map(|name| format!("https://{name}.saas.test:{port}/"));
    // Each request is a list of further arguments. They share connections and tickets.
    let ask = |requests: &[&[&str]]| {
        let common = format!(
            "-sS -m60 --noproxy * --cacert servers.crt -E a.pem --connect-to ::127.0.0.1:{port} -o /dev/null \
             -w %{{http_version}}/%{{http_code}}/%{{num_connects}},"
        );
        let each =
            requests.iter().map(|request| Vec::from_iter(common.split(' ').chain(request.iter().copied())));
        let arguments = Vec::from_iter(each).join(&"--next");
        String::from_utf8(
            Command::new(&curl)
                .current_dir(proxy.site.path(""))
                .arg("-q")
                .args(arguments)
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap()
    };
    let as_b = "-HHost: b.saas.test";
    assert!(ask(&[&[&b]]).contains("/000/"));
    assert_eq!(ask(&[&["--http1.1", as_b, &a]]), "1.1/421/1,");
    assert_eq!(ask(&[&["--http1.1", "--request-target", &b, &a]]), "1.1/421/1,");
    assert!(proxy.seen.try_recv().is_err());

    assert_eq!(ask(&[&["--http2", "-HClient-Cert: forged", &a], &["--http2", as_b, &a]]), "2/200/1,2/421/0,");
    let (from, head) = proxy.seen.recv_timeout(PATIENCE).unwrap();
    let identity = format!("client-cert: :{}:\r\n", STANDARD.encode(&proxy.a.member.chain[0]));
    assert!(head.contains(&format!("host: a.saas.test:{port}\r\n")) && head.contains(&identity), "{head}");
    assert!(from == "CN=proxy" && !head.contains("forged"), "{from}: {head}");
    let closing = ["--http1.1", "-HConnection: close", &a];
    assert_eq!(ask(&[&closing, &["--http1.1", as_b, &a]]), "1.1/200/1,1.1/421/1,");
    proxy.seen.recv_timeout(PATIENCE).unwrap();
    assert!(proxy.metrics().contains("resumed=\"true\"} 1\n"), "{}", proxy.metrics());

    // curl offers a ticket only at the name that gave it.
    for version in ["-tls1_2", "-tls1_3"] {
        let visit = |name: &str, more: &[&str]| proxy.s_client(&openssl, name, &[&[version], more].concat());
        assert!(visit("a", &["-cert", "a.pem", "-sess_out", "ticket"]).contains("200 OK"));
        assert!(visit("a", &["-sess_in", "ticket"]).contains("200 OK"));
        assert!(!visit("b", &["-sess_in", "ticket", "-cert", "a.pem"]).contains("HTTP/1.1"));
    }
    assert!(proxy.seen.try_iter().all(|(_, head)| head.contains("host: a.saas.test")));
    assert!(
        proxy
            .metrics()
            .contains("handclasp_client_rejections_total{port=\"edge\",reason=\"unknown_issuer\"} 3\n")
    );
}

#[test]
fn tenants_follow_the_database_and_a_shutdown_finishes_the_request_under_way() {
    let mut proxy = Proxy::start();
    let (Proxy { site, a, b, .. }, c) = (&proxy, Tenant::new("c"));
    write_row(site, &c);
    wait_until("a new one is served", || proxy.serves(&c));
    site.write("db/c/ca.crt", &c.ca.pem()[..200]);
    wait_until("a broken one is not", || !proxy.serves(&c));
    proxy.process.wait_for_log("port c");
    site.write("db/b/ca.crl", b.ca.crl(&[&b.member]));
    wait_until("a revoked client is not", || !proxy.serves(b));
    fs::rename(site.path("db/b"), site.path("gone")).unwrap();
    wait_until("one has gone", || {
        proxy.metrics().contains("handclasp_tenants{port=\"edge\",closed=\"false\"} 2\n")
    });

    let (mut tls, mut answer) = (dial(proxy.process.address(), &a.client(), &a.host), String::new());
    proxy.seen.try_iter().for_each(drop);
    tls.write_all(b"POST / HTTP/1.1\r\nHost: a.saas.test\r\nContent-Length: 2\r\n\r\n1").unwrap();
    proxy.seen.recv_timeout(PATIENCE).unwrap();
    proxy.process.signal(Signal::INT);
    wait_until("it stops listening", || try_tcp(proxy.process.address()).is_err());
    tls.write_all(b"2").unwrap();
    tls.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 200") && proxy.process.wait().success(), "{answer}");
}

struct Proxy {
    site: Site,
    process: Process,
    a: Tenant,
    b: Tenant,
    /// Each request that reached the upstream: its client's subject, and its head.
    seen: Receiver<(String, String)>,
}

impl Proxy {
    fn start() -> Self {
        let (site, internal, [a, b]) = (Site::new(), Ca::new("internal"), ["a", "b"].map(Tenant::new));
        let own = internal.client("proxy");
        site.write("upstream/ca.crt", internal.pem())
            .write("upstream/client.crt", &own.chain_pem)
            .write("upstream/client.key", &own.key_pem);
        site.write("servers.crt", [a.ca.pem(), b.ca.pem()].concat()).write_leaf("a.pem", &a.member);
        [&a, &b].into_iter().for_each(|tenant| write_row(&site, tenant));
        let (address, seen) = upstream(&internal);
        let command =
            Example::command("tenant_proxy", &site.path(""), &["127.0.0.1:0", &address.to_string()]);
        let this = Self { process: site.spawn(command).listening(), site, a, b, seen };
        wait_until("both are in", || {
            this.metrics().contains("handclasp_tenants{port=\"edge\",closed=\"false\"} 2\n")
        });
        this
    }

    fn metrics(&self) -> String {
        let address =
            self.process.stdout().lines().find_map(|line| line.strip_prefix("metrics on ")?.parse().ok());
        address.map(|address| get(&mut tcp(address), "/metrics").unwrap().1).unwrap_or_default()
    }

    fn serves(&self, tenant: &Tenant) -> bool {
        let (mut tls, mut answer) =
            (dial(self.process.address(), &tenant.client(), &tenant.host), String::new());
        let _ =
            tls.write_all(request(&tenant.name).as_bytes()).and_then(|()| tls.read_to_string(&mut answer));
        answer.starts_with("HTTP/1.1 200")
    }

    fn s_client(&self, openssl: &Path, name: &str, more: &[&str]) -> String {
        let mut command = Command::new(openssl);
        command.current_dir(self.site.path("")).args([
            "s_client",
            "-quiet",
            "-connect",
            &self.process.address().to_string(),
        ]);
        command.args(["-servername", &format!("{name}.saas.test")]).args(more);
        let input = fs::File::open(self.site.write("request", request(name)).path("request")).unwrap();
        String::from_utf8_lossy(&command.stdin(input).stderr(Stdio::null()).output().unwrap().stdout).into()
    }
}

fn request(tenant: &str) -> String {
    format!("GET / HTTP/1.1\r\nHost: {tenant}.saas.test\r\nConnection: close\r\n\r\n")
}

fn write_row(site: &Site, Tenant { name, ca, server, .. }: &Tenant) {
    let columns = [
        ("server.crt", &*server.chain_pem),
        ("server.key", &server.key_pem),
        ("ca.crt", ca.pem()),
        ("ca.crl", &ca.crl(&[])),
    ];
    columns.iter().for_each(|(column, value)| _ = site.write(&format!("row/{column}"), value));
    fs::create_dir_all(site.path("db")).unwrap();
    fs::rename(site.path("row"), site.path("db").join(name)).unwrap();
}

/// It admits only clients of `ca`, and answers once it has a request's body.
fn upstream(ca: &Ca) -> (SocketAddr, Receiver<(String, String)>) {
    let port = PortConfig::named("upstream").certificate(ca.server(&["127.0.0.1"]).certificate());
    let port = handclasp_tests::port(port.client_validation(ClientValidation::require(ca.source())));
    let (listener, (tell, seen)) = (TcpListener::bind(loopback()).unwrap(), mpsc::channel());
    let address = listener.local_addr().unwrap();
    let answer = move |socket| -> io::Result<usize> {
        let (mut tls, mut head) =
            (BufReader::new(handclasp::stream::accept(&port, socket, None)?), String::new());
        while tls.read_line(&mut head)? > 2 {}
        let body = &mut [0; 2][..if head.starts_with("POST") { 2 } else { 0 }];
        let _ = tell.send((tls.get_ref().session().client().verified().unwrap().subject().to_owned(), head));
        tls.read_exact(body)?;
        tls.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")?;
        tls.get_mut().close_write()?;
        tls.read_to_end(&mut Vec::new())
    };
    // The proxy gives up a request at any point if its client is shut out meanwhile.
    thread::spawn(move || listener.incoming().flatten().map(answer).for_each(drop));
    (address, seen)
}
