//! How each server is configured: one worker, no access log, tickets on, and otherwise its defaults.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail};
use handclasp_bench::machine::Machine;
use handclasp_bench::peer::{BACKLOG, Backend, COPY_BUFFER};
use handclasp_bench::process::{Running, output};
use handclasp_cli::pki::Identity;

use crate::results::Unable;
use crate::rows::Service;
use crate::servers::{Kind, LOGGING, Program, README};

/// What every server of one row is given.
pub(crate) struct Setup<'a> {
    pub(crate) dir: &'a Path,
    pub(crate) client_ca: Option<&'a Identity>,
    pub(crate) service: Service,
    pub(crate) backend: Backend,
    pub(crate) connections: usize,
    pub(crate) no_avx512: bool,
}

impl Setup<'_> {
    /// Starts `program` on the server's core and waits until it listens.
    pub(crate) fn start(&self, program: &Program, machine: &Machine) -> Result<Running> {
        let log = self.dir.join(format!("{}.log", program.server.id));
        Running::start(machine, &log, |address| command(program, self, address))
    }

    /// The files have the names that the README's program looks for.
    pub(crate) fn write(&self, server: &Identity, server_ca: &Identity, client_crl: &str) -> Result<()> {
        fs::write(self.dir.join("server.crt"), &server.cert_pem)?;
        fs::write(self.dir.join("server.key"), &server.key_pem)?;
        // HAProxy looks for the key under this name.
        fs::write(self.dir.join("server.crt.key"), &server.key_pem)?;
        fs::write(self.dir.join("servers.crt"), &server_ca.cert_pem)?;
        if let Some(ca) = self.client_ca {
            fs::write(self.dir.join("ca.crt"), &ca.cert_pem)?;
            fs::write(self.dir.join("ca.crl"), client_crl)?;
        }
        Ok(())
    }

    fn if_validating(&self, text: &'static str) -> &'static str {
        if self.client_ca.is_some() { text } else { "" }
    }

    fn if_backend_tls(&self, text: &'static str) -> &'static str {
        if self.service == Service::BackendTls { text } else { "" }
    }
}

/// Writes the server's configuration, and returns the command that runs it in the setup's folder.
fn command(program: &Program, setup: &Setup, address: SocketAddr) -> Result<Command> {
    let mut command = Command::new(std::path::absolute(&program.path)?);
    command.current_dir(setup.dir);
    if setup.no_avx512 {
        // The bits of CPUID's leaf 7 for AVX-512's F, DQ, IFMA, CD, BW and VL.
        command.envs([("HANDCLASP_NO_AVX512", "1"), ("OPENSSL_ia32cap", "~0:~0xd0230000")]);
    }
    match program.server.kind {
        Kind::Handclasp => {
            let file = format!("{}.yaml", program.server.id);
            fs::write(setup.dir.join(&file), handclasp(setup, address))?;
            command.args(["serve", "--config", &file, "--workers", "1"]);
            if program.server.id == LOGGING {
                // Apart from the files that the other server watches, which must not pay for this one's log.
                fs::create_dir_all(setup.dir.join("logs"))?;
                command.arg("--access-log=logs/access.log");
            }
        }
        Kind::Peer(_) if program.server.id == README => _ = command.arg(address.to_string()),
        Kind::Peer(_) | Kind::Go if matches!(setup.service, Service::Passthrough | Service::BackendTls) => {
            bail!(Unable("it is no general proxy".to_owned()))
        }
        Kind::Peer(_) | Kind::Go => {
            command.args(["--listen", &address.to_string(), "--backend", &setup.backend.to_string()]);
            command.args(["--cert-file", "server.crt", "--key-file", "server.crt.key"]);
            command.args(setup.if_validating("--client-ca-file ca.crt").split_whitespace());
            command.args((setup.service == Service::Greet).then_some("--crl-file=ca.crl"));
            command.args(program.server.is_multi_thread().then_some("--multi-thread"));
        }
        Kind::Nginx => {
            fs::write(setup.dir.join("nginx.conf"), nginx(program, setup, address)?)?;
            command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(setup.dir);
        }
        Kind::Haproxy => {
            fs::write(setup.dir.join("haproxy.cfg"), haproxy(setup, address)?)?;
            command.args(["-db", "-f", "haproxy.cfg"]);
        }
    }
    Ok(command)
}

fn handclasp(setup: &Setup, address: SocketAddr) -> String {
    let validation = setup.if_validating("client_validation: {mode: require, ca_files: [ca.crt]}\n");
    let mode = match setup.service {
        Service::Passthrough => "mode: passthrough",
        _ => "certificates: [{cert_file: server.crt, key_file: server.crt.key}]",
    };
    let backend_tls = setup.if_backend_tls("backend_tls: {ca_file: servers.crt, server_name: localhost}");
    format!(
        "{validation}ports:
  - listen: {address}
    listeners:
      - {mode}
        backend: \"{}\"
        {backend_tls}
",
        setup.backend
    )
}

fn nginx(program: &Program, setup: &Setup, address: SocketAddr) -> Result<String> {
    // It starts closing idle connections when a sixteenth of its slots are left.
    let slots = setup.connections + setup.connections / 8;
    // `user` matters only under root, where the default names a group that Debian does not have.
    let process = format!(
        "daemon off; worker_processes 1; user daemon; pid nginx.pid; error_log stderr;
events {{ worker_connections {slots}; }}"
    );
    if setup.service == Service::Passthrough {
        // Many builds lack `ssl_preread`, so it is spared reading the hello.
        return Ok(format!(
            "{}\n{process}
stream {{ server {{
    listen {address} deferred backlog={BACKLOG}; proxy_pass {}; proxy_buffer_size {COPY_BUFFER};
}} }}
",
            load_stream_module(program)?,
            setup.backend
        ));
    }
    let scheme = if setup.service == Service::BackendTls { "https" } else { "http" };
    let backend_tls = setup.if_backend_tls(
        "proxy_ssl_verify on; proxy_ssl_trusted_certificate servers.crt; proxy_ssl_name localhost;
            proxy_ssl_server_name on; proxy_ssl_protocols TLSv1.3; proxy_ssl_conf_command Groups X25519;",
    );
    let validation = setup.if_validating("ssl_verify_client on; ssl_client_certificate ca.crt;");
    let service = match setup.backend {
        Backend::Echo | Backend::Greet => bail!(no_echo()),
        Backend::Ok => "return 200 ok;".to_owned(),
        // After an upgrade nginx relays bytes as its stream module does, which many builds lack.
        Backend::Proxy(backend) => format!(
            "location / {{
            proxy_pass {scheme}://{backend}; proxy_http_version 1.1; {backend_tls}
            proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
            proxy_buffering off; proxy_buffer_size {COPY_BUFFER}; proxy_buffers 4 {COPY_BUFFER};
        }}"
        ),
    };
    Ok(format!(
        "{process}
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

fn load_stream_module(nginx: &Program) -> Result<String> {
    let about = output(Command::new(&nginx.path).arg("-V"))?;
    let option = |name| about.split_whitespace().find_map(|word| word.strip_prefix(name));
    let folder = Path::new(option("--prefix=").unwrap_or_default())
        .join(option("--modules-path=").unwrap_or("modules"));
    let module = folder.join("ngx_stream_module.so");
    match module.is_file() {
        true => Ok(format!("load_module {};", module.display())),
        false if about.split_whitespace().any(|word| word == "--with-stream") => Ok(String::new()),
        false => bail!(Unable("it has no stream module".to_owned())),
    }
}

fn haproxy(setup: &Setup, address: SocketAddr) -> Result<String> {
    let validation = setup.if_validating("verify required ca-file ca.crt");
    let (tuning, service) = match setup.backend {
        Backend::Echo | Backend::Greet => bail!(no_echo()),
        Backend::Ok => (
            String::new(),
            "mode http\n    http-request return status 200 content-type text/plain string ok".into(),
        ),
        Backend::Proxy(backend) => {
            let tls = setup.if_backend_tls("ssl ca-file servers.crt verifyhost localhost sni str(localhost)");
            (format!("tune.bufsize {COPY_BUFFER}"), format!("mode tcp\n    server backend {backend} {tls}"))
        }
    };
    let (tls, routing) = match setup.service {
        Service::Passthrough => {
            ("", "tcp-request inspect-delay 5s\n    tcp-request content accept if { req.ssl_sni localhost }")
        }
        _ => ("ssl crt server.crt", ""),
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
    bind {address} {tls} defer-accept backlog {BACKLOG} {validation}
    {routing}
    {service}
",
        setup.connections
    ))
}

fn no_echo() -> Unable {
    Unable("it has no echo service".to_owned())
}
