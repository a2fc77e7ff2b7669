//! Single precision in AVX-512 and in AVX2, and double precision in AVX2.

use std::arch::x86_64::*;
use std::cell::Cell;
use std::mem::transmute;
use std::sync::LazyLock;

use super::half_bits::{BF16_QUIET, BF16_SHIFT};
use super::instructions::{LANES, Mask, Simd};

/// The bits of the widest vectors that the processor has and `OOMPH_VECTOR_BITS` allows.
static BITS: LazyLock<u32> = LazyLock::new(|| {
    let has_avx2 = is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("f16c");
    let widest = if has_avx2 && is_x86_feature_detected!("avx512f") {
        512
    } else if has_avx2 {
        256
    } else {
        128
    };
    let allowed = std::env::var("OOMPH_VECTOR_BITS").ok().and_then(|bits| bits.trim().parse().ok());
    widest.min(allowed.unwrap_or(widest))
});

/// Uses instructions of the set that `self` stands for.
macro_rules! having {
    ($self:ident, $instructions:expr) => {{
        let _proof = $self;
        // SAFETY: only `detect` makes such a value, so the processor has the instructions. Vectors
        // and arrays of one size are plain bits, and each pointer comes from a reference to
        // sixteen cells.
        unsafe { $instructions }
    }};
}

#[inline(always)]
fn start_of(cells: &[Cell<f32>; LANES]) -> *mut f32 {
    cells.as_ptr().cast::<f32>().cast_mut()
}

/// The proof that the processor has AVX-512.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        (*BITS >= 512).then_some(Self(()))
    }

    #[inline(always)]
    fn integers(self, values: [u32; LANES]) -> __m512i {
        having!(self, transmute::<[u32; LANES], __m512i>(values))
    }

    /// The lanes of both vectors in turns, which fill two vectors.
    #[inline(always)]
    fn interleave(self, first: __m512, second: __m512) -> [__m512; 2] {
        // An index from 16 on names a lane of the second vector.
        let low = self.integers([0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23]);
        having!(self, {
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            [
                _mm512_permutex2var_ps(first, low, second),
                _mm512_permutex2var_ps(first, high, second),
            ]
        })
    }
}

impl Simd for Avx512 {
    type Real = f32;
    type Vector = __m512;
    const ROWS: usize = 6;
    const SPAN: usize = 4;

    #[inline(always)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx2,fma,f16c")]
        fn with_avx512<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        having!(self, with_avx512(work))
    }

    #[inline(always)]
    fn vector(self, values: [f32; LANES]) -> __m512 {
        having!(self, transmute::<[f32; LANES], __m512>(values))
    }

    #[inline(always)]
    fn values(self, vector: __m512) -> [f32; LANES] {
        having!(self, transmute::<__m512, [f32; LANES]>(vector))
    }

    #[inline(always)]
    fn splat(self, value: f32) -> __m512 {
        having!(self, _mm512_set1_ps(value))
    }

    #[inline(always)]
    fn add(self, left: __m512, right: __m512) -> __m512 {
        having!(self, _mm512_add_ps(left, right))
    }

    #[inline(always)]
    fn sub(self, left: __m512, right: __m512) -> __m512 {
        having!(self, _mm512_sub_ps(left, right))
    }

    #[inline(always)]
    fn mul(self, left: __m512, right: __m512) -> __m512 {
        having!(self, _mm512_mul_ps(left, right))
    }

    #[inline(always)]
    fn mul_add(self, left: __m512, right: __m512, sum: __m512) -> __m512 {
        having!(self, _mm512_fmadd_ps(left, right, sum))
    }

    #[inline(always)]
    fn below(self, values: &[u32; LANES], shift: u32, limit: u32) -> Mask {
        having!(self, {
            let shifted = _mm512_add_epi32(self.integers(*values), _mm512_set1_epi32(shift as i32));
            _mm512_cmplt_epu32_mask(shifted, _mm512_set1_epi32(limit as i32))
        })
    }

    #[inline(always)]
    fn load(self, cells: &[Cell<f32>; LANES], mask: Mask) -> __m512 {
        having!(self, _mm512_maskz_loadu_ps(mask, start_of(cells)))
    }

    #[inline(always)]
    fn store(self, cells: &[Cell<f32>; LANES], mask: Mask, vector: __m512) {
        having!(self, _mm512_mask_storeu_ps(start_of(cells), mask, vector));
    }

    #[inline(always)]
    fn pick(self, into: __m512, mask: Mask, from: __m512, sources: &[u32; LANES]) -> __m512 {
        having!(self, _mm512_mask_permutexvar_ps(into, mask, self.integers(*sources), from))
    }

    #[inline(always)]
    fn keep(self, mask: Mask, vector: __m512) -> __m512 {
        having!(self, _mm512_maskz_mov_ps(mask, vector))
    }

    #[inline(always)]
    fn widen_f16(self, bits: [u16; LANES]) -> __m512 {
        having!(self, _mm512_cvtph_ps(transmute::<[u16; LANES], __m256i>(bits)))
    }

    #[inline(always)]
    fn narrow_f16(self, vector: __m512) -> [u16; LANES] {
        having!(self, {
            transmute::<__m256i, [u16; LANES]>(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector))
        })
    }

    /// Written as one binary number, an entry's row and column rotate by one digit in each round.
    #[inline(always)]
    fn transpose(self, rows: &mut [__m512; LANES]) {
        for _ in 0..LANES.ilog2() {
            let before = *rows;
            for at in 0..LANES / 2 {
                [rows[2 * at], rows[2 * at + 1]] =
                    self.interleave(before[at], before[at + LANES / 2]);
            }
        }
    }
}

/// The proof that the processor has AVX2, FMA and F16C. A vector takes two registers.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Avx2(());

/// The lanes of one of those registers.
const HALF_LANES: usize = LANES / 2;

/// Evaluates an expression for the lower eight lanes and for the upper. A closure would not be
/// compiled for AVX2.
macro_rules! halves {
    ($self:ident, |$half:ident| $value:expr) => {
        having!(
            $self,
            [
                {
                    let $half = 0;
                    $value
                },
                {
                    let $half = 1;
                    $value
                }
            ]
        )
    };
}

impl Avx2 {
    pub fn detect() -> Option<Self> {
        (*BITS >= 256).then_some(Self(()))
    }

    #[inline(always)]
    fn integers(self, values: [u32; LANES]) -> [__m256i; 2] {
        having!(self, transmute::<[u32; LANES], [__m256i; 2]>(values))
    }

    /// Each lane's bit as its sign.
    #[inline(always)]
    fn signs(self, mask: Mask) -> [__m256i; 2] {
        let shifts = self.integers(std::array::from_fn(|at| 31 - at as u32));
        halves!(self, |half| _mm256_sllv_epi32(_mm256_set1_epi32(mask.into()), shifts[half]))
    }

    #[inline(always)]
    fn shorts(self, bits: [u16; LANES]) -> [__m128i; 2] {
        having!(self, transmute::<[u16; LANES], [__m128i; 2]>(bits))
    }

    /// Transposes the lower 128 bits of four registers, and by themselves the upper.
    #[inline(always)]
    fn transpose_fours(self, [a, b, c, d]: [__m256; 4]) -> [__m256; 4] {
        having!(self, {
            let low = [_mm256_unpacklo_ps(a, c), _mm256_unpacklo_ps(b, d)];
            let high = [_mm256_unpackhi_ps(a, c), _mm256_unpackhi_ps(b, d)];
            [
                _mm256_unpacklo_ps(low[0], low[1]),
                _mm256_unpackhi_ps(low[0], low[1]),
                _mm256_unpacklo_ps(high[0], high[1]),
                _mm256_unpackhi_ps(high[0], high[1]),
            ]
        })
    }

    /// The columns of one half of eight rows.
    #[inline(always)]
    fn transpose_half(self, rows: &[[__m256; 2]], half: usize) -> [__m256; HALF_LANES] {
        let top = [rows[0][half], rows[1][half], rows[2][half], rows[3][half]];
        let bottom = [rows[4][half], rows[5][half], rows[6][half], rows[7][half]];
        let top = self.transpose_fours(top);
        let bottom = self.transpose_fours(bottom);
        let mut columns = [top[0]; HALF_LANES];
        for at in 0..4 {
            columns[at] = having!(self, _mm256_permute2f128_ps::<0x20>(top[at], bottom[at]));
            columns[at + 4] = having!(self, _mm256_permute2f128_ps::<0x31>(top[at], bottom[at]));
        }
        columns
    }
}

impl Simd for Avx2 {
    type Real = f32;
    type Vector = [__m256; 2];
    const ROWS: usize = 6;
    const SPAN: usize = 1;

    #[inline(always)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        having!(self, with_avx2(work))
    }

    #[inline(always)]
    fn vector(self, values: [f32; LANES]) -> [__m256; 2] {
        having!(self, transmute::<[f32; LANES], [__m256; 2]>(values))
    }

    #[inline(always)]
    fn values(self, vector: [__m256; 2]) -> [f32; LANES] {
        having!(self, transmute::<[__m256; 2], [f32; LANES]>(vector))
    }

    #[inline(always)]
    fn splat(self, value: f32) -> [__m256; 2] {
        having!(self, [_mm256_set1_ps(value); 2])
    }

    #[inline(always)]
    fn add(self, left: [__m256; 2], right: [__m256; 2]) -> [__m256; 2] {
        halves!(self, |half| _mm256_add_ps(left[half], right[half]))
    }

    #[inline(always)]
    fn sub(self, left: [__m256; 2], right: [__m256; 2]) -> [__m256; 2] {
        halves!(self, |half| _mm256_sub_ps(left[half], right[half]))
    }

    #[inline(always)]
    fn mul(self, left: [__m256; 2], right: [__m256; 2]) -> [__m256; 2] {
        halves!(self, |half| _mm256_mul_ps(left[half], right[half]))
    }

    #[inline(always)]
    fn mul_add(self, left: [__m256; 2], right: [__m256; 2], sum: [__m256; 2]) -> [__m256; 2] {
        halves!(self, |half| _mm256_fmadd_ps(left[half], right[half], sum[half]))
    }

    #[inline(always)]
    fn below(self, values: &[u32; LANES], shift: u32, limit: u32) -> Mask {
        // Only signed numbers can be compared, so both sides have their highest bit flipped.
        const HIGHEST_BIT: u32 = 1 << 31;
        let shift = shift ^ HIGHEST_BIT;
        let limit = limit ^ HIGHEST_BIT;
        let values = self.integers(*values);
        let [low, high] = halves!(self, |half| {
            let shifted = _mm256_add_epi32(values[half], _mm256_set1_epi32(shift as i32));
            let is_below = _mm256_cmpgt_epi32(_mm256_set1_epi32(limit as i32), shifted);
            _mm256_movemask_ps(_mm256_castsi256_ps(is_below))
        });
        (low | high << HALF_LANES) as Mask
    }

    #[inline(always)]
    fn load(self, cells: &[Cell<f32>; LANES], mask: Mask) -> [__m256; 2] {
        let signs = self.signs(mask);
        halves!(self, |half| _mm256_maskload_ps(
            start_of(cells).add(HALF_LANES * half),
            signs[half]
        ))
    }

    #[inline(always)]
    fn store(self, cells: &[Cell<f32>; LANES], mask: Mask, vector: [__m256; 2]) {
        let signs = self.signs(mask);
        let start = start_of(cells);
        // A masked store is slow on older processors of AMD's.
        halves!(self, |half| match mask {
            Mask::MAX => _mm256_storeu_ps(start.add(HALF_LANES * half), vector[half]),
            _ => _mm256_maskstore_ps(start.add(HALF_LANES * half), signs[half], vector[half]),
        });
    }

    #[inline(always)]
    fn pick(
        self,
        into: [__m256; 2],
        mask: Mask,
        from: [__m256; 2],
        sources: &[u32; LANES],
    ) -> [__m256; 2] {
        let signs = self.signs(mask);
        let sources = self.integers(*sources);
        halves!(self, |half| {
            // Bit 3 of a source says which half it is in. The shift makes that bit the sign.
            let picked = _mm256_blendv_ps(
                _mm256_permutevar8x32_ps(from[0], sources[half]),
                _mm256_permutevar8x32_ps(from[1], sources[half]),
                _mm256_castsi256_ps(_mm256_slli_epi32::<28>(sources[half])),
            );
            _mm256_blendv_ps(into[half], picked, _mm256_castsi256_ps(signs[half]))
        })
    }

    #[inline(always)]
    fn keep(self, mask: Mask, vector: [__m256; 2]) -> [__m256; 2] {
        if mask == Mask::MAX {
            return vector;
        }
        let signs = self.signs(mask);
        halves!(self, |half| {
            _mm256_blendv_ps(_mm256_setzero_ps(), vector[half], _mm256_castsi256_ps(signs[half]))
        })
    }

    #[inline(always)]
    fn widen_f16(self, bits: [u16; LANES]) -> [__m256; 2] {
        let bits = self.shorts(bits);
        halves!(self, |half| _mm256_cvtph_ps(bits[half]))
    }

    #[inline(always)]
    fn widen_bf16(self, bits: [u16; LANES]) -> [__m256; 2] {
        let bits = self.shorts(bits);
        halves!(self, |half| {
            let wide = _mm256_cvtepu16_epi32(bits[half]);
            _mm256_castsi256_ps(_mm256_slli_epi32::<{ BF16_SHIFT as i32 }>(wide))
        })
    }

    #[inline(always)]
    fn narrow_f16(self, vector: [__m256; 2]) -> [u16; LANES] {
        let bits = halves!(self, |half| _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector[half]));
        having!(self, transmute::<[__m128i; 2], [u16; LANES]>(bits))
    }

    #[inline(always)]
    fn narrow_bf16(self, vector: [__m256; 2]) -> [u16; LANES] {
        const SHIFT: i32 = BF16_SHIFT as i32;
        const UNDER_HALF: i32 = (1 << (SHIFT - 1)) - 1;
        /// Packing works within each 128 bits, which swaps the middle quarters.
        const IN_ORDER: i32 = 0b11_01_10_00;
        let [low, high] = halves!(self, |half| {
            let bits = _mm256_castps_si256(vector[half]);
            let cut = _mm256_srli_epi32::<SHIFT>(bits);
            let if_odd = _mm256_and_si256(cut, _mm256_set1_epi32(1));
            let raised =
                _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(UNDER_HALF)), if_odd);
            let nan = _mm256_or_si256(cut, _mm256_set1_epi32(BF16_QUIET as i32));
            let is_nan = _mm256_cmp_ps::<_CMP_UNORD_Q>(vector[half], vector[half]);
            _mm256_blendv_epi8(_mm256_srli_epi32::<SHIFT>(raised), nan, _mm256_castps_si256(is_nan))
        });
        having!(self, {
            let packed = _mm256_permute4x64_epi64::<IN_ORDER>(_mm256_packus_epi32(low, high));
            transmute::<__m256i, [u16; LANES]>(packed)
        })
    }

    #[inline(always)]
    fn transpose(self, rows: &mut [[__m256; 2]; LANES]) {
        let before = *rows;
        for down in 0..2 {
            for across in 0..2 {
                let columns = self.transpose_half(&before[down * HALF_LANES..], across);
                for at in 0..HALF_LANES {
                    rows[across * HALF_LANES + at][down] = columns[at];
                }
            }
        }
    }
}

/// AVX2 in double precision. A vector takes four registers.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Avx2Double(pub Avx2);

/// Methods of [`Avx2Double`] that apply one instruction to each register of their arguments.
macro_rules! in_quarters {
    ($($method:ident($($argument:ident),*): $instruction:ident;)*) => {$(
        #[inline(always)]
        fn $method(self, $($argument: [__m256d; 4]),*) -> [__m256d; 4] {
            let mut result = self.splat(0.0);
            for at in 0..4 {
                result[at] = having!(self, $instruction($($argument[at]),*));
            }
            result
        }
    )*};
}

impl Simd for Avx2Double {
    type Real = f64;
    type Vector = [__m256d; 4];
    const ROWS: usize = 2;
    const SPAN: usize = 1;

    #[inline(always)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        self.0.enter(work)
    }

    #[inline(always)]
    fn vector(self, values: [f64; LANES]) -> [__m256d; 4] {
        having!(self, transmute::<[f64; LANES], [__m256d; 4]>(values))
    }

    #[inline(always)]
    fn values(self, vector: [__m256d; 4]) -> [f64; LANES] {
        having!(self, transmute::<[__m256d; 4], [f64; LANES]>(vector))
    }

    #[inline(always)]
    fn splat(self, value: f64) -> [__m256d; 4] {
        having!(self, [_mm256_set1_pd(value); 4])
    }

    in_quarters! {
        add(left, right): _mm256_add_pd;
        sub(left, right): _mm256_sub_pd;
        mul(left, right): _mm256_mul_pd;
        mul_add(left, right, sum): _mm256_fmadd_pd;
    }

    #[inline(always)]
    fn below(self, values: &[u32; LANES], shift: u32, limit: u32) -> Mask {
        self.0.below(values, shift, limit)
    }
}
