//! What a client tells its backend to do, and bytes in which any wrong one shows.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Act {
    Whole,
    SlowClient,
    SlowBackend,
    ClientResets,
    ClientTruncates,
    ClientVanishes,
    BackendResets,
    BackendHangs,
    /// The client then resets, with its upload still queued.
    BackendHangsAndClientLeaves,
}

impl Act {
    pub(super) const ALL: [Self; 9] = [
        Self::Whole,
        Self::SlowClient,
        Self::SlowBackend,
        Self::ClientResets,
        Self::ClientTruncates,
        Self::ClientVanishes,
        Self::BackendResets,
        Self::BackendHangs,
        Self::BackendHangsAndClientLeaves,
    ];
}

/// The first bytes of each upload.
#[derive(Clone, Copy)]
pub(super) struct Order {
    pub(super) act: Act,
    pub(super) number: u32,
}

impl Order {
    pub(super) fn write(self, to: &mut impl Write) -> io::Result<()> {
        to.write_all(&[&[self.act as u8][..], &self.number.to_be_bytes()].concat())
    }

    /// None if the bytes are no order.
    pub(super) fn read(from: &mut impl Read) -> io::Result<Option<Self>> {
        let mut bytes = [0; 5];
        from.read_exact(&mut bytes)?;
        let [act, number @ ..] = bytes;
        Ok(Act::ALL.get(usize::from(act)).map(|&act| Self { act, number: u32::from_be_bytes(number) }))
    }

    pub(super) fn upload(self) -> Vec<u8> {
        self.bytes(1, if self.act == Act::SlowBackend { SLOW_LENGTH } else { 0 })
    }

    pub(super) fn reply(self) -> Vec<u8> {
        self.bytes(2, if self.act == Act::SlowClient { SLOW_LENGTH } else { 0 })
    }

    /// From two bytes to a megabyte, mostly short.
    fn bytes(self, direction: u64, at_least: usize) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(u64::from(self.number) << 2 | direction);
        let longest = 4 << random.usize(..19);
        let mut bytes = vec![0; random.usize(2..longest).max(at_least)];
        random.fill(&mut bytes);
        bytes
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Seen {
    Complete,
    /// The right bytes so far, and then an error.
    Aborted,
    WrongByte,
    /// A clean end before the last byte.
    FalseEnd,
    /// Neither bytes nor an end, for far longer than the idle timeout.
    Nothing,
}

/// Reads to the end, at 300 KB/s if `slowly`.
pub(super) fn check(from: &mut impl Read, mut expected: &[u8], slowly: bool) -> Seen {
    let mut piece = [0; 15_000];
    loop {
        match from.read(&mut piece) {
            Ok(0) if expected.is_empty() => return Seen::Complete,
            Ok(0) => return Seen::FalseEnd,
            Ok(count) => {
                let Some(rest) = expected.strip_prefix(&piece[..count]) else { return Seen::WrongByte };
                expected = rest;
                thread::sleep(Duration::from_secs_f64(if slowly { count as f64 / 300e3 } else { 0.0 }));
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Seen::Nothing,
            Err(_) => return Seen::Aborted,
        }
    }
}

pub(super) fn prepare(socket: &TcpStream) -> io::Result<()> {
    socket.set_nonblocking(false)?;
    socket.set_nodelay(true)?;
    // Or the kernel would take a slow reader's whole stream at once, and the proxy would see no one read.
    socket2::SockRef::from(socket).set_recv_buffer_size(128 << 10)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))
}

pub(super) fn reset_on_close(socket: &TcpStream) -> io::Result<()> {
    socket2::SockRef::from(socket).set_linger(Some(Duration::ZERO))
}

/// Longer than the idle timeout, at a slow reader's pace.
const SLOW_LENGTH: usize = 1_500_000;
/// How long one who hangs or vanishes keeps the socket. The proxy gives up sooner.
pub(super) const ABSENCE: Duration = Duration::from_secs(4);
const PATIENCE: Duration = Duration::from_secs(30);
