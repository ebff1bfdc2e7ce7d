//! The cap that the descriptor limit sets, and a real `handclasp serve` that has too few descriptors.

use std::net::TcpStream;
use std::time::Instant;

use handclasp::config::{BackendConfig, ListenerConfig, ListenerMode, PortConfig};
use handclasp_cli::load;
use handclasp_tests::client::Client;
use handclasp_tests::pki::Ca;
use handclasp_tests::serve::{Process, Site, connect};
use handclasp_tests::wire::{ping, tcp, wait_until};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

/// Its cap on connections is far above what the descriptors allow.
fn starved(site: &Site) -> Process {
    site.write_leaf("server.pem", &Ca::new("ca").server(&["a.test"]));
    let yaml = "limits: {max_connections: 1000, handshake_timeout: 10m}
ports: [{listen: '127.0.0.1:0', listeners: [{certificates: [{cert_file: server.pem}], backend: 'builtin:echo'}]}]";
    let server = site.serve_yaml(yaml, &["--workers", "2"]);
    let limit = Rlimit { current: Some(64), maximum: Some(64) };
    prlimit(Pid::from_raw(server.pid().cast_signed()), Resource::Nofile, limit).unwrap();
    server
}

fn descriptors(server: &Process) -> usize {
    std::fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().count()
}

fn stalled(server: &Process) -> TcpStream {
    let mut socket = tcp(server.address());
    std::io::Write::write_all(&mut socket, &[22]).unwrap();
    socket
}

#[test]
fn the_cap_is_halved_only_for_listeners_that_may_have_an_upstream() {
    let certificate = Ca::new("ca").server(&["a.test"]).certificate();
    // Other tests raise this process's limit.
    let all = load::raise_descriptor_limit() as usize - 128;
    let cap = |other: ListenerConfig| {
        let port = PortConfig::named("p").certificate(certificate.clone());
        let port = port.listener(other.hostname("a.test".parse().unwrap()));
        handclasp_tests::port(port).limits().max_connections.unwrap()
    };
    let (plain, mode) =
        (ListenerConfig::new().certificate(certificate.clone()), |mode| ListenerConfig::new().mode(mode));
    let to = |address: &str| plain.clone().backend(BackendConfig::new(address.parse().unwrap()));
    assert_eq!([plain.clone(), mode(ListenerMode::Close), to("builtin:ok")].map(cap), [all; 3]);
    assert_eq!([to("127.0.0.1:1"), mode(ListenerMode::Passthrough), plain.tag("app")].map(cap), [all / 2; 3]);
}

#[test]
fn the_cap_is_logged_at_the_start_and_when_it_changes() {
    let site = Site::new();
    let configure = |backend: &str| {
        let listener = format!("{{certificates: [{{cert_file: server.pem}}], backend: '{backend}'}}");
        site.write("c.yaml", format!("ports: [{{listen: '127.0.0.1:0', listeners: [{listener}]}}]"))
    };
    configure("builtin:ok").write_leaf("server.pem", &Ca::new("ca").server(&["a.test"]));
    let mut command = std::process::Command::new("sh");
    command.current_dir(site.path("")).args(["-c", "ulimit -n 1024 && exec \"$@\"", "sh"]);
    command.arg(site.command(&[]).get_program()).args(["serve", "--config=c.yaml", "--workers=1"]);
    let server = site.spawn(command).listening();
    server.wait_for_log("max_connections=896 descriptor_limit=1024 descriptors_each=1");
    server.reload();
    configure("127.0.0.1:1");
    server.wait_for_log("max_connections=448 descriptor_limit=1024 descriptors_each=2");
    assert_eq!(server.stderr().matches("max_connections=").count(), 2);
}

#[test]
fn stalled_sockets_give_up_their_descriptors_to_real_clients() {
    let server = starved(&Site::new());
    let _held = [(); 200].map(|()| stalled(&server));
    server.wait_for_log("cannot accept; raise the descriptor limit");
    for mut client in [(); 20].map(|()| connect(&Client::default(), server.address(), "a.test").unwrap()) {
        ping(&mut client).unwrap();
    }
}

#[test]
fn with_none_to_shed_it_neither_spins_nor_floods_the_log_and_recovers_from_a_reload_meanwhile() {
    let (site, began) = (Site::new(), Instant::now());
    let server = starved(&site);
    let (usage, mut established) = (load::Process::find(server.pid()).unwrap(), Vec::new());
    while descriptors(&server) < 64 {
        established.push(connect(&Client::default(), server.address(), "a.test").unwrap());
        ping(established.last_mut().unwrap()).unwrap();
    }
    let waiting = [(); 100].map(|()| stalled(&server));
    server.wait_for_log("cannot accept");

    let renewed = Ca::new("ca").server(&["a.test"]);
    site.write_leaf("server.pem", &renewed);
    server.reload();
    // A spinning worker would take all the CPU that it could get, even on a busy machine.
    let (before, window) = (usage.cpu_time().unwrap(), std::time::Duration::from_secs(2));
    std::thread::sleep(window);
    assert!(usage.cpu_time().unwrap().saturating_sub(before) < window / 10);
    established.iter_mut().for_each(|client| ping(client).unwrap());
    // Each of the two workers warns once in ten seconds.
    let allowed = 2 * (1 + began.elapsed().as_secs() as usize / 10);
    assert!(server.stderr().matches("cannot accept").count() <= allowed);
    assert!(server.stderr().lines().count() <= allowed + 20);

    drop((established, waiting));
    wait_until("the certificate that could not be read is served", || {
        let client = connect(&Client::default(), server.address(), "a.test").unwrap();
        client.conn.peer_certificates().unwrap()[0] == renewed.chain[0]
    });
}
