//! An echo server that moves every byte itself, on blocking sockets with a thread each.
//!
//! `cargo run -p handclasp --example sans_io -- 127.0.0.1:8443 server.crt server.key`

use std::error::Error;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use handclasp::config::{CertificateConfig, Config, PortConfig};
use handclasp::{Connection, Engine, Moment, Port, Step};

fn accept(port: &Port, mut socket: &TcpStream) -> io::Result<Connection> {
    let (mut input, mut out) = ([0; 4096], Vec::new());
    let mut step = Step::Pending(port.handshake(socket.peer_addr()?, Moment::now()));
    loop {
        let next = match step {
            Step::Done(connection) => return Ok(connection),
            Step::Hello(hello) => hello.accept(Moment::now(), &mut out).map(Step::Pending),
            Step::Pending(handshake) => {
                let left = handshake.deadline().saturating_duration_since(Instant::now());
                socket.set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
                match socket.read(&mut input) {
                    Ok(0) => Err(handshake.peer_closed()),
                    Ok(count) => handshake.receive(&mut input[..count], Moment::now(), &mut out),
                    Err(error) => Err(handshake.transport_failed(&error)),
                }
            }
        };
        // Sent after a failure too: it is then the alert.
        socket.write_all(&std::mem::take(&mut out))?;
        step = next?;
    }
}

fn echo(mut connection: Connection, mut socket: &TcpStream) -> io::Result<()> {
    socket.set_read_timeout(Some(IDLE))?;
    // The first turn has no input, since data may have come with the handshake.
    let (mut input, mut count) = ([0; 16_384], 0);
    loop {
        let (mut data, mut out) = (Vec::new(), Vec::new());
        let result = connection
            .decrypt(&mut input[..count], &mut data, &mut out)
            .and_then(|()| connection.encrypt(&data, &mut out))
            .and_then(
                |()| if connection.peer_has_closed() { connection.close_write(&mut out) } else { Ok(()) },
            );
        socket.write_all(&out)?;
        result?;
        if connection.peer_has_closed() {
            return Ok(());
        }
        count = socket.read(&mut input)?;
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, address, chain, key] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: sans_io ADDRESS CERT_FILE KEY_FILE".into());
    };
    let port = PortConfig::named("echo").certificate(CertificateConfig::pair(chain, key));
    let engine = Engine::new(Config::builder().port(port).build()?)?;
    let listener = TcpListener::bind(address)?;
    println!("listening on {}", listener.local_addr()?);
    loop {
        let (port, (socket, peer)) = (engine.ports().remove(0), listener.accept()?);
        std::thread::spawn(move || {
            let ready = socket.set_nodelay(true).and_then(|()| socket.set_write_timeout(Some(IDLE)));
            if let Err(error) = ready.and_then(|()| echo(accept(&port, &socket)?, &socket)) {
                eprintln!("{peer}: {error}");
            }
        });
    }
}

const IDLE: Duration = Duration::from_secs(300);
