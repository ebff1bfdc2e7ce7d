//! Which kernel serves, if any.

use std::sync::LazyLock;

use crate::arithmetic::rsa::{RsaKey, RsaSigning};
use crate::kernel::Kernel;

/// The size from which a batch gains on aws-lc. With `None`, there is no kernel here and none does.
///
/// The first call makes the kernel's tables and tests it, which takes a few milliseconds.
pub fn smallest_batch() -> Option<usize> {
    Choice::get().map(|choice| choice.fewest)
}

/// How many RSA signatures with a modulus of so many bits take the time of one. `None` if they have no lanes.
pub fn rsa_at_once(bits: usize) -> Option<usize> {
    (RsaKey::BITS.contains(&bits) && Choice::get()?.kernel.sign_rsa.is_some()).then_some(RsaSigning::AT_ONCE)
}

/// It can be refused, to test and to time what a CPU without it gets.
pub(super) fn allows_avx512() -> bool {
    static ALLOWS: LazyLock<bool> = LazyLock::new(|| std::env::var_os("HANDCLASP_NO_AVX512").is_none());
    *ALLOWS
}

/// A vector of them takes longer than aws-lc does for one.
pub(super) const FEWEST_RSA: usize = 2;

pub(super) struct Choice {
    pub(super) kernel: Kernel,
    /// With fewer operations on a curve than these, aws-lc is quicker. The `kernels` benchmark shows that.
    pub(super) fewest: usize,
    /// The same for those that multiply a peer's point of P-256: verifying, and secp256r1.
    pub(super) fewest_on_p256_points: usize,
    /// Where keys and the fresh part of nonces come from.
    pub(super) draw: fn(&mut [u8]),
}

impl Choice {
    pub(super) fn get() -> Option<&'static Self> {
        static CHOICE: LazyLock<Option<Choice>> = LazyLock::new(|| Choice::best()?.tested());
        CHOICE.as_ref()
    }

    /// A kernel is listed here only once this crate's tests and its `timing` benchmark have passed on the real instructions.
    fn best() -> Option<Self> {
        // Unoptimised, the kernels are many times slower than aws-lc.
        if cfg!(debug_assertions) {
            return None;
        }
        let with = |kernel, fewest, fewest_on_p256_points| Self {
            kernel,
            fewest,
            fewest_on_p256_points,
            draw: crate::fill_random,
        };
        let ifma = allows_avx512().then(Kernel::ifma).flatten();
        ifma.map(|kernel| with(kernel, 2, 2)).or_else(|| Some(with(Kernel::avx2()?, 3, 4)))
    }

    pub(super) fn tested(self) -> Option<Self> {
        if self.kernel.passes_known_answers() {
            return Some(self);
        }
        tracing::error!(
            instructions = self.kernel.name,
            "the vector arithmetic failed its self-test, so aws-lc does all key work; suspect the CPU or the compiler"
        );
        None
    }
}
