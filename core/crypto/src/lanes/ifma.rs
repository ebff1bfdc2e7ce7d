//! Eight lanes, with AVX-512's 52-bit multiplier.

#![expect(unsafe_code, reason = "vector instructions")]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{Lanes, MOST_LANES, WithLanes};

/// Proof that the CPU has AVX-512 IFMA.
#[derive(Clone, Copy)]
pub(crate) struct Ifma(());

impl Ifma {
    pub(crate) fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512ifma")).then_some(Self(()))
    }

    pub(crate) fn run<W: WithLanes>(self, code: W) -> W::Output {
        code.with::<Vector>()
    }
}

/// Private, so that only [`Ifma::run`] can give it to other code.
#[derive(Clone, Copy)]
struct Vector(__m512i);

macro_rules! ifma {
    ($instructions:expr) => {
        // SAFETY: code that names `Vector` was reached through an `Ifma`. Nothing here touches memory.
        unsafe { $instructions }
    };
}

impl Lanes for Vector {
    const COUNT: usize = 8;
    const LIMBS: usize = 5;

    type Limbs = [Self; 5];
    type Mask = __mmask8;
    type Row = [__m512i; 2];

    #[inline(always)]
    fn splat(value: u64) -> Self {
        Self(ifma!(_mm512_set1_epi64(value as i64)))
    }

    #[inline(always)]
    fn repeat(self) -> [Self; 5] {
        [self; 5]
    }

    #[inline(always)]
    fn load(values: &[u64; MOST_LANES]) -> Self {
        // SAFETY: both are plain bits.
        Self(unsafe { transmute::<[u64; 8], __m512i>(*values) })
    }

    #[inline(always)]
    fn store(self) -> [u64; MOST_LANES] {
        // SAFETY: both are plain bits.
        unsafe { transmute::<__m512i, [u64; 8]>(self.0) }
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(ifma!(_mm512_add_epi64(self.0, other.0)))
    }

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self(ifma!(_mm512_sub_epi64(self.0, other.0)))
    }

    #[inline(always)]
    fn low_bits(self, count: u32) -> Self {
        let mask = Self::splat((1 << count) - 1);
        Self(ifma!(_mm512_and_si512(self.0, mask.0)))
    }

    #[inline(always)]
    fn shl(self, count: u32) -> Self {
        Self(ifma!(_mm512_sll_epi64(self.0, _mm_cvtsi32_si128(count as i32))))
    }

    #[inline(always)]
    fn shr(self, count: u32) -> Self {
        Self(ifma!(_mm512_srl_epi64(self.0, _mm_cvtsi32_si128(count as i32))))
    }

    #[inline(always)]
    fn add_low(self, a: Self, b: Self) -> Self {
        Self(ifma!(_mm512_madd52lo_epu64(self.0, a.0, b.0)))
    }

    #[inline(always)]
    fn add_high(self, a: Self, b: Self) -> Self {
        Self(ifma!(_mm512_madd52hi_epu64(self.0, a.0, b.0)))
    }

    #[inline(always)]
    fn is_zero(self) -> __mmask8 {
        ifma!(_mm512_testn_epi64_mask(self.0, self.0))
    }

    #[inline(always)]
    fn select(mask: __mmask8, yes: Self, no: Self) -> Self {
        Self(ifma!(blend(mask, yes.0, no.0)))
    }

    fn row(limbs: [u64; 16]) -> Self::Row {
        // SAFETY: both are plain bits.
        unsafe { transmute::<[u64; 16], Self::Row>(limbs) }
    }

    #[inline(always)]
    fn lookup(&[first, second]: &Self::Row, index: Self) -> Self {
        Self(ifma!(_mm512_permutex2var_epi64(first, index.0, second)))
    }

    #[inline(always)]
    fn call<R>(body: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx512f,avx512ifma")]
        fn with_instructions<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: code that names `Vector` was reached through an `Ifma`.
        unsafe { with_instructions(body) }
    }
}

/// Between registers, since the compiler would make its own selection a load under a secret mask.
#[inline]
#[target_feature(enable = "avx512f")]
fn blend(mask: __mmask8, yes: __m512i, no: __m512i) -> __m512i {
    let chosen;
    // SAFETY: it touches only the registers that it names.
    unsafe {
        std::arch::asm!(
            "vpblendmq {chosen}{{{mask}}}, {no}, {yes}",
            chosen = lateout(zmm_reg) chosen,
            mask = in(kreg) mask,
            no = in(zmm_reg) no,
            yes = in(zmm_reg) yes,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    chosen
}
