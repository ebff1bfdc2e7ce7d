//! A real gRPC client: Python's.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use handclasp::Engine;
use handclasp::config::{Config, Limits, ListenerConfig, PortConfig};

use crate::pki::Ca;
use crate::serve::{Process, Site};
use crate::tools::program_where;
use crate::wire::PATIENCE;

#[derive(Debug)]
pub struct Grpc {
    python: PathBuf,
    /// The client trusts its `ca.crt`, and presents its `client.pem` if there is one.
    pub site: Site,
    pub ca: Ca,
}

impl Grpc {
    /// Without one, the test should return.
    pub fn find() -> Option<Self> {
        let probe = "-cimport grpc; print(grpc.__name__)";
        let python = program_where("python3", "Python with grpcio", probe, |said| said.trim() == "grpc")?;
        let (site, ca) = (Site::new(), Ca::new("ca"));
        site.write("ca.crt", ca.pem());
        Some(Self { python, site, ca })
    }

    /// Its port `https` has listeners for `a.test` and `b.test`. Their certificate covers `c.test` too.
    pub fn engine(&self) -> Engine {
        let (leaf, mut limits) = (self.ca.server(&["a.test", "b.test", "c.test"]), Limits::default());
        (limits.handshake_timeout, limits.drain_timeout) = (PATIENCE * 2, PATIENCE * 2);
        let listener = |name: &str| {
            ListenerConfig::new().hostname(name.parse().unwrap()).certificate(leaf.certificate())
        };
        let port =
            PortConfig::named("https").alpn(["h2"]).listener(listener("a.test")).listener(listener("b.test"));
        Engine::new(Config::builder().port(port).limits(limits).build().unwrap()).unwrap()
    }

    /// What a health check comes to, on a connection for `name`.
    pub fn check(&self, address: SocketAddr, name: &str, authority: &str) -> String {
        let mut client = self.start("check", address, name, authority);
        assert!(client.wait().success());
        client.stdout().trim().to_owned()
    }

    pub fn start(&self, method: &str, address: SocketAddr, name: &str, authority: &str) -> Process {
        let mut command = Command::new(&self.python);
        command.args(["-c", include_str!("grpc_health.py"), method, &address.to_string(), name, authority]);
        command.current_dir(self.site.path(""));
        self.site.spawn(command)
    }
}
