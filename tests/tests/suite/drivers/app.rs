//! The application behind every driver: it echoes, and says `bye` after the client's clean end.
//! For the name [`GREETER`] it says `hello`, ends its own direction, and only listens.
//! To [`ASKS_FOR_MUCH`] it answers with far more than one write takes.

use std::borrow::Cow;
use std::io::{self, Read, Write};

use handclasp::Arrival;

pub(super) const GREETER: &str = "greeter.test";
pub(super) const ASKS_FOR_MUCH: &[u8] = b"much\n";

/// How many bytes it read, and how that ended.
pub(super) type Ending = (usize, Result<(), io::ErrorKind>);

pub(super) fn greets(arrival: &Arrival) -> bool {
    arrival.sni().is_some_and(|name| name.as_str() == GREETER)
}

pub(super) fn reply(request: &[u8]) -> Cow<'_, [u8]> {
    match request {
        ASKS_FOR_MUCH => {
            Vec::from_iter((0..30_000).flat_map(|line| format!("{line:07}\n").into_bytes())).into()
        }
        _ => request.into(),
    }
}

pub(super) trait HalfClose: Read + Write {
    fn half_close(&mut self) -> io::Result<()>;
}

/// The form for non-blocking streams. It never flushes.
pub(super) struct App {
    greets: bool,
    unsent: Vec<u8>,
    closing: bool,
    heard_the_end: bool,
    pub(super) read: usize,
}

impl App {
    pub(super) fn new(arrival: &Arrival) -> Self {
        let greets = greets(arrival);
        let unsent = if greets { b"hello".to_vec() } else { Vec::new() };
        Self { greets, unsent, closing: greets, heard_the_end: false, read: 0 }
    }

    /// Runs until it would block, or both directions have ended.
    pub(super) fn run(&mut self, stream: &mut impl HalfClose) -> io::Result<()> {
        let mut buffer = [0; 10_000];
        loop {
            while !self.unsent.is_empty() {
                let count = stream.write(&self.unsent)?;
                self.unsent.drain(..count);
            }
            if self.closing {
                stream.half_close()?;
            }
            if self.heard_the_end {
                return Ok(());
            }
            let count = stream.read(&mut buffer)?;
            self.read += count;
            (self.heard_the_end, self.closing) = (count == 0, count == 0 || self.greets);
            if !self.greets {
                self.unsent.extend_from_slice(&reply(if count == 0 { b"bye" } else { &buffer[..count] }));
            }
        }
    }
}
