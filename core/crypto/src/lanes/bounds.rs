//! A lane that holds the least and the most that it could be, in place of a value.
//!
//! The arithmetic takes one path whatever its input. So if it runs on these without a panic, then for every input no
//! lane wraps, no multiplier is given too many bits, and no index leaves its row.

use super::{Lanes, MOST_LANES};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds<const LIMBS: usize> {
    least: u64,
    most: u64,
}

impl<const LIMBS: usize> Bounds<LIMBS> {
    const MULTIPLIER_LIMIT: u64 = (1 << if Self::WIDE { 52 } else { 32 }) - 1;

    fn products(a: Self, b: Self) -> (u128, u128) {
        a.assume_at_most(Self::MULTIPLIER_LIMIT);
        b.assume_at_most(Self::MULTIPLIER_LIMIT);
        (u128::from(a.least) * u128::from(b.least), u128::from(a.most) * u128::from(b.most))
    }

    fn between(least: u128, most: u128) -> Self {
        let fit = |bound| u64::try_from(bound).expect("a lane may overflow");
        Self { least: fit(least), most: fit(most) }
    }
}

impl<const LIMBS: usize> Lanes for Bounds<LIMBS> {
    const COUNT: usize = 1;
    const LIMBS: usize = LIMBS;

    type Limbs = [Self; LIMBS];
    type Mask = ();
    type Row = Self;

    fn splat(value: u64) -> Self {
        Self { least: value, most: value }
    }

    fn repeat(self) -> Self::Limbs {
        [self; LIMBS]
    }

    /// Input may be anything.
    fn load(_: &[u64; MOST_LANES]) -> Self {
        Self { least: 0, most: u64::MAX }
    }

    fn store(self) -> [u64; MOST_LANES] {
        [self.most; MOST_LANES]
    }

    #[inline(never)]
    fn add(self, other: Self) -> Self {
        let sum = |a, b| u128::from(a) + u128::from(b);
        Self::between(sum(self.least, other.least), sum(self.most, other.most))
    }

    #[inline(never)]
    fn sub(self, other: Self) -> Self {
        let least = self.least.checked_sub(other.most).expect("a lane may go below zero");
        Self { least, most: self.most - other.least }
    }

    fn low_bits(self, count: u32) -> Self {
        Self { least: 0, most: self.most.min((1 << count) - 1) }
    }

    #[inline(never)]
    fn shl(self, count: u32) -> Self {
        Self::between(u128::from(self.least) << count, u128::from(self.most) << count)
    }

    fn shr(self, count: u32) -> Self {
        Self { least: self.least >> count, most: self.most >> count }
    }

    #[inline(never)]
    fn add_low(self, a: Self, b: Self) -> Self {
        let (least, most) = Self::products(a, b);
        self.add(if Self::WIDE {
            Self::between(0, most.min((1 << 52) - 1))
        } else {
            Self::between(least, most)
        })
    }

    #[inline(never)]
    fn add_high(self, a: Self, b: Self) -> Self {
        let (least, most) = Self::products(a, b);
        if Self::WIDE { self.add(Self::between(least >> 52, most >> 52)) } else { self }
    }

    fn is_zero(self) {}

    fn select((): (), yes: Self, no: Self) -> Self {
        Self { least: yes.least.min(no.least), most: yes.most.max(no.most) }
    }

    /// Rows are made of what [`Lanes::store`] gave.
    fn row(limbs: [u64; 16]) -> Self {
        let row = Self { least: 0, most: limbs.into_iter().fold(0, u64::max) };
        row.assume_at_most(Self::MULTIPLIER_LIMIT);
        row
    }

    fn lookup(row: &Self, index: Self) -> Self {
        index.assume_at_most(15);
        *row
    }

    fn assume_at_most(self, limit: u64) {
        assert!(self.most <= limit, "a lane may hold {:#x}, which is over {limit:#x}", self.most);
    }

    #[inline(never)]
    fn call<R>(body: impl FnOnce() -> R) -> R {
        body()
    }
}
