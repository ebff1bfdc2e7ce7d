//! The vector instructions in plain Rust, so that the tests run on any machine. It is not constant-time, and never serves.

use std::array::from_fn;

use super::{Lanes, MOST_LANES};

/// Like IFMA.
pub(crate) type Wide = Plain<8, 5>;
/// Like AVX2.
pub(crate) type Narrow = Plain<4, 9>;

#[derive(Clone, Copy)]
pub(crate) struct Plain<const COUNT: usize, const LIMBS: usize>([u64; COUNT]);

impl<const COUNT: usize, const LIMBS: usize> Plain<COUNT, LIMBS> {
    /// The low and the high part. Like the instructions, it ignores the bits that it does not take.
    fn product(a: u64, b: u64) -> [u64; 2] {
        let (taken, low) = if Self::WIDE { (52, 52) } else { (32, 64) };
        let product = (u128::from(a) % (1 << taken)) * (u128::from(b) % (1 << taken));
        [(product % (1 << low)) as u64, (product >> low) as u64]
    }

    #[inline(never)]
    fn add_part(self, part: usize, a: Self, b: Self) -> Self {
        self.add(Self(from_fn(|lane| Self::product(a.0[lane], b.0[lane])[part])))
    }
}

impl<const COUNT: usize, const LIMBS: usize> Lanes for Plain<COUNT, LIMBS> {
    const COUNT: usize = COUNT;
    const LIMBS: usize = LIMBS;

    type Limbs = [Self; LIMBS];
    type Mask = [bool; COUNT];
    type Row = [u64; 16];

    fn splat(value: u64) -> Self {
        Self([value; COUNT])
    }

    fn repeat(self) -> Self::Limbs {
        [self; LIMBS]
    }

    fn load(values: &[u64; MOST_LANES]) -> Self {
        Self(from_fn(|lane| values[lane]))
    }

    fn store(self) -> [u64; MOST_LANES] {
        from_fn(|lane| self.0.get(lane).copied().unwrap_or(0))
    }

    #[inline(never)]
    fn add(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane].wrapping_add(other.0[lane])))
    }

    #[inline(never)]
    fn sub(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane].wrapping_sub(other.0[lane])))
    }

    #[inline(never)]
    fn low_bits(self, count: u32) -> Self {
        Self(self.0.map(|value| value & ((1 << count) - 1)))
    }

    #[inline(never)]
    fn shl(self, count: u32) -> Self {
        Self(self.0.map(|value| value << count))
    }

    #[inline(never)]
    fn shr(self, count: u32) -> Self {
        Self(self.0.map(|value| value >> count))
    }

    fn add_low(self, a: Self, b: Self) -> Self {
        self.add_part(0, a, b)
    }

    fn add_high(self, a: Self, b: Self) -> Self {
        if Self::WIDE { self.add_part(1, a, b) } else { self }
    }

    fn is_zero(self) -> Self::Mask {
        self.0.map(|value| value == 0)
    }

    #[inline(never)]
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self {
        Self(from_fn(|lane| if mask[lane] { yes.0[lane] } else { no.0[lane] }))
    }

    fn row(limbs: [u64; 16]) -> Self::Row {
        limbs
    }

    fn lookup(row: &Self::Row, index: Self) -> Self {
        Self(index.0.map(|index| row[index as usize]))
    }

    #[inline(never)]
    fn call<R>(body: impl FnOnce() -> R) -> R {
        body()
    }
}
