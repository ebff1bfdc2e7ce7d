//! Pebble, Let's Encrypt's test CA, with a DNS server for which every name is this machine's loopback.

use std::net::SocketAddr;
use std::process::Command;

use serde_json::{Value, json};

use crate::client::Client;
use crate::pki::Ca;
use crate::serve::{Process, Site, connect, get, wait_until};
use crate::tools::program_where;
use crate::wire::Reserved;

#[derive(Debug)]
pub struct Pebble {
    /// It has `test-ca.crt`, for the directory's server, and `root.crt`, for what is issued.
    pub site: Site,
    /// Whose certificate the directory's server has.
    pub ca: Ca,
    server: Option<Process>,
    _dns: Process,
    /// Which it asks, from its next start.
    pub dns_server: SocketAddr,
    /// Where it validates, its API, its management, and those of the DNS server.
    ports: [Reserved; 5],
}

impl Pebble {
    /// `settings` join its configuration. None if a program is missing.
    pub fn start(settings: &Value) -> Option<Self> {
        let find = |name| program_where(name, name, "-h", |_| true);
        let (_, dns_program) = (find("pebble")?, find("pebble-challtestsrv")?);
        let (site, ca, ports) = (Site::new(), Ca::new("directory"), [(); 5].map(|()| Reserved::new()));
        let [validated, api, management, dns, dns_management] = ports.each_ref().map(|port| port.address);
        let mut config = json!({
            "listenAddress": api, "managementListenAddress": management, "tlsPort": validated.port(), "httpPort": validated.port(),
            "certificate": "directory.pem", "privateKey": "directory.pem",
        });
        config.as_object_mut()?.extend(settings.as_object()?.clone());
        site.write("pebble.json", json!({"pebble": config}).to_string())
            .write("test-ca.crt", ca.pem())
            .write_leaf("directory.pem", &ca.server(&["127.0.0.1"]));
        let mut command = Command::new(dns_program);
        command.args(["-http01=", "-https01=", "-tlsalpn01=", "-defaultIPv6="]);
        command.args([format!("-dns01={dns}"), format!("-management={dns_management}")]);
        let dns_server = site.spawn(command).quiet();
        wait_until("the DNS server listens", || std::net::TcpStream::connect(dns).is_ok());
        let mut this = Self { site, ca, server: None, _dns: dns_server, dns_server: dns, ports };
        this.restart();
        Some(this)
    }

    /// It forgets every account, and has a new root. It refuses half of all nonces, and reuses no authorization.
    pub fn restart(&mut self) {
        self.stop();
        let mut command = Command::new(program_where("pebble", "pebble", "-h", |_| true).unwrap());
        command
            .current_dir(self.site.path(""))
            .arg("-config=pebble.json")
            .arg(format!("-dnsserver={}", self.dns_server));
        command.envs([
            ("PEBBLE_VA_NOSLEEP", "1"),
            ("PEBBLE_WFE_NONCEREJECT", "50"),
            ("PEBBLE_AUTHZREUSE", "0"),
        ]);
        let mut server = self.site.spawn(command);
        wait_until("Pebble answers", || {
            server.assert_running();
            self.get(1, "/dir").is_some() && self.get(2, "/roots/0").is_some()
        });
        self.site.write("root.crt", self.get(2, "/roots/0").unwrap());
        self.server = Some(server.quiet());
    }

    pub fn stop(&mut self) {
        self.server = None;
    }

    /// Where it validates, for a server to listen on.
    pub fn validated(&self) -> SocketAddr {
        self.ports[0].address
    }

    pub fn directory_url(&self) -> String {
        format!("https://{}/dir", self.ports[1].address)
    }

    pub fn directory(&self) -> Value {
        self.get(1, "/dir").unwrap().parse().unwrap()
    }

    /// How many certificates it has issued, and how many accounts it has.
    pub fn counts(&self) -> (usize, usize) {
        let log = self.server.as_ref().unwrap().stdout();
        (log.matches("Issued certificate serial").count(), log.matches("accounts in memory").count())
    }

    pub fn orders(&self) -> usize {
        self.server.as_ref().unwrap().stdout().matches("orders in the db").count()
    }

    /// Where the records of its own DNS server are changed.
    pub fn dns_management(&self) -> SocketAddr {
        self.ports[4].address
    }

    fn get(&self, port: usize, path: &str) -> Option<String> {
        let mut tls = connect(&Client::default(), self.ports[port].address, "127.0.0.1").ok()?;
        let (_, body) = get(&mut tls, path).ok()?;
        // Its directory names itself by the request's host.
        Some(body.replace("https://test", &format!("https://{}", self.ports[port].address)))
    }
}
