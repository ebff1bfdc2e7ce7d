//! Cuts the padding off a packet that only probes or acknowledges (RFC 9000 section 19).
//!
//! quinn takes each byte of padding for a frame, which costs a new connection a tenth of its CPU or more.

use quinn::VarInt;
use quinn_proto::coding::Codec;

/// How much of a decrypted payload means all that the whole does.
///
/// One with data stays whole, since quinn counts its memory by the length. So does one that may be a client's first, whose
/// length says how much may be sent to an address that is not proved.
pub(crate) fn needed(header: &[u8], payload: &[u8]) -> usize {
    let may_be_first = header.first().is_some_and(|form| form & LONG_HEADER != 0)
        && !matches!(payload.first(), Some(&(ACK | ACK_ECN)));
    let padding = after_frames(payload)
        .filter(|rest| !may_be_first && rest.iter().fold(0, |all, byte| all | byte) == 0);
    payload.len() - padding.map_or(0, <[u8]>::len)
}

/// What follows the first byte of padding, if only pings and acknowledgements come before that.
fn after_frames(mut rest: &[u8]) -> Option<&[u8]> {
    loop {
        let kind = *rest.split_off_first()?;
        let mut number = || VarInt::decode(&mut rest).ok().map(VarInt::into_inner);
        match kind {
            PADDING => return Some(rest),
            PING | IMMEDIATE_ACK => {}
            ACK | ACK_ECN => {
                let (_largest, _delay, ranges) = (number()?, number()?, number()?);
                (0..1 + 2 * ranges + 3 * u64::from(kind == ACK_ECN)).try_for_each(|_| number().map(drop))?;
            }
            _ => return None,
        }
    }
}

const LONG_HEADER: u8 = 0x80;
const PADDING: u8 = 0;
const PING: u8 = 1;
const ACK: u8 = 2;
const ACK_ECN: u8 = 3;
/// Of the draft on acknowledgement frequency.
const IMMEDIATE_ACK: u8 = 0x1f;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_zeros_that_no_frame_owns_are_cut() {
        for (form, frames, expected) in [
            (0x40, &[PING, IMMEDIATE_ACK][..], 3),
            (0x40, &[], 1),
            (0xc0, &[ACK, 0], 6),
            (0xc0, &[ACK_ECN, 0x40, 9, 0, 1], 12),
            (0xc0, &[PING], 101),
            (0x40, &[PING, PADDING, PING], 103),
            // A STREAM frame without a length, whose data is zeros.
            (0x40, &[PING, 0x08, 0], 103),
            (0x40, &[ACK, 0, 0, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff], 111),
        ] {
            assert_eq!(needed(&[form], &[frames, &[0; 100]].concat()), expected, "{frames:?}");
        }
    }
}
