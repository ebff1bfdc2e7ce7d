//! Cuts what a client sends on a stream into pieces that h3 can take with bounded memory (RFC 9114 section 7).
//!
//! h3 holds any frame but DATA whole, whatever its length, and reads one more piece for each frame that it takes. So no
//! piece spans two frames, a frame that h3 would hold has a limit, and one that it would ignore is dropped here.

use std::mem;

use bytes::{Buf, Bytes};
use h3::error::Code;
use quinn::VarInt;
use quinn_proto::coding::Codec;

/// For a frame, and for a request's headers once they are decoded.
pub(crate) const MAX_FRAME: u64 = 64 << 10;

#[derive(Debug)]
pub(crate) struct Frames {
    state: State,
    /// A copy, since each small piece would keep its whole datagram alive.
    held: Vec<u8>,
}

#[derive(Clone, Copy, Debug)]
enum State {
    StreamType,
    /// h3 reads no more than the start of such a stream.
    Unframed,
    Header,
    /// With how many bytes are still to come.
    Payload(Kind, u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Passed,
    Held,
    Dropped,
}

impl Frames {
    pub(crate) fn of_request() -> Self {
        Self { state: State::Header, held: Vec::new() }
    }

    pub(crate) fn of_unidirectional() -> Self {
        Self { state: State::StreamType, held: Vec::new() }
    }

    /// Takes from `input` until it has a piece. The error is one for the whole connection.
    pub(crate) fn next(&mut self, input: &mut Bytes) -> Result<Option<Bytes>, Code> {
        while !input.is_empty() {
            let is_ready = match self.state {
                State::Unframed => return Ok(Some(mem::take(input))),
                State::StreamType | State::Header => self.read_header(input.get_u8())?,
                State::Payload(kind, left) => {
                    let piece = input.split_to(left.min(input.len() as u64) as usize);
                    let left = left - piece.len() as u64;
                    self.state = if left == 0 { State::Header } else { State::Payload(kind, left) };
                    match kind {
                        Kind::Passed => return Ok(Some(piece)),
                        Kind::Held => self.held.extend_from_slice(&piece),
                        Kind::Dropped => {}
                    }
                    kind == Kind::Held && left == 0 && self.check_held()?
                }
            };
            if is_ready {
                return Ok(Some(mem::take(&mut self.held).into()));
            }
        }
        Ok(None)
    }

    /// Says that the stream has ended.
    pub(crate) fn end(&self) -> Result<(), Code> {
        match self.state {
            State::StreamType | State::Unframed => Ok(()),
            State::Header if self.held.is_empty() => Ok(()),
            State::Header | State::Payload(..) => Err(Code::H3_FRAME_ERROR),
        }
    }

    /// Says whether what is held is now a piece.
    fn read_header(&mut self, byte: u8) -> Result<bool, Code> {
        self.held.push(byte);
        let mut header = &self.held[..];
        let Some(kind) = number(&mut header) else { return Ok(false) };
        if let State::StreamType = self.state {
            self.state = if kind == CONTROL_STREAM { State::Header } else { State::Unframed };
            return Ok(true);
        }
        let Some(length) = number(&mut header) else { return Ok(false) };
        let kind = match kind {
            DATA if length > 0 => Kind::Passed,
            HEADERS | SETTINGS if length > MAX_FRAME => return Err(Code::H3_EXCESSIVE_LOAD),
            CANCEL_PUSH | GOAWAY | MAX_PUSH_ID if !(1..=8).contains(&length) => {
                return Err(Code::H3_FRAME_ERROR);
            }
            HEADERS | SETTINGS | CANCEL_PUSH | GOAWAY | MAX_PUSH_ID => Kind::Held,
            kind if NOT_FROM_A_CLIENT.contains(&kind) => return Err(Code::H3_FRAME_UNEXPECTED),
            // h3 would take an empty DATA frame for the end of the body.
            _ => Kind::Dropped,
        };
        if length > 0 {
            self.state = State::Payload(kind, length);
        }
        if kind == Kind::Dropped {
            self.held.clear();
        }
        Ok(kind == Kind::Passed || kind == Kind::Held && length == 0)
    }

    /// h3 would read on past a number that is shorter or longer than its frame, and so see frames that were not checked.
    fn check_held(&self) -> Result<bool, Code> {
        let mut frame = &self.held[..];
        let (kind, _length) = (number(&mut frame), number(&mut frame));
        let is_sound =
            matches!(kind, Some(HEADERS | SETTINGS)) || number(&mut frame).is_some() && frame.is_empty();
        is_sound.then_some(true).ok_or(Code::H3_FRAME_ERROR)
    }
}

fn number(bytes: &mut &[u8]) -> Option<u64> {
    VarInt::decode(bytes).ok().map(VarInt::into_inner)
}

const CONTROL_STREAM: u64 = 0;
const DATA: u64 = 0;
const HEADERS: u64 = 1;
const CANCEL_PUSH: u64 = 3;
const SETTINGS: u64 = 4;
const GOAWAY: u64 = 7;
const MAX_PUSH_ID: u64 = 0xd;
/// PUSH_PROMISE, and those of HTTP/2 that have no place in HTTP/3.
const NOT_FROM_A_CLIENT: [u64; 5] = [5, 2, 6, 8, 9];

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(mut frames: Frames, stream: &[u8], cut: usize) -> Result<Vec<Vec<u8>>, Code> {
        let mut pieces = Vec::new();
        for mut input in stream.chunks(cut).map(Bytes::copy_from_slice) {
            while let Some(piece) = frames.next(&mut input)? {
                pieces.push(piece.to_vec());
            }
        }
        frames.end().map(|()| pieces)
    }

    #[test]
    fn no_piece_spans_two_frames_and_unknown_ones_are_dropped_however_it_is_cut() {
        // The fourth is the start of a WebTransport stream to h3, and is unknown here.
        let stream =
            [&[1, 3, 7, 8, 9][..], &[0, 0], &[0, 1, 5], &[0x40, 0x41, 2, 1, 1], &[0x21, 0], &[1, 0]].concat();
        for cut in 1..=stream.len() {
            let expected = [&[1, 3, 7, 8, 9][..], &[0, 1], &[5], &[1, 0]];
            assert_eq!(pieces(Frames::of_request(), &stream, cut).unwrap(), expected);
        }
    }

    #[test]
    fn only_the_control_stream_has_frames() {
        let read = |stream: &[u8]| pieces(Frames::of_unidirectional(), stream, 100).unwrap();
        assert_eq!(read(&[0x40, 0, 4, 0, 7, 2, 0x40, 4]), [&[0x40, 0][..], &[4, 0], &[7, 2, 0x40, 4]]);
        assert_eq!(read(&[2, 5, 9, 9]), [&[2][..], &[5, 9, 9]]);
    }

    #[test]
    fn a_frame_that_is_too_long_cut_short_or_out_of_place_is_an_error() {
        for (stream, code) in [
            (&[1, 0x80, 1, 0, 1][..], Code::H3_EXCESSIVE_LOAD),
            (&[4, 0xff, 0, 0, 0, 0, 0, 0, 0], Code::H3_EXCESSIVE_LOAD),
            (&[7, 0], Code::H3_FRAME_ERROR),
            (&[7, 1, 0x40], Code::H3_FRAME_ERROR),
            (&[0xd, 3, 0, 1, 0], Code::H3_FRAME_ERROR),
            (&[0, 2, 0], Code::H3_FRAME_ERROR),
            (&[0x40], Code::H3_FRAME_ERROR),
            (&[5, 1, 0], Code::H3_FRAME_UNEXPECTED),
        ] {
            assert_eq!(pieces(Frames::of_request(), stream, 2), Err(code), "{stream:?}");
        }
    }
}
