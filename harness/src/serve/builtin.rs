//! `builtin:inspect` and `builtin:ok`, which answer one HTTP/1 `GET` or `HEAD` and close.

use std::io::{self, Read, Write};

use handclasp::server::Conn;
use handclasp::{Session, Verdict};
use serde_json::{Value, json};

use super::flow::Traffic;

#[derive(Clone, Copy, Debug)]
pub(super) enum Answer {
    Inspect,
    Ok,
}

pub(super) fn serve(
    answer: Answer,
    head: &mut Head,
    conn: &mut Conn<'_>,
    buffer: &mut [u8],
    traffic: &mut Traffic,
) -> io::Result<()> {
    let more_follows = loop {
        let count = traffic.of(conn).read(buffer)?;
        if count == 0 {
            conn.close();
            return Ok(());
        }
        match head.scan(&buffer[..count]) {
            Scan::Incomplete => {}
            Scan::TooLarge => {
                conn.close();
                return traffic.of(conn).write_all(TOO_LARGE);
            }
            Scan::Complete { more_follows } => break more_follows,
        }
    };
    match more_follows {
        true => conn.close(),
        false => conn.close_without_linger(),
    }
    match (answer, conn.session()) {
        // Success would tell the client that what it sent has been taken.
        _ if !head.only_reads => traffic.of(conn).write_all(NOT_ALLOWED),
        (Answer::Inspect, Some(session)) => {
            let body = format!("{:#}\n", inspect(session));
            let mut response = response_head("200 OK", "application/json", body.len());
            response += if head.wants_no_body { "" } else { &body };
            traffic.of(conn).write_all(response.as_bytes())
        }
        _ if head.wants_no_body => traffic.of(conn).write_all(&OK[..OK.len() - "ok".len()]),
        _ => traffic.of(conn).write_all(OK),
    }
}

fn response_head(status: &str, content_type: &str, length: usize) -> String {
    format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
    )
}

fn inspect(session: &Session) -> Value {
    let mut client = json!({"status": session.client().status()});
    match session.client() {
        Verdict::Verified(identity) => {
            client["subject"] = identity.subject().into();
            client["uris"] = identity.uris().into();
            client["dns_names"] = identity.dns_names().into();
            client["emails"] = identity.emails().into();
            client["upns"] = identity.upns().into();
            client["ip_addresses"] = identity.ip_addresses().iter().map(ToString::to_string).collect();
            client["fingerprint"] = identity.fingerprint().to_string().into();
        }
        // What it claims to be is left out, so that no reader can take it for an identity.
        Verdict::Unverified(rejection) => client["reason"] = rejection.reason().name().into(),
        _ => {}
    }
    json!({
        "sni": session.sni().map(|name| name.as_str()),
        "listener": session.listener().name(),
        "version": session.version().name(),
        "cipher": session.cipher().name(),
        "group": session.group().map(|group| group.name()),
        "alpn": session.alpn().map(String::from_utf8_lossy),
        "resumed": session.resumed(),
        "hello_retry": session.hello_retry(),
        "peer": session.peer().map(|peer| peer.to_string()),
        "client": client,
    })
}

/// Finds the end of a request head, however it is cut, keeping only the start of the current line.
#[derive(Debug, Default)]
pub(super) struct Head {
    size: u32,
    line: [u8; LONGEST_NAME],
    line_length: u8,
    past_request_line: bool,
    only_reads: bool,
    wants_no_body: bool,
    announces_body: bool,
    is_whole: bool,
}

#[derive(Debug, PartialEq, Eq)]
enum Scan {
    Incomplete,
    TooLarge,
    Complete { more_follows: bool },
}

impl Head {
    pub(super) fn is_answered(&self) -> bool {
        self.is_whole || self.size > LARGEST_HEAD
    }

    fn scan(&mut self, bytes: &[u8]) -> Scan {
        for (at, &byte) in bytes.iter().enumerate() {
            self.size += 1;
            if self.size > LARGEST_HEAD {
                return Scan::TooLarge;
            }
            if byte == b'\n' {
                self.is_whole = self.end_line();
                if self.is_whole {
                    return Scan::Complete { more_follows: self.announces_body || at + 1 < bytes.len() };
                }
            } else if let Some(slot) = self.line.get_mut(usize::from(self.line_length)) {
                *slot = byte;
                self.line_length += 1;
            }
        }
        Scan::Incomplete
    }

    /// Whether it was the blank line that ends the head.
    fn end_line(&mut self) -> bool {
        let line = &self.line[..usize::from(std::mem::take(&mut self.line_length))];
        let starts =
            |with: &[u8]| line.get(..with.len()).is_some_and(|start| start.eq_ignore_ascii_case(with));
        if matches!(line, b"" | b"\r") {
            return self.past_request_line;
        }
        self.wants_no_body |= !self.past_request_line && line.starts_with(b"HEAD ");
        self.only_reads |= self.wants_no_body || !self.past_request_line && line.starts_with(b"GET ");
        self.announces_body |= starts(b"content-length:") || starts(b"transfer-encoding:");
        self.past_request_line = true;
        false
    }
}

const LONGEST_NAME: usize = "transfer-encoding:".len();
const LARGEST_HEAD: u32 = 64 << 10;
const OK: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok";
const NOT_ALLOWED: &[u8] =
    b"HTTP/1.1 405 Method Not Allowed\r\nAllow: GET, HEAD\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
const TOO_LARGE: &[u8] =
    b"HTTP/1.1 431 Request Header Fields Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_ends_in_the_same_place_however_it_is_cut() {
        for (request, more_follows) in [
            ("GET / HTTP/1.1\r\nHost: a\r\nX-Content-Length: 1\r\n\r\n", false),
            ("\r\nGET / HTTP/1.0\n\n", false),
            ("POST / HTTP/1.1\r\nCONTENT-length: 3\r\n\r\n", true),
            ("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\nHost: a\r\n\r\n", true),
        ] {
            for cut in 0..request.len() {
                let (mut head, (first, second)) = (Head::default(), request.as_bytes().split_at(cut));
                assert_eq!(head.scan(first), Scan::Incomplete, "{request:?} at {cut}");
                assert_eq!(head.scan(second), Scan::Complete { more_follows }, "{request:?} at {cut}");
            }
        }
        assert_eq!(Head::default().scan(b"GET /\n\nGET"), Scan::Complete { more_follows: true });
        assert_eq!(Head::default().scan(&[b'\n'; 70_000]), Scan::TooLarge);
    }
}
