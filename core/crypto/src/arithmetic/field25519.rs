//! The integers modulo 2^255 - 19: five limbs of 51 bits, or eight of 29 and one of 23.
//!
//! Carries are put off for as long as the multiplier allows, which differs between the two forms. The curve's code
//! says where each needs one, and `bounds` proves that this is enough.

use super::field::{Field, multiplication};
use super::limbs::{self, Columns, Words};
use crate::lanes::Lanes;

#[derive(Clone, Copy)]
pub(super) struct Element<V: Lanes>(pub(super) V::Limbs);

impl<V: Lanes> Element<V> {
    const RADIX: u32 = if V::WIDE { 51 } else { 29 };
    const TOP: usize = V::LIMBS - 1;
    const TOP_BITS: u32 = 255 - Self::RADIX * Self::TOP as u32;
    /// A multiple of the modulus with each limb above that of any product.
    const BIAS: [u64; 9] = {
        let (mut limbs, mut i) = (limbs::split(MODULUS, Self::RADIX), 0);
        while i < 9 {
            limbs[i] <<= if V::WIDE { 10 } else { 1 };
            i += 1;
        }
        limbs
    };

    /// The top bit is ignored: RFC 7748 section 5.
    #[inline(always)]
    pub(super) fn from_words(&[a, b, c, d]: &Words<V>) -> Self {
        Self(limbs::from_words(&[a, b, c, d.low_bits(63)], Self::RADIX))
    }

    #[inline(always)]
    pub(super) fn constant(words: Words<u64>) -> Self {
        Self::from_words(&[V::splat(words[0]), V::splat(words[1]), V::splat(words[2]), V::splat(words[3])])
    }

    /// The sum of two products, as a factor.
    #[inline(always)]
    pub(super) fn add(&self, other: &Self) -> Self {
        Self(limbs::add::<V>(&self.0, &other.0)).factor()
    }

    /// The difference of two products, as a factor.
    #[inline(always)]
    pub(super) fn sub(&self, other: &Self) -> Self {
        Self(limbs::sub::<V>(&self.0, &Self::BIAS, &other.0)).factor()
    }

    /// Makes a factor of a product. Wide products have not been carried.
    #[inline(always)]
    pub(super) fn factor(&self) -> Self {
        if V::WIDE { self.carry() } else { *self }
    }

    /// Makes a difference small enough to be multiplied by another. Narrow ones have not been carried.
    #[inline(always)]
    pub(super) fn tight(&self) -> Self {
        if V::WIDE { *self } else { self.carry() }
    }

    /// The product of two factors.
    #[inline(always)]
    pub(super) fn product(&self, other: &Self) -> Self {
        multiplication::<V, _>(
            #[inline(always)]
            || Self::reduce(Columns::product(&self.0, &other.0)),
        )
    }

    #[inline(always)]
    pub(super) fn squared(&self) -> Self {
        multiplication::<V, _>(
            #[inline(always)]
            || Self::reduce(Columns::square(&self.0)),
        )
    }

    /// `self + factor * small`, as a factor.
    #[inline(always)]
    pub(super) fn add_multiple(&self, factor: &Self, small: u32) -> Self {
        let mut columns = Columns::zero();
        each_limb!(i in 0..V::LIMBS => {
            columns.low[i] = self.0[i];
            columns.add(i, factor.0[i], V::splat(small.into()));
        });
        let mut sum = self.0;
        each_limb!(i in 0..V::LIMBS => sum[i] = columns.low[i]);
        if V::WIDE { Self::reduce(columns) } else { Self(sum) }.carry()
    }

    /// The one form that is below the modulus.
    pub(super) fn canonical(&self) -> Self {
        V::call(
            #[inline(always)]
            || {
                let mut value = limbs::carry::<V>(self.carry().0, Self::RADIX);
                // So it is below twice the modulus, and reaches the modulus just if 19 more reach 2^255.
                value[Self::TOP].assume_at_most(3 << (Self::TOP_BITS - 1));
                let mut more = value;
                more[0] = more[0].add(V::splat(19));
                more = limbs::carry::<V>(more, Self::RADIX);
                value = limbs::select::<V>(more[Self::TOP].shr(Self::TOP_BITS).is_zero(), &value, &more);
                value[Self::TOP] = value[Self::TOP].low_bits(Self::TOP_BITS);
                Self(value)
            },
        )
    }

    #[inline(always)]
    pub(super) fn to_words(self) -> Words<V> {
        limbs::to_words(&self.canonical().0, Self::RADIX)
    }

    /// One step for all limbs at once, which leaves each a little over its radix at most.
    #[inline(always)]
    fn carry(&self) -> Self {
        let (value, mut carried) = (&self.0, self.0);
        let wrapped = value[Self::TOP].shr(Self::TOP_BITS);
        // All of its product must be in the low part.
        wrapped.assume_at_most(u32::MAX.into());
        carried[0] = value[0].low_bits(Self::RADIX).add_low(wrapped, V::splat(19));
        each_limb!(i in 0..Self::TOP => {
            let bits = if i + 1 == Self::TOP { Self::TOP_BITS } else { Self::RADIX };
            carried[i + 1] = value[i + 1].low_bits(bits).add(value[i].shr(Self::RADIX));
        });
        Self(carried)
    }

    #[inline(always)]
    fn reduce(Columns { mut low, high }: Columns<V>) -> Self {
        let mut value = limbs::zero::<V>();
        if V::WIDE {
            // A high part weighs 2^52, which is twice the radix. And 2^255 is 19.
            each_limb!(i in 0..5 => {
                let upper = low[i + 5].add(high[i + 5].shl(1));
                value[i] = low[i].add(high[i].shl(1)).add(times_19(upper));
            });
            return Self(value);
        }
        // Column 9 weighs 2^261, which is 19 * 2^6. Each is taken in the two halves that the multiplier can read.
        each_limb!(i in 0..8 => {
            low[i] = low[i].add_low(low[i + 9].low_bits(32), V::splat(19 << 6));
            low[i + 1] = low[i + 1].add_low(low[i + 9].shr(32), V::splat(19 << 9));
        });
        each_limb!(i in 0..9 => value[i] = low[i]);
        // Two chains of carries side by side, since one would keep the CPU waiting.
        each_limb!(i in 0..4 => {
            limbs::carry_one::<V>(&mut value, i, Self::RADIX);
            limbs::carry_one::<V>(&mut value, i + 4, Self::RADIX);
        });
        value[0] = value[0].add(times_19(value[Self::TOP].shr(Self::TOP_BITS)));
        value[Self::TOP] = value[Self::TOP].low_bits(Self::TOP_BITS);
        limbs::carry_one::<V>(&mut value, 4, Self::RADIX);
        limbs::carry_one::<V>(&mut value, 0, Self::RADIX);
        Self(value)
    }
}

/// Here all that goes in and comes out is a factor.
impl<V: Lanes> Field for Element<V> {
    type Lanes = V;
    const INVERSE_EXPONENT: Words<u64> = [MODULUS[0] - 2, MODULUS[1], MODULUS[2], MODULUS[3]];

    #[inline(always)]
    fn zero() -> Self {
        Self(limbs::zero::<V>())
    }

    #[inline(always)]
    fn one() -> Self {
        Self::constant([1, 0, 0, 0])
    }

    #[inline(always)]
    fn mul(&self, other: &Self) -> Self {
        self.product(other).factor()
    }

    #[inline(always)]
    fn square(&self) -> Self {
        self.squared().factor()
    }

    #[inline(always)]
    fn is_zero(&self) -> V::Mask {
        limbs::is_zero::<V>(&self.canonical().0)
    }

    #[inline(always)]
    fn select(mask: V::Mask, yes: &Self, no: &Self) -> Self {
        Self(limbs::select::<V>(mask, &yes.0, &no.0))
    }
}

#[inline(always)]
fn times_19<V: Lanes>(value: V) -> V {
    value.add(value.shl(1)).add(value.shl(4))
}

const MODULUS: Words<u64> = [u64::MAX - 18, u64::MAX, u64::MAX, u64::MAX >> 1];
