//! An HTTP server on loopback whose answers a test writes.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread;

use handclasp::config::PortConfig;

use crate::pki::Leaf;
use crate::wire::loopback;

type Handler = Arc<dyn Fn(&str, &[u8], &mut dyn Write) -> io::Result<()> + Send + Sync>;

#[derive(Clone)]
pub struct Web {
    pub address: SocketAddr,
    handler: Arc<Mutex<Handler>>,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Web {
    /// With a certificate it speaks HTTPS. It answers 503 until it is told otherwise.
    pub fn start(certificate: Option<&Leaf>) -> Self {
        let listener = TcpListener::bind(loopback()).unwrap();
        let handler: Handler =
            Arc::new(|_, _, out| out.write_all(&response("503 Service Unavailable", "", b"")));
        let this = Self {
            address: listener.local_addr().unwrap(),
            handler: Arc::new(handler.into()),
            heads: Arc::default(),
        };
        let (shared, port) = (
            this.clone(),
            certificate.map(|leaf| crate::port(PortConfig::named("web").certificate(leaf.certificate()))),
        );
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (web, port) = (shared.clone(), port.clone());
                thread::spawn(move || match port {
                    Some(port) => web.serve(handclasp::stream::accept(&port, socket, None)?),
                    None => web.serve(socket),
                });
            }
        });
        this
    }

    /// `handler` gets each request's head, in lower case but for its target, and its body.
    pub fn handle(
        &self,
        handler: impl Fn(&str, &[u8], &mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
    ) {
        *self.handler.lock().unwrap() = Arc::new(handler);
    }

    pub fn answer(&self, status: &str, headers: &str, body: impl AsRef<[u8]>) {
        let whole = response(status, headers, body.as_ref());
        self.handle(move |_, _, out| out.write_all(&whole));
    }

    /// The head of each request so far, in lower case.
    pub fn requests(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }

    fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        let (mut stream, mut head) = (BufReader::new(stream), String::new());
        while stream.read_line(&mut head)? > 2 {}
        let target = head.split(' ').nth(1).unwrap_or_default().to_owned();
        let head = head.to_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        stream.read_exact(&mut body)?;
        let handler = self.handler.lock().unwrap().clone();
        self.heads.lock().unwrap().push(head.clone());
        handler(&head.replacen(&target.to_lowercase(), &target, 1), &body, stream.get_mut())?;
        stream.get_mut().flush()
    }
}

impl std::fmt::Debug for Web {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.address.fmt(f)
    }
}

/// Each of `headers` ends in CRLF.
pub fn response(status: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    let head =
        format!("HTTP/1.1 {status}\r\n{headers}Connection: close\r\nContent-Length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}
