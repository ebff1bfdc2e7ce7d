//! Which requests are open on an HTTP/2 connection, from its frame headers alone (RFC 9113 sections 4.1 and 5.1).
//!
//! It only looks on, so that no HTTP library has to tell us. Finding faults in the frames is that library's job.

/// One connection's requests.
#[derive(Debug, Default)]
pub(crate) struct Requests {
    /// How much of the client's preface has come.
    preface: usize,
    received: Frames,
    sent: Frames,
    /// A HEADERS frame of the client's whose block goes on in others.
    unfinished: Option<Frame>,
    /// A client numbers its streams upwards, from 1.
    last_id: u32,
    open: Vec<(u32, Stage)>,
    /// More were open at once than we follow, so we can no longer say that none is.
    has_lost_count: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Arriving,
    /// All of it has come, and the reply has not begun.
    Handling,
    Replying,
}

/// The client's first bytes were not the preface.
#[derive(Debug)]
pub(crate) struct NotHttp2;

impl Requests {
    /// Follows bytes from the client, and says whether any belong to a request. None do until the first one's head is whole.
    pub(crate) fn receive(&mut self, bytes: &[u8]) -> Result<bool, NotHttp2> {
        let due = &PREFACE[self.preface..];
        let (start, mut rest) = bytes.split_at(due.len().min(bytes.len()));
        if !due.starts_with(start) {
            return Err(NotHttp2);
        }
        self.preface += start.len();
        let mut is_content = false;
        while let Some(frame) = self.received.next(&mut rest, &mut is_content) {
            let Some(frame) = self.whole(frame) else { continue };
            if frame.kind == HEADERS && frame.stream > self.last_id {
                self.last_id = frame.stream;
                match self.open.len() < MOST_OPEN {
                    true => self.open.push((frame.stream, Stage::Arriving)),
                    false => self.has_lost_count = true,
                }
            }
            self.advance(frame, |stage| match stage {
                Stage::Arriving if frame.ends_stream() => Some(Stage::Handling),
                _ => Some(stage),
            });
        }
        Ok(is_content && self.have_begun())
    }

    /// Follows bytes to the client, and says whether any belong to a reply.
    pub(crate) fn send(&mut self, mut bytes: &[u8]) -> bool {
        let mut is_content = false;
        while let Some(frame) = self.sent.next(&mut bytes, &mut is_content) {
            self.advance(frame, |_| (!frame.ends_stream()).then_some(Stage::Replying));
        }
        is_content
    }

    pub(crate) fn have_begun(&self) -> bool {
        self.last_id > 0
    }

    pub(crate) fn any_open(&self) -> bool {
        !self.open.is_empty() || self.has_lost_count
    }

    /// Whether one waits for nothing but the server.
    pub(crate) fn any_unanswered(&self) -> bool {
        self.open.iter().any(|(_, stage)| *stage == Stage::Handling)
    }

    /// A server can do nothing with a block of headers until it has all of it: RFC 9113 section 4.3.
    fn whole(&mut self, frame: Frame) -> Option<Frame> {
        match frame.kind {
            HEADERS => self.unfinished = Some(frame),
            CONTINUATION => {}
            _ => return Some(frame),
        }
        self.unfinished.take_if(|_| frame.flags & END_HEADERS != 0)
    }

    fn advance(&mut self, frame: Frame, next: impl FnOnce(Stage) -> Option<Stage>) {
        if !matches!(frame.kind, DATA | HEADERS | RST_STREAM) {
            return;
        }
        let Ok(at) = self.open.binary_search_by_key(&frame.stream, |(id, _)| *id) else { return };
        match next(self.open[at].1).filter(|_| frame.kind != RST_STREAM) {
            Some(stage) => self.open[at].1 = stage,
            None => drop(self.open.remove(at)),
        }
    }
}

/// Where one direction stands among its frames.
#[derive(Debug, Default)]
struct Frames {
    header: [u8; 9],
    filled: u8,
    /// What is still to come of the last header's payload.
    payload: u32,
}

impl Frames {
    /// Takes `bytes` up to the end of the next frame. Sets `is_content` if they include part of a message.
    fn next(&mut self, bytes: &mut &[u8], is_content: &mut bool) -> Option<Frame> {
        let (before, room) = (bytes.len(), &mut self.header[self.filled.into()..]);
        if !room.is_empty() {
            let taken = bytes.split_off(..room.len().min(bytes.len()))?;
            room[..taken.len()].copy_from_slice(taken);
            self.filled += taken.len() as u8;
            if taken.len() < room.len() {
                return None;
            }
            let [high, middle, low, ..] = self.header;
            self.payload = u32::from_be_bytes([0, high, middle, low]);
        }
        self.payload -= bytes.split_off(..bytes.len().min(self.payload as usize))?.len() as u32;
        *is_content |= bytes.len() < before && self.frame().is_content();
        if self.payload > 0 {
            return None;
        }
        self.filled = 0;
        Some(self.frame())
    }

    fn frame(&self) -> Frame {
        let [_, _, _, kind, flags, stream @ ..] = self.header;
        Frame { kind, flags, stream: u32::from_be_bytes(stream) & !RESERVED_BIT }
    }
}

#[derive(Clone, Copy, Debug)]
struct Frame {
    kind: u8,
    flags: u8,
    stream: u32,
}

impl Frame {
    fn is_content(self) -> bool {
        matches!(self.kind, DATA | HEADERS | CONTINUATION)
    }

    /// For DATA and HEADERS.
    fn ends_stream(self) -> bool {
        self.flags & END_STREAM != 0
    }
}

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const RESERVED_BIT: u32 = 1 << 31;
/// Five times what hyper allows by default.
const MOST_OPEN: usize = 1024;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn frame(kind: u8, flags: u8, stream: u32, length: u8) -> Vec<u8> {
        [&[0, 0, length, kind, flags][..], &stream.to_be_bytes(), &vec![1; length.into()]].concat()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn where_the_bytes_are_cut_changes_nothing(
            frames in prop::collection::vec((0..10u8, 0..6u8, 0..9u32, 0..20u8), 0..30),
            cut in 1..40usize,
        ) {
            let frames = frames.into_iter().flat_map(|(kind, flags, stream, length)| frame(kind, flags, stream, length));
            let bytes = Vec::from_iter(PREFACE.iter().copied().chain(frames));
            let [whole, pieces] = [bytes.len(), cut].map(|size| {
                let mut requests = Requests::default();
                let is_content = bytes.chunks(size).fold(false, |any, piece| requests.receive(piece).unwrap() | any);
                (is_content, requests.last_id, requests.open)
            });
            prop_assert_eq!(whole, pieces);
        }
    }

    #[test]
    fn a_request_waits_for_the_server_only_once_its_last_byte_has_come() {
        let head = frame(HEADERS, END_HEADERS, 1, 9);
        for (frames, head_length) in [
            (vec![frame(HEADERS, END_HEADERS | END_STREAM, 1, 9)], 18),
            (
                vec![
                    frame(HEADERS, END_STREAM, 1, 9),
                    frame(CONTINUATION, 0, 1, 0),
                    frame(CONTINUATION, END_HEADERS, 1, 2),
                ],
                38,
            ),
            (vec![head.clone(), frame(DATA, END_STREAM, 1, 5)], 18),
            (vec![head, frame(HEADERS, END_STREAM, 1, 3), frame(CONTINUATION, END_HEADERS, 1, 0)], 18),
        ] {
            let (mut requests, bytes) = (Requests::default(), frames.concat());
            requests.receive(PREFACE).unwrap();
            for (count, byte) in (1..).zip(&bytes) {
                let is_activity = requests.receive(&[*byte]).unwrap();
                assert_eq!(
                    (requests.have_begun(), requests.any_unanswered()),
                    (count >= head_length, count == bytes.len())
                );
                assert!(!is_activity || requests.have_begun());
            }
        }
    }

    #[test]
    fn it_follows_a_bounded_number_and_never_takes_the_rest_for_ended() {
        let (mut requests, streams) = (Requests::default(), || (1..10_000).step_by(2));
        requests.receive(PREFACE).unwrap();
        streams().for_each(|id| assert!(requests.receive(&frame(HEADERS, END_HEADERS, id, 1)).unwrap()));
        assert_eq!(requests.open.len(), MOST_OPEN);
        streams().take(MOST_OPEN).for_each(|id| assert!(requests.send(&frame(HEADERS, END_STREAM, id, 1))));
        assert!(requests.open.is_empty() && requests.any_open());
    }
}
