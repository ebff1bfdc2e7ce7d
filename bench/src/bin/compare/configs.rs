//! How each server is configured: one worker, no access log, tickets on, and otherwise its defaults.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail};
use handclasp_bench::machine::Machine;
use handclasp_bench::peer::{BACKLOG, Backend, COPY_BUFFER};
use handclasp_bench::process::Running;
use handclasp_cli::pki::Identity;

use crate::results::Unable;
use crate::servers::{Kind, Program};

/// What every server of one row is given.
pub(crate) struct Setup {
    pub(crate) dir: PathBuf,
    validates_clients: bool,
    backend: Backend,
    connections: usize,
}

impl Setup {
    /// Starts `program` on the server's core and waits until it listens.
    pub(crate) fn start(&self, program: &Program, machine: &Machine) -> Result<Running> {
        let log = self.dir.join(format!("{}.log", program.server.id));
        Running::start(machine, &log, |address| command(program, self, address))
    }

    pub(crate) fn write(
        dir: &Path,
        server: &Identity,
        client_ca: Option<&Identity>,
        backend: Backend,
        connections: usize,
    ) -> Result<Self> {
        fs::write(dir.join("server.crt"), &server.cert_pem)?;
        // HAProxy looks for the key under this name.
        fs::write(dir.join("server.crt.key"), &server.key_pem)?;
        if let Some(ca) = client_ca {
            fs::write(dir.join("clients.crt"), &ca.cert_pem)?;
        }
        Ok(Self { dir: dir.to_owned(), validates_clients: client_ca.is_some(), backend, connections })
    }

    fn if_validating(&self, text: &'static str) -> &'static str {
        if self.validates_clients { text } else { "" }
    }
}

/// Writes the server's configuration, and returns the command that runs it in the setup's folder.
fn command(program: &Program, setup: &Setup, address: SocketAddr) -> Result<Command> {
    let mut command = Command::new(std::path::absolute(&program.path)?);
    command.current_dir(&setup.dir);
    match program.server.kind {
        Kind::Handclasp => {
            let file = format!("{}.yaml", program.server.id);
            fs::write(setup.dir.join(&file), handclasp(setup, address))?;
            command.args(["serve", "--config", &file, "--workers", "1"]);
            if program.server.id == crate::servers::LOGGING {
                // Apart from the files that the other server watches, which must not pay for this one's log.
                fs::create_dir_all(setup.dir.join("logs"))?;
                command.arg("--access-log=logs/access.log");
            }
        }
        Kind::Peer(_) | Kind::Go => {
            command.args(["--listen", &address.to_string(), "--backend", &setup.backend.to_string()]);
            command.args(["--cert-file", "server.crt", "--key-file", "server.crt.key"]);
            command.args(setup.if_validating("--client-ca-file clients.crt").split_whitespace());
            command.args(program.server.is_multi_thread().then_some("--multi-thread"));
        }
        Kind::Nginx => {
            fs::write(setup.dir.join("nginx.conf"), nginx(setup, address)?)?;
            command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(&setup.dir);
        }
        Kind::Haproxy => {
            fs::write(setup.dir.join("haproxy.cfg"), haproxy(setup, address)?)?;
            command.args(["-db", "-f", "haproxy.cfg"]);
        }
    }
    Ok(command)
}

fn handclasp(setup: &Setup, address: SocketAddr) -> String {
    let validation = setup.if_validating("client_validation: {mode: require, ca_files: [clients.crt]}\n");
    format!(
        "{validation}ports:
  - listen: {address}
    listeners:
      - certificates: [{{cert_file: server.crt, key_file: server.crt.key}}]
        backend: \"{}\"
",
        setup.backend
    )
}

fn nginx(setup: &Setup, address: SocketAddr) -> Result<String> {
    let validation = setup.if_validating("ssl_verify_client on; ssl_client_certificate clients.crt;");
    let service = match setup.backend {
        Backend::Echo => bail!(no_echo()),
        Backend::Ok => "return 200 ok;".to_owned(),
        // After an upgrade nginx relays bytes as its stream module does, which many builds lack.
        Backend::Proxy(backend) => format!(
            "location / {{
            proxy_pass http://{backend}; proxy_http_version 1.1;
            proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
            proxy_buffering off; proxy_buffer_size {COPY_BUFFER}; proxy_buffers 4 {COPY_BUFFER};
        }}"
        ),
    };
    // nginx starts closing idle connections when a sixteenth of its slots are left.
    let slots = setup.connections + setup.connections / 8;
    // `user` matters only under root, where the default names a group that Debian does not have.
    Ok(format!(
        "daemon off; worker_processes 1; user daemon; pid nginx.pid; error_log stderr;
events {{ worker_connections {slots}; }}
http {{
    access_log off; server_tokens off;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
    uwsgi_temp_path tmp; scgi_temp_path tmp;
    server {{
        listen {address} ssl deferred backlog={BACKLOG};
        ssl_certificate server.crt; ssl_certificate_key server.crt.key;
        ssl_protocols TLSv1.2 TLSv1.3; ssl_session_tickets on; {validation}
        {service}
    }}
}}
"
    ))
}

fn haproxy(setup: &Setup, address: SocketAddr) -> Result<String> {
    let validation = setup.if_validating("verify required ca-file clients.crt");
    let (tuning, service) = match setup.backend {
        Backend::Echo => bail!(no_echo()),
        Backend::Ok => (
            String::new(),
            "mode http\n    http-request return status 200 content-type text/plain string ok".into(),
        ),
        Backend::Proxy(backend) => {
            (format!("tune.bufsize {COPY_BUFFER}"), format!("mode tcp\n    server backend {backend}"))
        }
    };
    Ok(format!(
        "global
    nbthread 1
    maxconn {}
    {tuning}
listen compare
    timeout connect 10s
    timeout client 5m
    timeout server 5m
    bind {address} ssl crt server.crt defer-accept backlog {BACKLOG} {validation}
    {service}
",
        setup.connections
    ))
}

fn no_echo() -> Unable {
    Unable("it has no echo service".to_owned())
}
