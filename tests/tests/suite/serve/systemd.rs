//! Inherited sockets and readiness, by the protocols of sd_listen_fds(3) and sd_notify(3).

use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread;

use handclasp_tests::serve::{Signal, inspect, under_load};
use handclasp_tests::wire::ping;
use socket2::{Domain, Socket, Type};

use super::failover::SetOnDrop;
use super::*;

fn activate(site: &Site, socket: impl Into<OwnedFd>) -> Process {
    site.spawn_reading(activation(site, 1, ""), socket.into())
}

/// The sockets are its standard input and, if there are two, its standard error.
fn activation(site: &Site, count: usize, flags: &str) -> Command {
    let (mut command, second) = (Command::new("sh"), if count == 2 { "4<&2 2>&1" } else { "" });
    let line = format!("LISTEN_PID=$$ exec \"$0\" serve --config c.yaml {flags} 3<&0 </dev/null {second}");
    command.args(["-c", &line]).arg(site.command(&[]).get_program()).current_dir(site.path(""));
    command.env("LISTEN_FDS", count.to_string()).env("NOTIFY_SOCKET", site.path("notify"));
    command
}

fn configure(site: &Site, top: &str, address: impl std::fmt::Display) {
    site.write(
        "c.yaml",
        yaml(top, "", "backend: 'builtin:echo'").replace("127.0.0.1:0", &address.to_string()),
    );
}

fn visit(address: SocketAddr) -> io::Result<()> {
    ping(&mut connect(&Client::default(), address, NAME)?)
}

/// On every address of its family, as systemd binds them, but reached only through loopback.
fn wildcard(address: &str, is_only_v6: bool) -> io::Result<TcpListener> {
    let address: SocketAddr = address.parse().unwrap();
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(is_only_v6)?;
    }
    #[cfg(target_os = "linux")]
    socket.bind_device(Some(b"lo"))?;
    socket.bind(&address.into())?;
    socket.listen(128).map(|()| socket.into())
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
fn clients_are_served_while_an_idle_connection_holds_up_the_drain() {
    let ((site, _), socket) = (site(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = socket.local_addr().unwrap();
    configure(&site, "limits: {drain_timeout: 1h}", address);
    let mut server =
        site.spawn_reading(activation(&site, 1, "--workers 2"), OwnedFd::from(socket.try_clone().unwrap()));
    let mut idle = connect(&Client::default(), address, NAME).unwrap();
    ping(&mut idle).unwrap();
    server.signal(Signal::TERM);
    server.wait_for_log("shutting down");
    (0..3).for_each(|_| visit(address).unwrap());

    // One that came late may be the next to idle.
    let mut late = connect(&Client::default(), address, NAME).unwrap();
    ping(&mut late).unwrap();
    drop(idle);
    (0..3).for_each(|_| visit(address).unwrap());
    drop(late);
    assert!(server.wait().success());
    server.wait_for_log("connections_cut=0");
}

#[test]
fn a_drain_that_runs_out_cuts_the_idle_connection_and_no_newcomer() {
    let ((site, _), socket) = (site(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = socket.local_addr().unwrap();
    configure(&site, "limits: {drain_timeout: 5s}", address);
    let (mut old, mut new) = (activate(&site, socket.try_clone().unwrap()), None);
    let mut idle = connect(&Client::default(), address, NAME).unwrap();
    ping(&mut idle).unwrap();
    under_load(
        || visit(address),
        || {
            old.signal(Signal::TERM);
            assert!(old.wait().success());
            new = Some(activate(&site, socket.try_clone().unwrap()));
        },
    );
    old.wait_for_log("connections_cut=1");
}

#[test]
fn a_socket_for_each_family_serves_one_address_and_ipv6_alone_does_not_stand_for_ipv4() {
    let (site, _) = site();
    let pair = || {
        let v4 = wildcard("0.0.0.0:0", false).unwrap();
        Some((wildcard(&format!("[::]:{}", v4.local_addr().unwrap().port()), true).ok()?, v4))
    };
    let (v6, v4) = (0..10).find_map(|_| pair()).expect("a port that is free in both families");
    let (number, copy) =
        (v4.local_addr().unwrap().port(), |socket: &TcpListener| OwnedFd::from(socket.try_clone().unwrap()));
    for any in ["0.0.0.0", "[::]"] {
        configure(&site, "", format!("{any}:{number}"));
        let server =
            site.spawn_with(activation(&site, 2, ""), copy(&v4).into(), Some(copy(&v6).into())).listening();
        for reloads in 1..=2 {
            visit((Ipv4Addr::LOCALHOST, number).into()).unwrap();
            visit((Ipv6Addr::LOCALHOST, number).into()).unwrap();
            server.signal(Signal::HUP);
            wait_until("it reloads", || server.stdout().matches("cause=signal").count() == reloads);
        }
    }

    drop(v4);
    drop(activate(&site, copy(&v6)).listening());
    configure(&site, "", format!("0.0.0.0:{number}"));
    let mut server = activate(&site, v6);
    assert_eq!(server.wait().code(), Some(1));
    assert!(server.stderr().contains("takes only IPv6"), "{}", server.stderr());
}

#[test]
fn a_socket_for_both_families_stands_for_the_admin_port_s_ipv4_address() {
    let ((site, _), socket) = (site(), wildcard("[::]:0", false).unwrap());
    let number = socket.local_addr().unwrap().port();
    configure(&site, "", "127.0.0.1:0");
    let command = activation(&site, 1, &format!("--admin 0.0.0.0:{number}"));
    let _server = site.spawn_reading(command, OwnedFd::from(socket)).listening();
    assert_eq!(get(&mut tcp((Ipv4Addr::LOCALHOST, number).into()), "/healthz").unwrap().0, 200);
}

#[cfg(target_os = "linux")]
#[test]
fn the_manager_may_listen_on_an_abstract_socket() {
    use std::os::linux::net::SocketAddrExt;

    let (site, _) = site();
    let name = site.path("notify").display().to_string();
    let manager =
        UnixDatagram::bind_addr(&std::os::unix::net::SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    configure(&site, "", "127.0.0.1:0");
    let (mut command, mut message) = (site.command(&["serve", "--config", "c.yaml"]), [0; 64]);
    command.env("NOTIFY_SOCKET", format!("@{name}"));
    let _server = site.spawn(command);
    let length = manager.recv(&mut message).unwrap();
    assert_eq!(message[..length].trim_ascii(), b"READY=1");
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
