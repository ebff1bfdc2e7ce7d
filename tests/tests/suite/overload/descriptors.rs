//! A real `handclasp serve` that has 64 descriptors.

use std::net::TcpStream;
use std::time::Instant;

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
