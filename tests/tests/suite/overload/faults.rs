//! Refusals, half-closes, broken listeners and reloads, none of which may cost a good client anything.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener};
use std::thread;

use handclasp::Engine;
use handclasp::server::Server;
use handclasp_tests::client::Client;
use handclasp_tests::wire::{Echo, Tls, dial, echo_server, loopback, ping, tcp, wait_until};
use rustls::AlertDescription;

use super::{Rig, config, port};

fn alert(client: &mut Tls) -> AlertDescription {
    let error = client.read(&mut [0]).unwrap_err();
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::AlertReceived(alert)) => *alert,
        _ => panic!("no alert, but {error}"),
    }
}

#[test]
fn a_pause_that_the_handler_drops_refuses_the_client() {
    let rig = Rig::new(1, |_| {});
    let mut client = dial(rig.address, &Client::default(), "forgotten.test");
    assert_eq!(alert(&mut client), AlertDescription::AccessDenied);
}

#[test]
fn a_half_close_keeps_the_reply_and_a_bare_fin_is_no_clean_end() {
    const TOTAL: usize = 10 << 20;
    let rig = Rig::new(1, |_| {});
    let mut client = rig.client().unwrap();
    client.conn.writer().write_all(&vec![7; TOTAL]).unwrap();
    client.conn.send_close_notify();
    let (request, mut sender) =
        (handclasp_tests::pair::take_output(&mut client.conn), client.sock.try_clone().unwrap());
    let sending =
        thread::spawn(move || sender.write_all(&request).and_then(|()| sender.shutdown(Shutdown::Write)));
    assert_eq!(io::copy(&mut client, &mut io::sink()).unwrap(), TOTAL as u64);
    sending.join().unwrap().unwrap();

    let mut truncating = rig.client().unwrap();
    truncating.sock.shutdown(Shutdown::Write).unwrap();
    assert_eq!(truncating.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[test]
#[cfg(target_os = "linux")]
fn a_listener_that_breaks_is_counted_and_does_not_stop_the_others() {
    let engine = Engine::new(handclasp_tests::config([port(), port().name("q")])).unwrap();
    let broken = TcpListener::bind(loopback()).unwrap();
    let builder = Server::builder(&engine).workers(1).socket("p", broken.try_clone().unwrap());
    let server = builder.start(|_| Echo).unwrap();
    rustix::net::shutdown(&broken, rustix::net::Shutdown::Read).unwrap();
    wait_until("it has been tried again", || server.stats().accept_errors > 1);
    ping(&mut dial(server.bindings()[1].address(), &Client::default(), "a.test")).unwrap();
}

#[test]
fn reloads_during_a_connect_loop_cost_no_client() {
    let engine = Engine::new(config(port(), |_| {})).unwrap();
    let (server, address) = echo_server(&engine, 2);
    let clients = thread::spawn(move || {
        (0..100).for_each(|_| ping(&mut dial(address, &Client::default(), "a.test")).unwrap())
    });
    while !clients.is_finished() {
        // A port that comes and goes has every worker set up its listeners again.
        assert!(!engine.reload(handclasp_tests::config([port().name("q"), port()])).has_errors());
        assert!(!engine.reload(config(port(), |_| {})).has_errors());
    }
    clients.join().unwrap();
    assert_eq!(server.stats().accept_errors, 0);
}

#[test]
fn silent_sockets_that_the_kernel_held_back_are_seen_in_the_end() {
    let engine = Engine::new(config(port(), |_| {})).unwrap();
    let (server, address) = echo_server(&engine, 1);
    let silent = [(); 200].map(|()| tcp(address));
    ping(&mut dial(address, &Client::default(), "a.test")).unwrap();
    wait_until("each has a deadline", || engine.ports()[0].stats().pending() == 200);
    drop(silent);
    wait_until("all are closed", || server.stats().connections == 0);
}
