//! The two 8-bit floating-point formats, converted in software so that every GPU has them.

/// One of the formats.
#[derive(Clone, Copy, Debug)]
pub struct Fp8 {
    mantissa_bits: u32,
    /// The bits of the largest finite value.
    largest: u32,
}

impl Fp8 {
    /// Four exponent bits, up to 448. It has no infinities.
    pub const E4M3: Self = Self { mantissa_bits: 3, largest: 0x7e };
    /// Five exponent bits, up to 57344: the upper half of an IEEE half.
    pub const E5M2: Self = Self { mantissa_bits: 2, largest: 0x7b };

    /// By how much an `f32`'s exponent bias exceeds this format's.
    #[inline(always)]
    fn rebias(self) -> u32 {
        128 - (64 >> self.mantissa_bits)
    }

    /// Widens, exactly.
    #[inline(always)]
    pub fn widen(self, bits: u8) -> f32 {
        let magnitude = u32::from(bits & 0x7f);
        // Shifted into an `f32` it is too small by a power of two, even if it is subnormal.
        let small = f32::from_bits(magnitude << (23 - self.mantissa_bits));
        let value = match magnitude {
            _ if magnitude <= self.largest => small * f32::from_bits((127 + self.rebias()) << 23),
            0x7c => f32::INFINITY,
            _ => f32::NAN,
        };
        f32::from_bits(value.to_bits() | u32::from(bits & 0x80) << 24)
    }

    /// Rounds to the nearest, ties to even. What is too large becomes the largest, as in NCCL.
    #[inline(always)]
    pub fn narrow(self, value: f32) -> u8 {
        let (bits, dropped) = (value.abs().to_bits(), 23 - self.mantissa_bits);
        let magnitude = if bits < (self.rebias() + 1) << 23 {
            // The last place of this sum is worth the least subnormal, so the addition rounds.
            let anchor = (self.rebias() + 1 + dropped) << 23;
            (value.abs() + f32::from_bits(anchor)).to_bits() - anchor
        } else {
            let half = (1 << (dropped - 1)) - 1 + (bits >> dropped & 1);
            ((bits - (self.rebias() << 23) + half) >> dropped).min(self.largest)
        };
        if value.is_nan() { 0x7f } else { (value.to_bits() >> 24 & 0x80 | magnitude) as u8 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn e5m2_is_the_upper_half_of_a_half() {
        for bits in 0..=u8::MAX {
            let (ours, half) = (Fp8::E5M2.widen(bits), half::f16::from_bits(u16::from(bits) << 8));
            assert!(ours.to_bits() == half.to_f32().to_bits() || ours.is_nan() && half.is_nan());
        }
    }

    #[test]
    fn e4m3_has_its_published_range() {
        let values = [0x01, 0x08, 0x38, 0x7e, 0xfe].map(|bits| Fp8::E4M3.widen(bits));
        assert_eq!(values, [1.0 / 512.0, 1.0 / 64.0, 1.0, 448.0, -448.0]);
        assert!(Fp8::E4M3.widen(0x7f).is_nan());
    }

    #[test]
    fn rounds_to_the_nearest_even_and_saturates() {
        for format in [Fp8::E4M3, Fp8::E5M2] {
            for low in 0..format.largest as u8 {
                let middle = format.widen(low).midpoint(format.widen(low + 1));
                let tried = [format.widen(low), middle.next_down(), middle, middle.next_up()];
                assert_eq!(tried.map(|x| format.narrow(x)), [low, low, low + low % 2, low + 1]);
                assert_eq!(format.narrow(-tried[0]), low | 0x80);
            }
            assert_eq!(u32::from(format.narrow(f32::INFINITY)), format.largest);
            assert!(format.widen(format.narrow(f32::NAN)).is_nan());
        }
    }
}
