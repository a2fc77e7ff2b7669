//! Single precision in AVX-512 and in AVX2.

use std::arch::x86_64::*;
use std::cell::Cell;
use std::mem::transmute;
use std::sync::LazyLock;

use super::instructions::{LANES, Mask, Simd};

/// The bits of the widest vectors that the processor has and `OOMPH_VECTOR_BITS` allows.
static BITS: LazyLock<u32> = LazyLock::new(|| {
    let has_avx2 = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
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
}

impl Simd for Avx512 {
    type Real = f32;
    type Vector = __m512;
    const SPAN: usize = 4;

    #[inline(always)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx2,fma")]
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

/// The proof that the processor has AVX2 and FMA. A vector takes two registers.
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
    fn interleave_half(self, first: __m256, second: __m256) -> [__m256; 2] {
        having!(self, {
            // Unpacking works within each 128 bits,
            // so the halves have to be put in order afterwards.
            let low = _mm256_unpacklo_ps(first, second);
            let high = _mm256_unpackhi_ps(first, second);
            [_mm256_permute2f128_ps::<0x20>(low, high), _mm256_permute2f128_ps::<0x31>(low, high)]
        })
    }
}

impl Simd for Avx2 {
    type Real = f32;
    type Vector = [__m256; 2];
    const SPAN: usize = 1;

    #[inline(always)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma")]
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
    fn interleave(self, first: [__m256; 2], second: [__m256; 2]) -> [[__m256; 2]; 2] {
        [self.interleave_half(first[0], second[0]), self.interleave_half(first[1], second[1])]
    }
}
