//! Judges an HTTP/1 reply as it comes, keeping no more than its head (RFC 9112 section 6.3).

use super::failure::{Failure, Stage};

#[derive(Debug, Default)]
pub(super) struct HttpReply {
    /// The head or the line that is being read.
    text: Vec<u8>,
    part: Part,
}

#[derive(Debug, Default)]
enum Part {
    #[default]
    Head,
    Body {
        left: u64,
    },
    ChunkSize,
    /// With the line end behind it.
    Chunk {
        left: u64,
    },
    Trailers,
    UntilClose,
    Done(Result<(), Failure>),
}

impl HttpReply {
    pub(super) fn read(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            match &mut self.part {
                Part::UntilClose | Part::Done(_) => return,
                Part::Body { left } | Part::Chunk { left } => {
                    let count = (*left).min(bytes.len() as u64);
                    (*left, bytes) = (*left - count, &bytes[count as usize..]);
                    match self.part {
                        Part::Body { left: 0 } => self.part = Part::Done(Ok(())),
                        Part::Chunk { left: 0 } => self.part = Part::ChunkSize,
                        _ => {}
                    }
                }
                Part::Head | Part::ChunkSize | Part::Trailers => {
                    let line;
                    (line, bytes) = bytes.split_at(
                        bytes.iter().position(|byte| *byte == b'\n').map_or(bytes.len(), |at| at + 1),
                    );
                    self.text.extend_from_slice(line);
                    if let Some(next) = self.next_part() {
                        self.part = next;
                        self.text.clear();
                    }
                }
            }
        }
    }

    /// Once the server will send no more. Only its close_notify shows that a body with no length is whole.
    pub(super) fn verdict(&self, close_notify: bool) -> Result<(), Failure> {
        match &self.part {
            Part::Done(verdict) => verdict.clone(),
            Part::UntilClose if close_notify => Ok(()),
            Part::Head if head(&self.text).is_err() => Err(Failure::NotHttp),
            _ => Err(Failure::Closed(Stage::Reply)),
        }
    }

    fn next_part(&self) -> Option<Part> {
        let is_blank = matches!(self.text.last_chunk(), Some(b"\n\r\n" | [_, b'\n', b'\n']));
        let next = match self.part {
            _ if self.text.len() > LONGEST_HEAD => Err(Failure::NotHttp),
            _ if !self.text.ends_with(b"\n") => Ok(None),
            Part::Head if is_blank => head(&self.text),
            Part::ChunkSize => match httparse::parse_chunk_size(&self.text) {
                Ok(httparse::Status::Complete((_, 0))) => Ok(Some(Part::Trailers)),
                Ok(httparse::Status::Complete((_, size))) => {
                    Ok(Some(Part::Chunk { left: size.saturating_add(2) }))
                }
                _ => Err(Failure::NotHttp),
            },
            Part::Trailers if self.text.trim_ascii().is_empty() => Ok(Some(Part::Done(Ok(())))),
            Part::Trailers => Ok(Some(Part::Trailers)),
            _ => Ok(None),
        };
        next.unwrap_or_else(|failure| Some(Part::Done(Err(failure))))
    }
}

/// What follows this head, if it is whole.
fn head(text: &[u8]) -> Result<Option<Part>, Failure> {
    let mut headers = [httparse::EMPTY_HEADER; 256];
    let mut head = httparse::Response::new(&mut headers);
    if head.parse(text).map_err(|_| Failure::NotHttp)?.is_partial() {
        return Ok(None);
    }
    let field = |name: &str| {
        let found = head.headers.iter().rfind(|header| header.name.eq_ignore_ascii_case(name))?;
        Some(String::from_utf8_lossy(found.value).to_ascii_lowercase())
    };
    Ok(Some(match (head.code.unwrap_or_default(), field("transfer-encoding"), field("content-length")) {
        (101 | 204 | 304, ..) => Part::Done(Ok(())),
        (100..200, ..) => Part::Head,
        (status @ (..100 | 400..), ..) => return Err(Failure::Status(status)),
        (_, Some(codings), _) if codings.trim_end().ends_with("chunked") => Part::ChunkSize,
        (_, None, Some(length)) => match length.trim().parse().map_err(|_| Failure::NotHttp)? {
            0 => Part::Done(Ok(())),
            left => Part::Body { left },
        },
        _ => Part::UntilClose,
    }))
}

const LONGEST_HEAD: usize = 64 << 10;

#[test]
fn a_reply_gets_one_verdict_however_it_is_cut_and_fails_if_it_stops_short() {
    let verdict = |pieces: [&[u8]; 2], close_notify| {
        let mut reply = HttpReply::default();
        pieces.into_iter().for_each(|piece| reply.read(piece));
        reply.verdict(close_notify)
    };
    for (reply, expected) in [
        ("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok", Ok(())),
        ("HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 204 None\n\n", Ok(())),
        ("HTTP/1.1 200 OK\r\ntransfer-encoding: Chunked\r\n\r\n2;x\r\n\n\n\r\n0\r\nA: b\r\n\r\n", Ok(())),
        ("HTTP/1.1 103 Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 503 No\r\n\r\n", Err(Failure::Status(503))),
    ] {
        for cut in 0..reply.len() {
            let (first, second) = reply.as_bytes().split_at(cut);
            assert_eq!(verdict([first, second], false), expected, "{reply:?} at {cut}");
            assert_eq!(verdict([first, b""], true), Err(Failure::Closed(Stage::Reply)), "{reply:?} at {cut}");
        }
    }
    let unframed =
        [true, false].map(|close_notify| verdict([b"HTTP/1.0 200 OK\r\n\r\n", b"ok"], close_notify));
    assert_eq!(unframed, [Ok(()), Err(Failure::Closed(Stage::Reply))]);
    assert_eq!(verdict([b"HTTP/1.1 200 OK\r\nA: ", &[b'a'; 70_000]], true), Err(Failure::NotHttp));
}
