//! Conversions of `f16` and `bf16` without a branch, which the compiler can turn into vectors.

const SIGN: u32 = 1 << 31;
const INFINITY: u32 = f32::INFINITY.to_bits();
const FRACTION_BITS: u32 = 23;

/// The bits of a fraction that `bf16` lacks.
pub(super) const BF16_SHIFT: u32 = 16;
/// Cutting a NaN short could leave an infinity, so this bit is set in it.
pub(super) const BF16_QUIET: u32 = 0x40;

/// The bits of a fraction that `f16` lacks.
const F16_SHIFT: u32 = 13;
const F16_INFINITY: u32 = 0x7c00;
const F16_QUIET: u32 = 0x200;
const F16_FRACTION: u32 = 0x3ff;
/// What an exponent of `f32` has more than that of the same `f16`.
const F16_BIAS: u32 = (127 - 15) << FRACTION_BITS;
const F16_LEAST_NORMAL: f32 = 1.0 / 16384.0;
/// The first number with an exponent that is too large.
const F16_BEYOND: f32 = 65536.0;
/// The last bit of this `f32` is worth as much as that of a subnormal `f16`.
const F16_SUBNORMAL_BASE: f32 = 0.5;

/// Drops the lowest bits. It rounds to the nearest, and to the even one in a tie.
#[inline(always)]
fn round_off(bits: u32, count: u32) -> u32 {
    let under_half = (1 << (count - 1)) - 1;
    bits.wrapping_add(under_half + (bits >> count & 1)) >> count
}

#[inline(always)]
pub(super) fn widen_bf16(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << BF16_SHIFT)
}

#[inline(always)]
pub(super) fn narrow_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    let nan = bits >> BF16_SHIFT | BF16_QUIET;
    (if value.is_nan() { nan } else { round_off(bits, BF16_SHIFT) }) as u16
}

#[inline(always)]
pub(super) fn widen_f16(bits: u16) -> f32 {
    let sign = u32::from(bits) << u16::BITS & SIGN;
    let size = u32::from(bits) & (F16_INFINITY | F16_FRACTION);
    let subnormal = f32::from_bits(F16_SUBNORMAL_BASE.to_bits() | size) - F16_SUBNORMAL_BASE;
    let wide = if size >= F16_INFINITY {
        size << F16_SHIFT | INFINITY
    } else if size > F16_FRACTION {
        (size << F16_SHIFT) + F16_BIAS
    } else {
        subnormal.to_bits()
    };
    f32::from_bits(sign | wide)
}

#[inline(always)]
pub(super) fn narrow_f16(value: f32) -> u16 {
    let sign = (value.to_bits() & SIGN) >> u16::BITS;
    let size = value.abs();
    // The addition does the rounding.
    let subnormal = (size + F16_SUBNORMAL_BASE).to_bits() ^ F16_SUBNORMAL_BASE.to_bits();
    let narrow = if size.is_nan() {
        F16_INFINITY | F16_QUIET | size.to_bits() >> F16_SHIFT & F16_FRACTION
    } else if size >= F16_BEYOND {
        F16_INFINITY
    } else if size >= F16_LEAST_NORMAL {
        round_off(size.to_bits().wrapping_sub(F16_BIAS), F16_SHIFT)
    } else {
        subnormal
    };
    (sign | narrow) as u16
}
