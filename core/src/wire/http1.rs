//! Where the requests' heads are in an HTTP/1.1 client's bytes (RFC 9112 sections 2.2, 6.3 and 7.1).
//!
//! It only looks on, so that a head can have a deadline whatever library reads it. Finding faults is that library's job.

/// One connection's requests.
#[derive(Debug)]
pub(crate) struct Heads {
    part: Part,
    /// The start of the line that is arriving, which is all that matters of it.
    line: [u8; 64],
    filled: usize,
    /// What follows the head that is arriving.
    body: Part,
    /// How many request lines have come, and how many final answers have gone.
    asked: u32,
    answered: u32,
    /// Which request is the first CONNECT that has no answer.
    connect: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Part {
    /// Nothing has come of a request, and there has been one before.
    Between,
    RequestLine,
    Fields,
    /// So many more bytes.
    Body(u64),
    ChunkSize,
    /// So many more bytes, counting the line end after it.
    Chunk(u64),
    Trailers,
    /// It is HTTP/1.1 no longer.
    Tunnel,
}

impl Heads {
    pub(crate) fn new() -> Self {
        Self {
            part: Part::RequestLine,
            line: [0; 64],
            filled: 0,
            body: Part::Between,
            asked: 0,
            answered: 0,
            connect: None,
        }
    }

    /// Follows bytes from the client. Says whether they do more than lengthen a head that is due.
    pub(crate) fn receive(&mut self, mut bytes: &[u8]) -> bool {
        let mut is_progress = false;
        while !bytes.is_empty() {
            is_progress |= !self.is_due();
            let mut skip = |left: u64| {
                let count = left.min(bytes.len() as u64);
                bytes = &bytes[count as usize..];
                Some(left - count).filter(|left| *left > 0)
            };
            self.part = match self.part {
                Part::Tunnel => break,
                Part::Between => Part::RequestLine,
                Part::Body(left) => skip(left).map_or(Part::Between, Part::Body),
                Part::Chunk(left) => skip(left).map_or(Part::ChunkSize, Part::Chunk),
                part => self.take_line(&mut bytes).map_or(part, |()| self.after_line()),
            };
            is_progress |= !self.is_due();
        }
        is_progress
    }

    /// Looks at the start of a write, which may be the answer that changes the protocol.
    pub(crate) fn send(&mut self, bytes: &[u8]) {
        let status = bytes.strip_prefix(b"HTTP/1.").and_then(|rest| rest.get(2..5));
        let is_final = |status: &&[u8]| *status == b"101" || status[0] != b'1';
        let Some(status) = status.filter(is_final).filter(|_| self.answered != self.asked) else { return };
        self.answered = self.answered.wrapping_add(1);
        let is_connect = self.connect.take_if(|number| *number == self.answered).is_some();
        if status == b"101" || is_connect && status[0] == b'2' {
            self.part = Part::Tunnel;
        }
    }

    /// Whether a head is waited for: the first, or one that has begun.
    pub(crate) fn is_due(&self) -> bool {
        matches!(self.part, Part::RequestLine | Part::Fields)
    }

    /// Takes `bytes` up to the end of a line, and gives None if that has not come.
    fn take_line(&mut self, bytes: &mut &[u8]) -> Option<()> {
        let end = bytes.iter().position(|byte| *byte == b'\n');
        for &byte in &bytes[..end.unwrap_or(bytes.len())] {
            // Padding must not push a number out of the buffer.
            match (&self.line[..self.filled], byte) {
                _ if self.filled == self.line.len() => break,
                // Only two fields matter, and most others differ in their first letter.
                ([first], _) if self.part == Part::Fields && !b"CcTt \t\r\x0c".contains(first) => break,
                ([.., b' ' | b'\t'], b' ' | b'\t') | ([b'0'] | [.., b':' | b' ' | b'\t', b'0'], b'0') => {}
                _ => (self.line[self.filled], self.filled) = (byte, self.filled + 1),
            }
        }
        *bytes = end.map_or(&[], |end| &bytes[end + 1..]);
        end.map(drop)
    }

    fn after_line(&mut self) -> Part {
        let line = self.line[..std::mem::take(&mut self.filled)].trim_ascii_end();
        let field = |name: &str| {
            let (start, value) = line.split_at_checked(name.len())?;
            start.eq_ignore_ascii_case(name.as_bytes()).then_some(value)
        };
        match (self.part, line) {
            (Part::RequestLine, b"PRI * HTTP/2.0") if self.asked == 0 => Part::Tunnel,
            (Part::RequestLine, [_, ..]) => {
                self.asked = self.asked.wrapping_add(1);
                self.connect = self.connect.or(line.starts_with(b"CONNECT ").then_some(self.asked));
                Part::Fields
            }
            (Part::Fields, []) => std::mem::replace(&mut self.body, Part::Between),
            (Part::Fields, _) => {
                if field("transfer-encoding:").is_some() {
                    self.body = Part::ChunkSize;
                } else if let Some(length) = field("content-length:").filter(|_| self.body == Part::Between) {
                    self.body = number(length, 10).map_or(Part::Between, Part::Body);
                }
                Part::Fields
            }
            (Part::ChunkSize, _) => {
                number(line, 16).map_or(Part::Trailers, |size| Part::Chunk(size.saturating_add(2)))
            }
            (Part::Trailers, []) => Part::Between,
            (part, _) => part,
        }
    }
}

/// The number that `text` starts with, unless that is 0.
fn number(text: &[u8], radix: u32) -> Option<u64> {
    let digits = text.trim_ascii_start().iter().map_while(|byte| char::from(*byte).to_digit(radix));
    let add = |sum: u64, digit: u32| sum.saturating_mul(radix.into()).saturating_add(digit.into());
    Some(digits.fold(0, add)).filter(|number| *number > 0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const WORDS: &[&str] = &[
        "\n",
        "\r\n",
        "\r\n\r\n",
        " ",
        "0",
        "7",
        "f",
        "é",
        "GET /",
        "Content-Length:",
        "Transfer-Encoding:",
    ];

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn where_the_bytes_are_cut_changes_nothing(
            words in prop::collection::vec(prop::sample::select(WORDS), 1..200),
            cut in 1..40usize,
        ) {
            let text = words.concat();
            let [whole, pieces] = [text.len(), cut].map(|size| {
                let mut heads = Heads::new();
                let is_progress = text.as_bytes().chunks(size).fold(false, |any, piece| heads.receive(piece) | any);
                (is_progress, heads.part, heads.body)
            });
            prop_assert_eq!(whole, pieces);
        }
    }

    #[test]
    fn a_head_is_due_from_its_first_byte_to_its_last_and_never_in_a_body() {
        let long = format!("GET /{} HTTP/1.1\r\nCookie: {}\r\n\r\n", "a".repeat(99), "b".repeat(99));
        let requests = [
            (long.as_str(), ""),
            ("\r\nPOST / HTTP/1.1\nContent-LENGTH:  12 \n\n", "GET / HTTP\r\n"),
            ("POST / HTTP/1.1\r\nContent-Length: 0\r\n\r\n", ""),
            (
                "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n",
                "A;b=c\r\n0\r\n\r\n56789\r\n1\r\nx\r\n0\r\nTrailer: yes\r\n\r\n",
            ),
        ];
        let (mut bytewise, mut whole) = (Heads::new(), Heads::new());
        for (head, body) in requests.repeat(2) {
            let request = [head, body].concat();
            for (count, byte) in (1..).zip(request.bytes()) {
                let is_first = count == 1 && !bytewise.is_due();
                assert_eq!(
                    bytewise.receive(&[byte]),
                    is_first || count >= head.len(),
                    "{count} of {request:?}"
                );
                assert_eq!(bytewise.is_due(), count < head.len(), "{count} of {request:?}");
            }
            assert!(whole.receive(request.as_bytes()));
            assert_eq!([bytewise.part, whole.part], [Part::Between; 2]);
        }
    }

    #[test]
    fn only_the_servers_answer_makes_a_tunnel() {
        for (request, answer, is_tunnel) in [
            ("GET / HTTP/1.1\r\nUpgrade: websocket", "HTTP/1.1 101 Switching", true),
            ("GET / HTTP/1.1\r\nUpgrade: websocket", "HTTP/1.1 200 OK", false),
            ("CONNECT a.test:443 HTTP/1.1", "HTTP/1.1 200 OK", true),
            ("CONNECT a.test:443 HTTP/1.1", "HTTP/1.1 407 Who", false),
        ] {
            let mut heads = Heads::new();
            heads.receive(format!("{request}\r\n\r\n").as_bytes());
            heads.send(answer.as_bytes());
            heads.receive(b"more");
            assert_eq!(heads.is_due(), !is_tunnel, "{request}: {answer}");
        }
    }

    #[test]
    fn no_other_answer_and_no_later_preface_makes_a_tunnel() {
        let get = "GET / HTTP/1.1\r\n\r\n";
        let mut heads = Heads::new();
        heads.receive(format!("{get}CONNECT a:1 HTTP/1.1\r\n").as_bytes());
        heads.send(b"HTTP/1.1 100 Continue");
        heads.send(b"HTTP/1.1 200 OK");
        assert!(heads.is_due());
        heads.receive(b"\r\n");
        heads.send(b"HTTP/1.1 200 OK");
        assert_eq!(heads.part, Part::Tunnel);

        let mut heads = Heads::new();
        heads.receive(get.as_bytes());
        heads.send(b"HTTP/1.1 200 OK");
        heads.send(b"HTTP/1.1 101 is how an echoed body starts");
        heads.receive(b"PRI * HTTP/2.0\r\n");
        assert!(heads.is_due());
    }

    #[test]
    fn padding_hides_no_length() {
        for padding in [" ", "\t ", "0"].map(|each| each.repeat(99)) {
            let mut heads = Heads::new();
            heads.receive(format!("PUT / HTTP/1.1\nContent-Length:{padding}100\n\n").as_bytes());
            assert_eq!(heads.part, Part::Body(100));
        }
        let mut heads = Heads::new();
        heads.receive(
            format!("PUT / HTTP/1.1\nTransfer-Encoding: chunked\n\n{}100\n", "0".repeat(99)).as_bytes(),
        );
        assert_eq!(heads.part, Part::Chunk(0x102));
    }

    #[test]
    fn a_length_of_any_size_is_taken() {
        let mut heads = Heads::new();
        heads.receive(
            format!("PUT / HTTP/1.1\nTransfer-Encoding: chunked\n\n{}\nab", "f".repeat(99)).as_bytes(),
        );
        assert_eq!(heads.part, Part::Chunk(u64::MAX - 2));
    }
}
