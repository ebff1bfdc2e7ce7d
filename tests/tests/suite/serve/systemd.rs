//! Inherited sockets and readiness, by the protocols of sd_listen_fds(3) and sd_notify(3).

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread;

use handclasp_tests::serve::{Signal, inspect};

use super::failover::SetOnDrop;
use super::*;

fn activate(site: &Site, socket: impl Into<OwnedFd>) -> Process {
    let mut command = Command::new("sh");
    command.args(["-c", "LISTEN_PID=$$ exec \"$0\" serve --config c.yaml 3<&0 </dev/null"]);
    command.arg(site.command(&[]).get_program()).current_dir(site.path(""));
    command.env("LISTEN_FDS", "1").env("NOTIFY_SOCKET", site.path("notify"));
    site.spawn_reading(command, socket.into())
}

#[test]
fn a_restart_under_load_refuses_no_one_and_tickets_still_resume() {
    let ((site, _), socket) = (site(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (address, manager) = (socket.local_addr().unwrap(), UnixDatagram::bind(site.path("notify")).unwrap());
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let told = |expected: &str| {
        let mut message = [0; 64];
        let length = manager.recv(&mut message).unwrap();
        assert_eq!(message[..length].trim_ascii(), expected.as_bytes());
    };
    assert_eq!(site.run(&["ticket-keys", "create", "keys"]).0, 0);
    site.write(
        "c.yaml",
        yaml("tickets: {key_file: keys}", "", "").replace("127.0.0.1:0", &address.to_string()),
    );
    let (done, served) = (AtomicBool::new(false), AtomicU32::new(0));
    let mut last = None;
    thread::scope(|scope| {
        let _stop = SetOnDrop(&done);
        for _ in 0..4 {
            scope.spawn(|| {
                let (client, mut is_back) = (Client::default(), false);
                while !done.load(Relaxed) {
                    assert_eq!(
                        inspect(&client, address, NAME).unwrap()["resumed"],
                        std::mem::replace(&mut is_back, true)
                    );
                    served.fetch_add(1, Relaxed);
                }
            });
        }
        for _ in 0..4 {
            if let Some(mut server) = last.take() {
                Process::signal(&server, Signal::TERM);
                told("STOPPING=1");
                assert!(Process::wait(&mut server).success());
            }
            last = Some(activate(&site, socket.try_clone().unwrap()));
            told("READY=1");
            let before = served.load(Relaxed);
            wait_until("it serves", || served.load(Relaxed) > before + 50);
        }
    });
}

#[test]
fn a_socket_that_fits_no_port_or_is_no_listener_stops_the_start() {
    let ((site, _), socket) = (site(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = socket.local_addr().unwrap();
    let fails = |socket: OwnedFd, complaint: &str| {
        let mut server = activate(&site, socket);
        assert!(
            server.wait().code() == Some(1) && server.stderr().contains(complaint),
            "{}",
            server.stderr()
        );
    };
    site.write("c.yaml", yaml("", "", ""));
    fails(socket.try_clone().unwrap().into(), "no port is for the inherited socket");
    fails(tcp(address).into(), "Accept=no");
    fails(std::net::UdpSocket::bind("127.0.0.1:0").unwrap().into(), "ListenStream");
}

#[test]
fn a_socket_follows_its_address_to_another_port_and_policy() {
    let ((site, _), socket) = (site(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (address, elsewhere) = (socket.local_addr().unwrap(), handclasp_tests::wire::loopback());
    let configure = |open: SocketAddr, strict: SocketAddr| {
        let listeners = "listeners: [{certificates: [{cert_file: server.pem}]}]";
        let strict = format!(
            "{{name: strict, listen: '{strict}', client_validation: {{ca_files: ca.crt}}, {listeners}}}"
        );
        site.write("c.yaml", format!("ports: [{{name: open, listen: '{open}', {listeners}}}, {strict}]"));
    };
    configure(address, elsewhere);
    let server = activate(&site, socket).listening();
    for (open, strict) in [(elsewhere, address), (elsewhere, elsewhere), (address, elsewhere)] {
        configure(open, strict);
        server.reload();
        if open != strict {
            assert_eq!(inspect(&Client::default(), address, NAME).is_ok(), open == address);
        }
    }
}
