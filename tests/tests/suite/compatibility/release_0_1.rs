//! A program written against 0.1.0, on each of its drivers. It is frozen: add a file rather than edit this one.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::thread;

use handclasp::config::{CertificateConfig, ClientValidation, Config, PortConfig, Source};
use handclasp::server::{Conn, Handler, Server};
use handclasp::tokio::{Accepted, TlsListener, TlsStream};
use handclasp::{Engine, FailureKind, Moment, Session, Step};
use handclasp_tests::client::Client;
use handclasp_tests::pki::Ca;
use handclasp_tests::wire::{dial, wait_until};
use tokio::io::AsyncWriteExt;

#[test]
fn it_greets_a_verified_client_and_no_other_on_every_driver() {
    for driver in [event_loop, tokio_listener, tokio_accept, blocking, sans_io] {
        let (ca, socket) = (Ca::new("ca"), TcpListener::bind("127.0.0.1:0").unwrap());
        let leaf = ca.server(&["a.test"]);
        let (chain, key) = (Source::bytes("chain", leaf.chain_pem), Source::bytes("key", leaf.key_pem));
        let port = PortConfig::named("greeter")
            .certificate(CertificateConfig::pair(chain, key))
            .client_validation(ClientValidation::require(Source::bytes("ca", ca.pem())));
        let engine = Engine::new(Config::builder().port(port).build().unwrap()).unwrap();
        let (address, port) = (socket.local_addr().unwrap(), engine.port("greeter").unwrap());
        thread::spawn(move || driver(engine, socket));

        assert_eq!(
            visit(address, Client::default().presenting(&ca.client("deck"))).unwrap(),
            "hello, CN=deck"
        );
        assert!(visit(address, Client::default()).is_err());
        wait_until("the refusal is counted", || port.stats().failed(FailureKind::ClientCertificate) == 1);
    }
}

fn visit(address: SocketAddr, client: Client) -> io::Result<String> {
    io::read_to_string(dial(address, &client, "a.test"))
}

fn greeting(session: &Session) -> Vec<u8> {
    format!("hello, {}", session.client().verified().map_or("stranger", |client| client.subject())).into()
}

fn event_loop(engine: Engine, socket: TcpListener) {
    struct Greeter;
    impl Handler for Greeter {
        type State = ();
        fn open(&mut self, _: &mut Conn<'_>) -> io::Result<()> {
            Ok(())
        }
        fn ready(&mut self, (): &mut (), conn: &mut Conn<'_>) -> io::Result<()> {
            conn.write_all(&greeting(conn.session().unwrap())).map(|()| conn.close())
        }
    }
    Server::builder(&engine).workers(1).socket("greeter", socket).start(|_| Greeter).unwrap().join().unwrap();
}

#[tokio::main(flavor = "current_thread")]
async fn tokio_listener(engine: Engine, socket: TcpListener) {
    socket.set_nonblocking(true).unwrap();
    let mut listener = TlsListener::new(&engine, "greeter", socket.try_into().unwrap()).unwrap();
    loop {
        let Accepted::Tls(stream) = listener.accept().await else { continue };
        tokio::spawn(greet(stream));
    }
}

#[tokio::main(flavor = "current_thread")]
async fn tokio_accept(engine: Engine, socket: TcpListener) {
    socket.set_nonblocking(true).unwrap();
    let listener = tokio::net::TcpListener::from_std(socket).unwrap();
    while let Ok((socket, peer)) = listener.accept().await {
        let accepting = handclasp::tokio::accept(&engine.ports()[0], socket, peer);
        tokio::spawn(async { greet(accepting.await?).await });
    }
}

async fn greet(mut stream: TlsStream<tokio::net::TcpStream>) -> io::Result<()> {
    stream.write_all(&greeting(stream.session())).await?;
    stream.shutdown().await
}

fn blocking(engine: Engine, listener: TcpListener) {
    while let Ok((socket, peer)) = listener.accept() {
        if let Ok(mut stream) = handclasp::stream::accept(&engine.ports()[0], socket, peer) {
            stream.write_all(&greeting(stream.session())).and_then(|()| stream.close_write()).unwrap();
        }
    }
}

fn sans_io(engine: Engine, listener: TcpListener) {
    while let Ok((mut socket, peer)) = listener.accept() {
        let (mut buffer, mut out) = ([0; 4096], Vec::new());
        let mut step = Ok(Step::Pending(engine.ports()[0].handshake(peer, Moment::now())));
        loop {
            socket.write_all(&std::mem::take(&mut out)).unwrap();
            step = match step {
                Ok(Step::Pending(handshake)) => {
                    let count = socket.read(&mut buffer).unwrap();
                    handshake.receive(&mut buffer[..count], Moment::now(), &mut out)
                }
                Ok(Step::Hello(hello)) => hello.accept(Moment::now(), &mut out).map(Step::Pending),
                Ok(Step::Done(mut connection)) => {
                    connection.encrypt(&greeting(connection.session()), &mut out).unwrap();
                    connection.close_write(&mut out).unwrap();
                    break socket.write_all(&out).unwrap();
                }
                Err(_) => break,
            }
        }
    }
}
