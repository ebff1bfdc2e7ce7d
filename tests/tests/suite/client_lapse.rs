//! The event loop closes the connections whose client has lapsed, and no others.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, SystemTime};

use handclasp::config::{ClientMode, ClientValidation, PortConfig};
use handclasp::server::{Closed, Conn, Handler, Server};
use handclasp::{HostCheck, RejectionReason, Version};
use handclasp_tests::mtls::{Gate, NAME, client, crl, port_config};
use handclasp_tests::pki::{Ca, Leaf};
use rustls::{ClientConnection, StreamOwned};

const PATIENCE: Duration = Duration::from_secs(30);

type Held = StreamOwned<ClientConnection, TcpStream>;

/// Answers each byte, and reports each lapse with the client's subject.
struct Witness(Sender<(String, RejectionReason)>);

impl Handler for Witness {
    type State = ();

    fn open(&mut self, _: &mut Conn<'_>) -> io::Result<()> {
        Ok(())
    }

    fn ready(&mut self, (): &mut (), conn: &mut Conn<'_>) -> io::Result<()> {
        while conn.read(&mut [0])? > 0 {
            conn.write_all(b"!")?;
        }
        conn.close();
        Ok(())
    }

    fn closed(&mut self, (): (), reason: &Closed) {
        if let Closed::Lapsed(why) = reason {
            self.0.send((why.subject().unwrap().to_owned(), why.reason())).unwrap();
        }
    }
}

fn serve(gate: &Gate) -> (Server, Receiver<(String, RejectionReason)>) {
    let (sender, lapses) = channel();
    let builder =
        Server::builder(&gate.engine).workers(2).socket("gate", TcpListener::bind("127.0.0.1:0").unwrap());
    (builder.start(move |_| Witness(sender.clone())).unwrap(), lapses)
}

fn hold(server: &Server, leaf: Option<&Leaf>) -> Held {
    let socket = TcpStream::connect(server.bindings()[0].address()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut held = StreamOwned::new(client(Version::Tls13, leaf).start(NAME), socket);
    assert!(answers(&mut held));
    held
}

fn answers(held: &mut Held) -> bool {
    held.write_all(b"?").and_then(|()| held.read_exact(&mut [0])).is_ok()
}

#[test]
fn a_revocation_closes_exactly_that_connection_unless_told_not_to() {
    let ca = Ca::new("ca");
    let (good, bad) = (ca.client("good"), ca.client("bad"));
    let optional = ClientValidation::new(ClientMode::Optional).ca(ca.source());
    let gate = Gate::new(optional.clone());
    let (server, lapses) = serve(&gate);
    let mut held = [None, Some(&good), Some(&bad)].map(|leaf| hold(&server, leaf));

    let revoking = optional.crl(crl(&ca, &[&bad])).close_untrusted(false);
    gate.set(revoking.clone());
    // Twice, so that every worker has been round its loop since the reload.
    for _ in 0..2 {
        assert_eq!(held.each_mut().map(answers), [true; 3]);
    }
    gate.set(revoking.close_lapsed(true));
    assert_eq!(lapses.recv_timeout(PATIENCE), Ok(("CN=bad".into(), RejectionReason::Revoked)));
    assert_eq!(held.each_mut().map(answers), [true, true, false]);
    assert_eq!(server.stats().closed_lapsed, 1);
}

#[test]
fn removing_the_port_is_no_way_past_later_revocations() {
    let ca = Ca::new("ca");
    let strict = ClientValidation::require(ca.source());
    let gate = Gate::new(strict.clone());
    let (server, lapses) = serve(&gate);
    let mut held = hold(&server, Some(&ca.client("deck")));
    gate.reload(handclasp_tests::config([port_config("another", &gate.server, strict)]));
    assert_eq!(lapses.recv_timeout(PATIENCE), Ok(("CN=deck".into(), RejectionReason::PortRemoved)));
    assert!(!answers(&mut held));
}

#[test]
fn a_renamed_port_keeps_its_connections_and_still_ends_those_that_it_revokes() {
    let (ca, address) = (Ca::new("ca"), handclasp_tests::wire::Reserved::new());
    let (leaves, strict) = ([ca.client("good"), ca.client("bad")], ClientValidation::require(ca.source()));
    let gate = Gate::new(strict.clone());
    let call = |name, validation: &ClientValidation| {
        let port = PortConfig::new(address.address).name(name).certificate(gate.server.certificate());
        gate.reload(handclasp_tests::config([port.client_validation(validation.clone())]));
    };
    call("gate", &strict);
    let (sender, lapses) = channel();
    let server = Server::builder(&gate.engine).workers(1).start(move |_| Witness(sender.clone())).unwrap();
    let mut held = leaves.each_ref().map(|leaf| hold(&server, Some(leaf)));
    let session = gate.meet(&client(Version::Tls13, &leaves[0])).finish().unwrap().session().clone();
    for name in ["second", "gate", "third", "fourth"] {
        call(name, &strict);
        assert_eq!(held.each_mut().map(answers), [true; 2], "{name}");
        assert_eq!((session.lapsed(SystemTime::now()), session.check_host(NAME)), (None, HostCheck::Serve));
    }
    call("fourth", &strict.crl(crl(&ca, &[&leaves[1]])));
    assert_eq!(lapses.recv_timeout(PATIENCE), Ok(("CN=bad".into(), RejectionReason::Revoked)));
    assert_eq!(held.each_mut().map(answers), [true, false]);
}

#[test]
fn a_name_that_leaves_its_address_to_another_port_takes_no_connection_along() {
    let (ca, addresses) = (Ca::new("ca"), [(); 2].map(|()| handclasp_tests::wire::Reserved::new()));
    let (leaf, strict) = (ca.client("deck"), ClientValidation::require(ca.source()));
    for is_at_once in [true, false] {
        let gate = Gate::new(strict.clone());
        let port = |name, at: usize, validation: &ClientValidation| {
            let port =
                PortConfig::new(addresses[at].address).name(name).certificate(gate.server.certificate());
            port.client_validation(validation.clone())
        };
        let connect = || gate.meet(&client(Version::Tls13, &leaf)).finish().unwrap().session().clone();
        gate.reload(handclasp_tests::config([port("gate", 0, &strict)]));
        let earlier = connect();
        if !is_at_once {
            gate.reload(handclasp_tests::config([port("internal", 0, &strict)]));
            assert_eq!(earlier.lapsed(SystemTime::now()), None);
        }
        let lenient = ClientValidation::new(ClientMode::None);
        gate.reload(handclasp_tests::config([port("internal", 0, &strict), port("gate", 1, &lenient)]));
        let lapses = [earlier, connect()].map(|each| each.lapsed(SystemTime::now()).map(|why| why.reason()));
        assert_eq!(lapses, [Some(RejectionReason::PortRemoved), None]);
    }
}
