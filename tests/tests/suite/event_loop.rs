//! What a handler can do on the event loop, and how the server follows its engine.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use handclasp::config::{ClientValidation, Config, Limits, ListenerConfig, ListenerMode, PortConfig};
use handclasp::server::{Closed, Conn, Detached, Handler, Server};
use handclasp::{Engine, Version};
use handclasp_tests::client::{Client, Offer};
use handclasp_tests::config;
use handclasp_tests::mtls::crl;
use handclasp_tests::pair::take_output;
use handclasp_tests::pki::Ca;
use handclasp_tests::wire::{Echo, PATIENCE, dial, echo_server, loopback, ping, tcp, wait_until};

fn port(name: &str) -> PortConfig {
    PortConfig::new(loopback()).name(name).certificate(Ca::new("ca").server(&["a.test"]).certificate())
}

fn engine(limits: impl FnOnce(&mut Limits)) -> Engine {
    let mut changed = Limits::default();
    limits(&mut changed);
    Engine::new(Config::builder().limits(changed).port(port("p")).build().unwrap()).unwrap()
}

/// A handler whose `ready` is a closure, given how often it has been called for the connection before.
struct Script<F>(F, mpsc::Sender<String>);

impl<F: FnMut(usize, &mut Conn<'_>) -> io::Result<()>> Handler for Script<F> {
    type State = usize;

    fn open(&mut self, _: &mut Conn<'_>) -> io::Result<usize> {
        Ok(0)
    }

    fn ready(&mut self, calls: &mut usize, conn: &mut Conn<'_>) -> io::Result<()> {
        *calls += 1;
        self.0(*calls - 1, conn)
    }

    fn closed(&mut self, _: usize, reason: &Closed) {
        drop(self.1.send(reason.to_string()));
    }
}

/// A server, its address, and the reasons for which its connections close.
fn scripted<F>(engine: &Engine, script: F) -> (Server, SocketAddr, mpsc::Receiver<String>)
where
    F: FnMut(usize, &mut Conn<'_>) -> io::Result<()> + Clone + Send + Sync + 'static,
{
    let (closed, reasons) = mpsc::channel();
    let server =
        Server::builder(engine).workers(1).start(move |_| Script(script.clone(), closed.clone())).unwrap();
    let address = server.bindings()[0].address();
    (server, address, reasons)
}

fn read_all(address: SocketAddr) -> io::Result<String> {
    io::read_to_string(dial(address, &Client::default(), "a.test"))
}

#[test]
fn it_echoes_in_both_versions_and_spreads_connections_over_workers() {
    let (server, address) = echo_server(&engine(|_| {}), 2);
    for version in Version::ALL {
        let client = Offer::only(*version).client();
        (0..40).for_each(|_| ping(&mut dial(address, &client, "a.test")).unwrap());
    }
    let accepted = server.stats().accepted;
    assert!(accepted.iter().sum::<u64>() == 80 && !accepted.contains(&0), "{accepted:?}");
    wait_until("every socket is closed", || server.stats().connections == 0);
}

#[test]
fn writes_block_while_the_client_does_not_read_and_all_arrives_once_it_does() {
    const TOTAL: usize = 40 << 20;
    let ((report, blocked_at), mut sent) = (mpsc::channel(), 0);
    let (_server, address, _) = scripted(&engine(|_| {}), move |_, conn| {
        while sent < TOTAL {
            sent += conn.write(&[7; 8192]).inspect_err(|_| report.send(sent).unwrap_or(()))?;
        }
        conn.close();
        Ok(())
    });
    let mut client = dial(address, &Client::default(), "a.test");
    client.read_exact(&mut [0]).unwrap();
    assert!(blocked_at.recv_timeout(PATIENCE).unwrap() < TOTAL / 2);
    assert_eq!(io::copy(&mut client, &mut io::sink()).unwrap(), TOTAL as u64 - 1);
}

#[test]
fn after_a_shutdown_the_handler_still_reads() {
    let ((report, heard), mut received) = (mpsc::channel(), Vec::new());
    let (_server, address, _) = scripted(&engine(|_| {}), move |_, conn| {
        conn.close_write()?;
        conn.read_to_end(&mut received)?;
        report.send(received.clone()).unwrap();
        conn.close();
        Ok(())
    });
    let mut client = dial(address, &Client::default(), "a.test");
    assert_eq!(client.read(&mut [0]).unwrap(), 0);
    client.write_all(b"afterwards").unwrap();
    client.conn.send_close_notify();
    client.flush().unwrap();
    assert_eq!(heard.recv_timeout(PATIENCE).unwrap(), b"afterwards");
}

#[test]
fn a_reply_survives_a_close_while_the_client_still_sends() {
    let (_server, address, _) =
        scripted(&engine(|_| {}), |_, conn| conn.write_all(b"enough").map(|()| conn.close()));
    let mut client = dial(address, &Client::default(), "a.test");
    (0..256).for_each(|_| client.write_all(&[0; 16_384]).unwrap());
    assert_eq!(io::read_to_string(client).unwrap(), "enough");
}

#[test]
fn a_handler_s_error_is_never_a_clean_end() {
    let (_server, address, reasons) = scripted(&engine(|_| {}), |_, _| Err(io::Error::other("backend gone")));
    assert_eq!(read_all(address).unwrap_err().kind(), ErrorKind::ConnectionReset);
    assert_eq!(reasons.recv_timeout(PATIENCE).unwrap(), "backend gone");
}

#[test]
fn a_panic_costs_one_connection() {
    let (server, address, _) = scripted(&engine(|_| {}), |_, conn| {
        assert!(conn.arrival().sni().unwrap().as_str() == "a.test", "as the test intends");
        Echo.ready(&mut Vec::new(), conn)
    });
    let mut bystander = dial(address, &Client::default(), "a.test");
    ping(&mut bystander).unwrap();
    assert!(ping(&mut dial(address, &Client::default(), "panic.test")).is_err());
    ping(&mut bystander).unwrap();
    assert_eq!((server.stats().panics, server.stats().connections), (1, 1));
}

#[test]
fn timers_and_wakers_call_the_handler() {
    let (report, wakers) = mpsc::channel();
    let mut timed = false;
    let (_server, address, _) = scripted(&engine(|_| {}), move |call, conn| {
        if call == 0 {
            conn.set_timer(Some(Instant::now() + Duration::from_millis(5)));
        } else if conn.timer_fired() {
            timed = true;
            report.send(conn.waker()).unwrap();
        } else if timed {
            conn.write_all(b"woken")?;
            conn.close();
        }
        Ok(())
    });
    let waking = std::thread::spawn(move || wakers.recv_timeout(PATIENCE).unwrap().wake());
    assert_eq!(read_all(address).unwrap(), "woken");
    waking.join().unwrap();
}

#[test]
fn a_registered_source_calls_the_handler() {
    let upstream = TcpListener::bind(loopback()).unwrap();
    let (target, socket) = (upstream.local_addr().unwrap(), std::sync::Arc::new(std::sync::OnceLock::new()));
    let (_server, address, _) = scripted(&engine(|_| {}), move |call, conn| {
        if call == 0 {
            let mut connecting = mio::net::TcpStream::connect(target)?;
            assert!(conn.register(&mut connecting, Conn::MAX_SOURCES, mio::Interest::READABLE).is_err());
            conn.register(&mut connecting, 3, mio::Interest::READABLE)?;
            socket.set(connecting).unwrap();
        } else if conn.readiness(3).is_hung_up() {
            io::copy(&mut socket.get().unwrap(), conn)?;
            conn.close();
        }
        Ok(())
    });
    let backend = std::thread::spawn(move || upstream.accept().unwrap().0.write_all(b"upstream").unwrap());
    assert_eq!(read_all(address).unwrap(), "upstream");
    backend.join().unwrap();
}

#[test]
fn a_detached_connection_keeps_its_unread_and_unsent_bytes() {
    let (report, detached) = mpsc::channel();
    let (server, address, _) = scripted(&engine(|_| {}), move |_, conn| {
        conn.read_exact(&mut [0])?;
        conn.write_all(b"before ")?;
        let report = report.clone();
        conn.detach(move |connection| report.send(connection).unwrap());
        Ok(())
    });
    let mut client = dial(address, &Client::default(), "a.test");
    client.write_all(b"-after").unwrap();
    let Detached::Tls(mut stream) = detached.recv_timeout(PATIENCE).unwrap() else {
        panic!("not terminated")
    };
    drop(server);
    stream.get_ref().set_nonblocking(false).unwrap();
    let mut rest = [0; 5];
    stream.read_exact(&mut rest).unwrap();
    stream.write_all(&rest).and_then(|()| stream.close_write()).unwrap();
    assert_eq!(io::read_to_string(client).unwrap(), "before after");
}

#[test]
fn ports_come_and_go_without_the_others_being_bound_again() {
    let engine = Engine::new(config([port("stays"), port("goes")])).unwrap();
    let (server, stays) = echo_server(&engine, 2);
    let goes = server.bindings()[1].address();
    let mut survivor = dial(goes, &Client::default(), "a.test");
    ping(&mut survivor).unwrap();

    assert!(!engine.reload(config([port("new"), port("stays")])).has_errors());
    let [new, same] = <[_; 2]>::try_from(server.bindings()).unwrap().map(|binding| binding.address());
    assert_eq!(same, stays);
    for address in [new, stays] {
        ping(&mut dial(address, &Client::default(), "a.test")).unwrap();
    }
    ping(&mut survivor).unwrap();
}

#[test]
fn an_address_in_use_is_named_at_start_and_on_reload() {
    let taken = TcpListener::bind(loopback()).unwrap();
    let wanted = taken.local_addr().unwrap();
    let clashing = || config([port("p"), port("q").listen(wanted)]);
    let refused = Server::builder(&Engine::new(clashing()).unwrap()).start(|_| Echo).unwrap_err();
    assert!(refused.to_string().contains(&taken.local_addr().unwrap().to_string()), "{refused}");

    let engine = engine(|_| {});
    let (_server, address) = echo_server(&engine, 1);
    assert!(engine.reload(clashing()).iter().any(|found| found.code() == "cannot_bind"));
    ping(&mut dial(address, &Client::default(), "a.test")).unwrap();

    assert!(engine.diagnostics().has_errors());
    drop(taken);
    wait_until("the finding goes", || !engine.diagnostics().has_errors());
    ping(&mut dial(wanted, &Client::default(), "a.test")).unwrap();
}

#[test]
fn it_serves_on_a_listener_that_the_embedder_bound() {
    let (engine, listener) = (engine(|_| {}), TcpListener::bind(loopback()).unwrap());
    let address = listener.local_addr().unwrap();
    assert!(Server::builder(&engine).socket("other", listener.try_clone().unwrap()).start(|_| Echo).is_err());
    let server = Server::builder(&engine).socket("p", listener).start(|_| Echo).unwrap();
    assert!(!engine.reload_files().has_errors());
    let [binding] = &server.bindings()[..] else { panic!("{server:?}") };
    assert_eq!((binding.port().name(), binding.address()), ("p", address));
    ping(&mut dial(address, &Client::default(), "a.test")).unwrap();
}

#[test]
fn a_reset_that_a_write_meets_first_is_still_no_clean_end() {
    let raw = PortConfig::new(loopback()).listener(ListenerConfig::new().mode(ListenerMode::Passthrough));
    let (_server, address, reasons) = scripted(&Engine::new(config([raw])).unwrap(), |_, conn| {
        let _ = conn.write(b"x");
        io::copy(conn, &mut io::sink()).map(|_| conn.close())
    });
    let mut socket = tcp(address);
    socket.write_all(&take_output(&mut Client::default().start("a.test"))).unwrap();
    socket.peek(&mut [0]).unwrap();
    // With that byte unread, this is a reset.
    drop(socket);
    let reason = reasons.recv_timeout(PATIENCE).unwrap();
    assert!(reason.to_lowercase().starts_with("connection reset"), "{reason}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_stop_has_closed_the_ports_when_it_returns_and_no_reload_opens_them() {
    let engine = engine(|_| {});
    let (server, address) = echo_server(&engine, 2);
    assert!(server.is_ready());
    server.stop();
    assert_eq!(TcpStream::connect(address).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    assert!(!engine.reload_files().has_errors() && server.bindings().is_empty() && !server.is_ready());
}

#[test]
#[cfg(unix)]
fn the_engine_gives_the_cap_that_its_server_applies() {
    let engine = engine(|_| {});
    let cap = echo_server(&engine, 1).0.stats().max_connections;
    assert!(cap.is_some() && engine.limits().max_connections == cap);
}

#[test]
fn a_reload_s_review_is_spread_over_turns() {
    const HELD: u64 = 280;
    handclasp_cli::load::raise_descriptor_limit();
    let ca = Ca::new("clients");
    let (leaf, strict) = (ca.client("deck"), ClientValidation::require(ca.source()).close_lapsed(true));
    let engine = Engine::new(config([port("p").client_validation(strict.clone())])).unwrap();
    let ((report, open_at_each_turn), mut last) = (mpsc::channel(), 0);
    let (_server, address, _) = scripted(&engine, move |_, conn| {
        if conn.arrival().sni().is_none() {
            let open = conn.arrival().port().stats().open();
            (std::mem::replace(&mut last, open) != open).then(|| report.send(open));
            conn.waker().wake();
        }
        Echo.ready(&mut Vec::new(), conn)
    });
    let open = |client: &Client, name| {
        Some(dial(address, client, name)).and_then(|mut tls| ping(&mut tls).ok().map(|()| tls)).unwrap()
    };
    let client = Client::default().presenting(&leaf);
    let _held = Vec::from_iter((0..HELD).map(|_| open(&client, "a.test")));
    let _witness = open(&Client::default().presenting(&ca.client("witness")), "127.0.0.1");
    assert!(
        !engine.reload(config([port("p").client_validation(strict.crl(crl(&ca, &[&leaf])))])).has_errors()
    );
    let seen = [(); 3].map(|()| open_at_each_turn.recv_timeout(PATIENCE).unwrap());
    assert_eq!(seen, [HELD + 1, HELD + 1 - 256, 1]);
}
