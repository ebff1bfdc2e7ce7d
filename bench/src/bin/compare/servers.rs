//! The servers that can be compared, and finding or building each.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use handclasp_bench::process::{find_tool, output, workspace_binary};
use handclasp_cli::load::Version;

use crate::rows::{Load, Metric, Row, Service};

/// To add a server of our own, write a binary around `handclasp_bench::peer::serve` and list it as a `Peer`.
pub(crate) static SERVERS: &[Server] = &[
    Server { id: README, label: "The README's program", kind: Kind::Peer("peer-readme") },
    Server { id: HANDCLASP, label: "Handclasp", kind: Kind::Handclasp },
    Server { id: LOGGING, label: "Handclasp with an access log", kind: Kind::Handclasp },
    Server { id: "handclasp-tokio", label: "Handclasp on tokio", kind: Kind::Peer("peer-handclasp-tokio") },
    Server { id: TOKIO_RUSTLS, label: "tokio-rustls", kind: Kind::Peer("peer-tokio-rustls") },
    Server {
        id: HANDCLASP_MULTI,
        label: "Handclasp on tokio, multi-thread",
        kind: Kind::Peer("peer-handclasp-tokio"),
    },
    Server {
        id: TOKIO_RUSTLS_MULTI,
        label: "tokio-rustls, multi-thread",
        kind: Kind::Peer("peer-tokio-rustls"),
    },
    Server { id: TUNED, label: "tokio-rustls, tuned", kind: Kind::Peer("peer-tokio-rustls-tuned") },
    Server { id: GRAVIOLA, label: "tokio-rustls, graviola", kind: Kind::Peer("peer-tokio-rustls-graviola") },
    Server { id: S2N, label: "s2n-tls", kind: Kind::Peer("peer-s2n") },
    Server { id: BORING, label: "BoringSSL", kind: Kind::Peer("peer-boring") },
    Server { id: "nginx", label: "nginx", kind: Kind::Nginx },
    Server { id: "go", label: "Go crypto/tls", kind: Kind::Go },
    Server { id: "haproxy", label: "HAProxy", kind: Kind::Haproxy },
    Server { id: FLOOR, label: "Floor", kind: Kind::Peer("peer-bare-tcp") },
];

pub(crate) struct Server {
    pub(crate) id: &'static str,
    pub(crate) label: &'static str,
    pub(crate) kind: Kind,
}

impl Server {
    /// Whether it has the runtime of `#[tokio::main]`.
    pub(crate) fn is_multi_thread(&self) -> bool {
        self.id.ends_with("-multi") || self.id == README
    }

    pub(crate) fn takes_part_in(&self, row: &Row) -> bool {
        match (self.id, row.service) {
            (id, Service::Greet) => [README, TOKIO_RUSTLS_MULTI].contains(&id),
            (README, _) => false,
            (FLOOR, service) => {
                (service, row.metric, row.version) == (Service::Ok, Metric::Cpu, Version::Tls13)
                    && !matches!(row.load, Load::Waiting(_))
            }
            _ => true,
        }
    }

    /// The server that it is measured against: tokio-rustls, on the same runtime if it is on tokio.
    pub(crate) fn baseline(&self) -> &'static str {
        if self.is_multi_thread() && self.id != TOKIO_RUSTLS_MULTI {
            TOKIO_RUSTLS_MULTI
        } else {
            TOKIO_RUSTLS
        }
    }

    /// Finds or builds the program. `None` means that it is not installed.
    pub(crate) fn prepare(
        &'static self,
        handclasp: Option<&Path>,
        scratch: &Path,
    ) -> Result<Option<Program>> {
        let (path, version) = match self.kind {
            Kind::Handclasp => {
                let path = match handclasp {
                    Some(path) => path.to_owned(),
                    None => workspace_binary("handclasp-cli", "handclasp", "")?,
                };
                let version = output(Command::new(&path).arg("--version"))?;
                (path, format!("{}, `serve --workers 1`", version.trim()))
            }
            Kind::Peer(_) if self.id == BORING && find_tool("cmake").is_none() => return Ok(None),
            Kind::Peer(binary) => {
                let feature = if [S2N, BORING, GRAVIOLA].contains(&self.id) { self.id } else { "" };
                (workspace_binary("handclasp-bench", binary, feature)?, self.peer_version())
            }
            Kind::Nginx | Kind::Haproxy | Kind::Go => {
                let Some(tool) = find_tool(self.id) else { return Ok(None) };
                self.prepare_tool(tool, scratch)?
            }
        };
        Ok(Some(Program { server: self, path, version }))
    }

    fn prepare_tool(&self, tool: PathBuf, scratch: &Path) -> Result<(PathBuf, String)> {
        if self.kind == Kind::Go {
            let (source, binary) = (scratch.join("server.go"), scratch.join("go-server"));
            fs::write(&source, include_str!("../../../peers/server.go"))?;
            eprintln!("building: the Go server");
            let settings = [("CGO_ENABLED", "0"), ("GOTOOLCHAIN", "local")];
            output(Command::new(&tool).envs(settings).args(["build", "-o"]).args([&binary, &source]))?;
            let version = output(Command::new(&tool).envs(settings).args(["env", "GOVERSION"]))?;
            return Ok((binary, version.trim().to_owned()));
        }
        let (flag, marker) = if self.kind == Kind::Nginx { ("-V", "nginx/") } else { ("-vv", "version ") };
        let about = output(Command::new(&tool).arg(flag))?;
        let word = |text: &str| text.split([' ', '\n']).next().unwrap_or_default().to_owned();
        let own = about.split_once(marker).map(|(_, rest)| word(rest)).unwrap_or_default();
        // Both name the library that they were built with, and after it the one that they run with.
        let library = about.rsplit("OpenSSL ").find(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
        let library = library.map(|rest| format!(", OpenSSL {}", word(rest))).unwrap_or_default();
        let debug = if about.contains("--with-debug") { ", built `--with-debug`" } else { "" };
        Ok((tool, format!("{own}{library}{debug}")))
    }

    fn peer_version(&self) -> String {
        let locked = |name: &str| {
            let entry =
                include_str!("../../../../Cargo.lock").split_once(&format!("\"{name}\"\nversion = \""));
            entry.and_then(|(_, rest)| rest.split('"').next()).unwrap_or("unknown")
        };
        let rustls = format!("rustls {}", locked("rustls"));
        match self.id {
            TOKIO_RUSTLS | TOKIO_RUSTLS_MULTI => {
                format!("{}, {rustls}, system allocator, two tickets", locked("tokio-rustls"))
            }
            TUNED => format!("{}, {rustls}, mimalloc, one ticket", locked("tokio-rustls")),
            GRAVIOLA => format!("{rustls}, graviola {}, mimalloc, one ticket", locked("graviola")),
            S2N => format!("s2n-tls-tokio {}, mimalloc", locked("s2n-tls-tokio")),
            BORING => {
                format!("boring {}, tokio-boring {}, mimalloc", locked("boring"), locked("tokio-boring"))
            }
            FLOOR => "the same round trips over bare TCP, plus the row's public-key operations".to_owned(),
            _ => rustls,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Handclasp,
    /// A binary of this package. All but the README's take the flags of `handclasp_bench::peer::Args`.
    Peer(&'static str),
    Nginx,
    Go,
    Haproxy,
}

/// A server that is ready to start.
pub(crate) struct Program {
    pub(crate) server: &'static Server,
    pub(crate) path: PathBuf,
    pub(crate) version: String,
}

pub(crate) const HANDCLASP: &str = "handclasp";
pub(crate) const HANDCLASP_MULTI: &str = "handclasp-tokio-multi";
pub(crate) const README: &str = "readme";
pub(crate) const LOGGING: &str = "handclasp-access-log";
pub(crate) const TOKIO_RUSTLS: &str = "tokio-rustls";
const TOKIO_RUSTLS_MULTI: &str = "tokio-rustls-multi";
const TUNED: &str = "tokio-rustls-tuned";
/// These are also the features that build them.
const GRAVIOLA: &str = "graviola";
const S2N: &str = "s2n";
const BORING: &str = "boring";
pub(crate) const FLOOR: &str = "floor";
