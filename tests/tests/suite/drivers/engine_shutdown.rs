//! One call for all of an engine's servers, listeners and acceptors, each of which counts its own connections.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use handclasp::Engine;
use handclasp::config::{Config, Limits};
use handclasp::server::Server;
use handclasp::tokio::{Accepted, TlsAcceptor, TlsListener};
use handclasp_tests::client::Client;
use handclasp_tests::wire::{Echo, PATIENCE, dial, loopback, ping, try_tcp, wait_until};
use tokio::io::{copy, duplex, split};
use tokio::net::TcpListener;
use tokio::time::{Instant, timeout};

use super::{limits, port};

#[test]
fn it_stops_every_driver_and_the_wait_ends_with_the_last_connection_of_either() {
    for last in [0, 1] {
        let (runtime, engine) =
            (super::on_tokio::runtime(), engine(|limits| limits.drain_timeout = PATIENCE * 2));
        let server = start_server(&engine);
        let mut listener =
            TlsListener::new(&engine, "test", runtime.block_on(TcpListener::bind(loopback())).unwrap())
                .unwrap();
        let addresses = [server.bindings()[0].address(), listener.local_addr().unwrap()];
        let acceptor = listener.acceptor().clone();
        let accepting = runtime.spawn(async move {
            while let Some(Accepted::Tls(stream)) = listener.next().await {
                let (mut reader, mut writer) = split(stream);
                tokio::spawn(async move { copy(&mut reader, &mut writer).await });
            }
        });
        let waiting = engine.clone();
        let drained = runtime.spawn(async move { waiting.drained().await });
        let mut clients = Vec::from(addresses.map(|address| dial(address, &Client::default(), "a.test")));
        clients.iter_mut().for_each(|client| ping(client).unwrap());
        let counts =
            || [server.stats().connections, acceptor.stats().connections, engine.stats().connections];
        assert_eq!(counts(), [1, 1, 2]);

        engine.shutdown();
        assert!(!server.is_ready() && !acceptor.is_ready());
        wait_until("both are closed", || addresses.iter().all(|address| try_tcp(*address).is_err()));
        wait_until("the loop ends", || accepting.is_finished());
        drop(clients.remove(1 - last));
        wait_until("one is left", || counts()[1 - last] == 0);
        ping(&mut clients[0]).unwrap();
        assert!(!drained.is_finished());
        drop(clients);
        wait_until("it has drained", || drained.is_finished());
        server.join().unwrap();
    }
}

#[test]
fn what_is_made_afterwards_stops_at_once() {
    let engine = engine(|_| {});
    engine.shutdown();
    assert!(!TlsAcceptor::new(&engine, "test").unwrap().is_ready());
    let server = start_server(&engine);
    assert!(!server.is_ready());
    server.join().unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_wait_needs_a_shutdown_and_ends_with_the_time_to_drain_though_the_acceptor_is_gone() {
    let [delay, drain] = [2, 7].map(Duration::from_secs);
    let engine = engine(|limits| (limits.shutdown_delay, limits.drain_timeout) = (delay, drain));
    timeout(PATIENCE, engine.drained()).await.unwrap_err();

    let (socket, _client) = duplex(64);
    let mut never_dropped = pin!(TlsAcceptor::new(&engine, "test").unwrap().accept(socket, None));
    assert!(poll_fn(|cx| Poll::Ready(never_dropped.as_mut().poll(cx))).await.is_pending());
    let began = Instant::now();
    engine.shutdown();
    engine.drained().await;
    assert_eq!(began.elapsed().as_secs(), (delay + drain).as_secs());
}

fn engine(change: impl FnOnce(&mut Limits)) -> Engine {
    Engine::new(Config::builder().port(port()).limits(limits(change)).build().unwrap()).unwrap()
}

fn start_server(engine: &Engine) -> Server {
    let socket = std::net::TcpListener::bind(loopback()).unwrap();
    Server::builder(engine).socket("test", socket).workers(2).start(|_| Echo).unwrap()
}
