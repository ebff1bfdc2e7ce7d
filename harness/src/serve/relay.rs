//! Moves bytes between a client and its backend, and passes on how each direction ended.

use std::io::{self, ErrorKind, Write};
use std::time::{Duration, Instant};

use handclasp::server::Conn;

use super::flow::{End, Flow, blocked};
use super::upstream::Upstream;

#[derive(Debug)]
pub(super) struct Relay {
    backend: Upstream,
    upload: Flow,
    download: Flow,
    /// Whether the backend has all that it will get from the client.
    upload_over: bool,
    /// The directions share one turn of the worker, so they take turns to go first.
    download_first: bool,
    abort_at: Option<Instant>,
}

impl Relay {
    pub(super) fn new(backend: Upstream) -> Self {
        Self {
            backend,
            upload: Flow::default(),
            download: Flow::default(),
            upload_over: false,
            download_first: false,
            abort_at: None,
        }
    }

    /// An error has the client reset. Dropping the relay resets the backend, unless the client ended cleanly.
    pub(super) fn advance(&mut self, conn: &mut Conn<'_>, buffer: &mut [u8]) -> io::Result<()> {
        self.backend.socket.note(conn);
        let mut replied = false;
        for download in [self.download_first, !self.download_first] {
            match download {
                true => replied = self.download.pump(&mut self.backend, conn, buffer),
                false => drop(self.upload.pump(conn, &mut self.backend, buffer)),
            }
        }
        if self.download.dropped_bytes() > MAX_DROPPED {
            return Err(ErrorKind::ConnectionAborted.into());
        }
        self.download_first ^= true;
        if self.upload.wants_another_turn() || self.download.wants_another_turn() {
            conn.waker().wake();
        }
        self.upload_over = self.upload_over || self.end_upload();

        let client_cut = self.upload_over && matches!(self.upload.end(), Some(End::Cut(_)));
        let client_gone = self.upload_over && self.download.sink_failed();
        match self.download.end() {
            Some(End::Clean) if self.upload_over && !client_cut => conn.close(),
            Some(End::Clean) => {
                // If the client cannot be told, reading from it fails too.
                let _ = conn.close_write();
                if client_cut && self.has_waited(conn, false) {
                    conn.close();
                }
            }
            // Many servers end so after a whole reply, which a reset would take from a slow reader.
            Some(End::Cut(error)) if error.kind() == ErrorKind::UnexpectedEof => conn.close_truncated(),
            Some(End::Cut(_)) => self.abort_when_quiet(conn, false)?,
            None if client_gone || client_cut => self.abort_when_quiet(conn, replied)?,
            None => {}
        }
        Ok(())
    }

    /// Why the backend's direction did not end cleanly, unless it merely left out its close_notify.
    pub(super) fn backend_fault(&self) -> Option<&io::Error> {
        match self.download.end() {
            Some(End::Cut(error)) if error.kind() != ErrorKind::UnexpectedEof => Some(error),
            _ => None,
        }
    }

    /// Sees the client's last bytes out of the kernel, since the backend may be reset at any time afterwards.
    fn end_upload(&mut self) -> bool {
        if self.upload.sink_failed() {
            return true;
        }
        let Some(end) = self.upload.end() else { return false };
        let clean = matches!(end, End::Clean);
        if clean {
            self.backend.notify_close();
        }
        if let Err(error) = self.backend.flush() {
            return !blocked(&error);
        }
        // With both directions ended cleanly, no reset will come.
        let drained = clean && self.download.end().is_some() || self.backend.socket.is_drained();
        if drained && clean {
            self.backend.socket.finish();
        }
        drained
    }

    fn abort_when_quiet(&mut self, conn: &mut Conn<'_>, replied: bool) -> io::Result<()> {
        let delivering = self.download.is_holding() || conn.flush().is_err_and(|error| blocked(&error));
        match self.has_waited(conn, replied || delivering) {
            true => Err(ErrorKind::ConnectionAborted.into()),
            false => Ok(()),
        }
    }

    /// Whether the grace before a reset is over. It starts again while a reply is on its way.
    fn has_waited(&mut self, conn: &mut Conn<'_>, restart: bool) -> bool {
        let now = Instant::now();
        let at = self.abort_at.filter(|_| !restart).unwrap_or(now + GRACE);
        self.abort_at = Some(at);
        conn.set_timer(Some(at));
        now >= at
    }
}

/// Time for bytes in flight to arrive and be read: a reset stops their retransmission, and some systems throw
/// away what is unread.
const GRACE: Duration = Duration::from_millis(500);
/// How much of a reply is read for no one, in the hope that the backend will then take its client's last bytes.
const MAX_DROPPED: usize = 16 << 20;
