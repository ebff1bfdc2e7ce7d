//! The dates in certificates, CRLs and OCSP responses (RFC 5280 section 4.1.2.5).
//!
//! Older CAs leave out the seconds or add an offset, and responders add milliseconds, so those are read too.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::base::time::unix_seconds;

/// A UTCTime's content.
pub(super) fn utc_time(content: &[u8]) -> Option<SystemTime> {
    let century = if *content.first()? < b'5' { b"20" } else { b"19" };
    let (digits, ahead) = match *content {
        [ref digits @ .., b'Z'] => (digits, 0),
        [ref digits @ .., sign @ (b'+' | b'-'), h, hh, m, mm] if digits.len() == 12 => {
            let (hours, minutes) = (number([h, hh])?, number([m, mm])?);
            let offset = (hours < 24 && minutes < 60).then_some(3600 * hours + 60 * minutes)?;
            (digits, if sign == b'+' { offset } else { -offset })
        }
        _ => return None,
    };
    moment(*century, digits, ahead)
}

/// A GeneralizedTime's content.
pub(super) fn generalized_time(content: &[u8]) -> Option<SystemTime> {
    let (century, rest) = content.strip_suffix(b"Z")?.split_first_chunk()?;
    let digits = match rest.split_at_checked(12) {
        Some((digits, [b'.', part @ ..])) if part.len() <= 3 && part.iter().all(u8::is_ascii_digit) => digits,
        _ => rest,
    };
    moment(*century, digits, 0)
}

/// Dates before 1970 read as 1970, which no judgement can tell apart and every formatter takes.
fn moment(century: [u8; 2], digits: &[u8], seconds_ahead: i64) -> Option<SystemTime> {
    let (&[year, month, day, hour, minute, ref rest @ ..], []) = digits.as_chunks() else { return None };
    let second = match *rest {
        [] => *b"00",
        [second] if number(second)? < 60 => second,
        _ => return None,
    };
    // humantime starts at 1970. The calendar repeats every four centuries, so it is asked about one from 2000 on.
    let (cycles, within) = (number(century)? / 4 - 5, number(century)? % 4);
    let mut text = *b"2000-00-00T00:00:00Z";
    text[1] += within as u8;
    for (at, pair) in [(2, year), (5, month), (8, day), (11, hour), (14, minute), (17, second)] {
        text[at..at + 2].copy_from_slice(&pair);
    }
    let shifted = humantime::parse_rfc3339(str::from_utf8(&text).ok()?).ok()?;
    let seconds = unix_seconds(shifted).cast_signed() + cycles * FOUR_CENTURIES - seconds_ahead;
    Some(UNIX_EPOCH + Duration::from_secs(seconds.max(0).cast_unsigned()))
}

fn number(digits: [u8; 2]) -> Option<i64> {
    let [tens, ones] = digits.map(|digit| char::from(digit).to_digit(10));
    Some((10 * tens? + ones?).into())
}

const FOUR_CENTURIES: i64 = 146_097 * 86_400;
