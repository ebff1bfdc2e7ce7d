//! `--upgrade`, from one process to the next. Only Linux has it.
#![cfg(target_os = "linux")]

use std::env;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::process::{self, Command};

use handclasp_pingora::TlsService;
use handclasp_tests::client::Client;
use handclasp_tests::companion::engine_with;
use handclasp_tests::serve::{Process, Site, connect, under_load};
use handclasp_tests::wire::{loopback, try_tcp, wait_until};
use pingora_core::server::Server;
use pingora_core::server::configuration::{Opt, ServerConf};
use pingora_core::upstreams::peer::HttpPeer;
use pingora_proxy::{ProxyHttp, Session, http_proxy};
use rustix::process::Signal;

#[test]
fn an_upgrade_under_load_loses_no_request() {
    // This test is also the server, in the processes that it starts.
    if let Ok(address) = env::var(ADDRESS) {
        serve(address.parse().unwrap());
    }
    let site = Site::new();
    let mut old = start(&site, loopback()).listening();
    let (address, mut new) = (old.address(), None);
    assert_eq!(who_answers(address).unwrap(), old.pid());
    under_load(
        || who_answers(address).map(drop),
        || {
            new = Some(start(&site, address));
            wait_until("the new one asks for the sockets", || site.path(UPGRADE_SOCKET).exists());
            old.signal(Signal::QUIT);
            assert!(old.wait().success());
        },
    );
    let mut new = new.unwrap();
    assert_eq!(who_answers(address).unwrap(), new.pid());

    // The copy that is kept for the next upgrade must not hold the port open through the grace period.
    new.signal(Signal::TERM);
    wait_until("the port is closed", || try_tcp(address).is_err());
    new.assert_running();
}

fn who_answers(address: SocketAddr) -> io::Result<u32> {
    let mut tls = connect(&Client::default(), address, "a.test")?;
    tls.write_all(b"GET / HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n")?;
    let answer = io::read_to_string(tls)?;
    answer.split_once("\r\n\r\n").and_then(|(_, body)| body.parse().ok()).ok_or(io::Error::other(answer))
}

fn start(site: &Site, address: SocketAddr) -> Process {
    let mut command = Command::new(env::current_exe().unwrap());
    command.arg("--nocapture").env(ADDRESS, address.to_string()).current_dir(site.path(""));
    site.spawn(command)
}

/// Port 0 is for the first process, and any other for the one that takes over.
fn serve(address: SocketAddr) -> ! {
    let upgrade = address.port() != 0;
    let conf = ServerConf {
        upgrade_sock: UPGRADE_SOCKET.to_owned(),
        grace_period_seconds: Some(if upgrade { 600 } else { 5 }),
        ..ServerConf::default()
    };
    let mut server = Server::new_with_opt_and_conf(Opt { upgrade, ..Opt::default() }, conf);
    server.bootstrap();
    let proxy = http_proxy(&server.configuration, SayPid);
    let service = TlsService::new(&engine_with(|_| {}), "https", address, proxy).unwrap();
    println!("\nlistening on {}", service.local_addr());
    server.add_service(service);
    server.run_forever()
}

struct SayPid;

#[async_trait::async_trait]
impl ProxyHttp for SayPid {
    type CTX = ();

    fn new_ctx(&self) {}

    async fn request_filter(&self, session: &mut Session, _: &mut ()) -> pingora_core::Result<bool> {
        session.respond_error_with_body(200, process::id().to_string().into()).await.map(|()| true)
    }

    async fn upstream_peer(&self, _: &mut Session, _: &mut ()) -> pingora_core::Result<Box<HttpPeer>> {
        unreachable!("the filter has answered")
    }
}

const ADDRESS: &str = "HANDCLASP_TEST_UPGRADE_ADDRESS";
const UPGRADE_SOCKET: &str = "upgrade.sock";
