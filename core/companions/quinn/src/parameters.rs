//! A client's transport parameters (RFC 9000 section 18).

use quinn::{Side, VarInt};
use quinn_proto::coding::Codec;
use quinn_proto::transport_parameters::{Error, TransportParameters};

/// quinn takes three times a client's `max_ack_delay` to close, which could so hold its place for 49 seconds. A long one is
/// left out, which makes it 25 ms and costs that client only some early retransmissions.
pub(crate) fn read(encoded: &[u8]) -> Result<TransportParameters, Error> {
    let asked = TransportParameters::read(Side::Server, &mut &*encoded)?;
    let is_long = |(id, mut value, _): Parameter<'_>| {
        id == MAX_ACK_DELAY
            && VarInt::decode(&mut value).is_ok_and(|delay| delay.into_inner() > LONGEST_MILLISECONDS)
    };
    if !each(encoded).any(is_long) {
        return Ok(asked);
    }
    let kept = each(encoded).filter(|(id, ..)| ![MAX_ACK_DELAY, MIN_ACK_DELAY].contains(id));
    TransportParameters::read(Side::Server, &mut &*Vec::from_iter(kept.map(|(.., whole)| whole)).concat())
}

/// Its ID, its value, and all its bytes.
type Parameter<'a> = (u64, &'a [u8], &'a [u8]);

fn each(mut rest: &[u8]) -> impl Iterator<Item = Parameter<'_>> {
    std::iter::from_fn(move || {
        let start = rest;
        let (id, length) = (VarInt::decode(&mut rest).ok()?, VarInt::decode(&mut rest).ok()?);
        let value = rest.split_off(..usize::try_from(length.into_inner()).ok()?)?;
        Some((id.into_inner(), value, &start[..start.len() - rest.len()]))
    })
}

const MAX_ACK_DELAY: u64 = 0x0b;
/// Of the draft on acknowledgement frequency. It may not pass the other.
const MIN_ACK_DELAY: u64 = 0xff04_de1b;
const LONGEST_MILLISECONDS: u64 = 100;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_delay_is_left_out() {
        let with = |delay: &[u8]| read(&[&[0x04, 1, 9], delay, &[0x08, 1, 7]].concat()).unwrap();
        assert_eq!(with(&[0x0b, 2, 0x7f, 0xff]), with(&[]));
        assert_ne!(with(&[0x0b, 1, 60]), with(&[]));
        assert_ne!(read(&[]).unwrap(), with(&[]));
    }
}
