//! An echo server on the event loop.
//!
//! `cargo run -p handclasp --example echo -- 127.0.0.1:8443 server.crt server.key`

use std::error::Error;
use std::io::{self, Read, Write};

use handclasp::Engine;
use handclasp::config::{CertificateConfig, Config, PortConfig};
use handclasp::server::{Conn, Handler, Server};

/// Sends back what it gets, and closes when the client does.
#[derive(Debug)]
pub struct Echo;

impl Handler for Echo {
    /// What the client has not had room for yet.
    type State = Vec<u8>;

    fn open(&mut self, _: &mut Conn<'_>) -> io::Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn ready(&mut self, unsent: &mut Vec<u8>, conn: &mut Conn<'_>) -> io::Result<()> {
        let mut buffer = [0; 16_384];
        // `?` passes `WouldBlock` on, and we are called again when there is more to do.
        loop {
            if !unsent.is_empty() {
                unsent.drain(..conn.write(unsent)?);
            } else if let count @ 1.. = conn.read(&mut buffer)? {
                unsent.extend_from_slice(&buffer[..count]);
            } else {
                conn.close();
                return Ok(());
            }
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, address, chain, key] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: echo ADDRESS CERT_FILE KEY_FILE".into());
    };
    let port = PortConfig::new(address.parse()?).certificate(CertificateConfig::pair(chain, key));
    let engine = Engine::new(Config::builder().port(port).build()?)?;
    let server = Server::builder(&engine).start(|_worker| Echo)?;
    println!("listening on {}", server.bindings()[0].address());
    Ok(server.join()?)
}
