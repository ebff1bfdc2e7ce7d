//! X25519, P-256 and RSA, for many handshakes at once.
//!
//! Every branch and every index here depends only on constants, on a loop's counter or on the number of jobs.

/// Repeats `body` for each limb, since the optimiser would leave the larger loops rolled up.
macro_rules! each_limb {
    ($i:ident in $range:expr => $body:expr) => {
        each_limb!(@ $i $range, $body, 0 1 2 3 4 5 6 7 8)
    };
    (@ $i:ident $range:expr, $body:expr, $($number:literal)*) => {{
        let range: std::ops::Range<usize> = $range;
        $({
            let $i: usize = $number;
            if range.start <= $i && $i < range.end {
                $body;
            }
        })*
    }};
}

mod comb;
mod field;
mod field25519;
mod limbs;
mod montgomery;
pub(crate) mod p256;
pub(crate) mod rsa;
pub(crate) mod x25519;

/// How many vectors of jobs share an inversion.
pub(crate) const VECTORS_AT_ONCE: usize = 4;
