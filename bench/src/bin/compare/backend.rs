//! The plain TCP backend of the proxy row. It echoes, after an HTTP upgrade that lets an HTTP proxy relay too.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::thread;

use handclasp_bench::peer::COPY_BUFFER;

/// Starts it on the caller's core, for as long as this process lasts.
pub(crate) fn start() -> io::Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        for stream in listener.incoming().map_while(Result::ok) {
            thread::spawn(move || echo(&stream));
        }
    });
    Ok(address)
}

fn echo(mut stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::with_capacity(COPY_BUFFER, stream);
    while reader.skip_until(b'\n')? > "\r\n".len() {}
    stream.write_all(UPGRADED)?;
    while let chunk @ [_, ..] = reader.fill_buf()? {
        let length = chunk.len();
        stream.write_all(chunk)?;
        reader.consume(length);
    }
    Ok(())
}

/// What a client sends ahead of its data.
pub(crate) const UPGRADE: &[u8] =
    b"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\n";
const UPGRADED: &[u8] = b"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\n";
