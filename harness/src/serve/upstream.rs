//! The byte stream to a backend, with TLS or without.

use std::io::{self, ErrorKind, Read, Write};

use handclasp::server::{Upstream, UpstreamLayer};
use rustls::ClientConnection;

/// It reads as a client's connection does: 0 at a clean end, and `UnexpectedEof` if TLS was cut short.
#[derive(Debug)]
pub(super) struct BackendStream {
    pub(super) socket: Upstream,
    tls: Option<Box<ClientConnection>>,
}

impl BackendStream {
    pub(super) fn new(socket: Upstream, tls: Option<ClientConnection>) -> Self {
        Self { socket, tls: tls.map(Box::new) }
    }

    /// `WouldBlock` until the handshake, if there is one, is over.
    pub(super) fn handshake(&mut self) -> io::Result<()> {
        let Some(tls) = &mut self.tls else { return Ok(()) };
        loop {
            send(tls, &mut self.socket)?;
            if !tls.is_handshaking() {
                return Ok(());
            }
            if tls.read_tls(&mut self.socket)? == 0 {
                return Err(io::Error::new(ErrorKind::UnexpectedEof, "it closed during the TLS handshake"));
            }
            if let Err(error) = tls.process_new_packets() {
                // The alert is a courtesy.
                let _ = send(tls, &mut self.socket);
                return Err(invalid(error));
            }
        }
    }
}

impl UpstreamLayer for BackendStream {
    fn socket(&mut self) -> &mut Upstream {
        &mut self.socket
    }

    fn close_write(&mut self) -> io::Result<()> {
        // rustls queues it only once.
        self.tls.iter_mut().for_each(|tls| tls.send_close_notify());
        self.flush()
    }
}

impl Read for BackendStream {
    /// rustls would read 4 KiB at a time. So records are read into the back of `buffer` and their plaintext is
    /// put at its front, which never catches up: it has a head start of the one record that rustls may hold.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.socket.read(buffer) };
        let mut filled = tls.reader().read(buffer).unwrap_or(0);
        while filled == 0 {
            // An error is given again, so one that came behind data shows here.
            if tls.process_new_packets().map_err(invalid)?.peer_has_closed() {
                return Ok(0);
            }
            let (mut at, end) = match self.socket.read(&mut buffer[LARGEST_PLAINTEXT..])? {
                0 => {
                    return Err(io::Error::new(ErrorKind::UnexpectedEof, "it closed without a close_notify"));
                }
                count => (LARGEST_PLAINTEXT, LARGEST_PLAINTEXT + count),
            };
            let mut open = true;
            while open && at < end {
                at += tls.read_tls(&mut &buffer[at..end])?;
                open = tls.process_new_packets().is_ok_and(|state| !state.peer_has_closed());
                filled += tls.reader().read(&mut buffer[filled..at]).unwrap_or(0);
            }
        }
        Ok(filled)
    }
}

impl Write for BackendStream {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.socket.write(data) };
        send(tls, &mut self.socket)?;
        tls.writer().write(data)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.tls.as_mut().map_or(Ok(()), |tls| send(tls, &mut self.socket))
    }
}

fn send(tls: &mut ClientConnection, socket: &mut Upstream) -> io::Result<()> {
    while tls.wants_write() {
        tls.write_tls(socket)?;
    }
    Ok(())
}

fn invalid(error: rustls::Error) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, error)
}

const LARGEST_PLAINTEXT: usize = 16 << 10;
