//! Weights in 8 and 4 bits, in the formats of bitsandbytes.

use oomph_kernels::DType;
use oomph_macros::{Holds, Module};
use oomph_memory::Role;

use crate::context;
use crate::error::fail;
use crate::ops::{Encoding, INT8_ZERO, NF4_BLOCK};
use crate::tensor::Tensor;

/// The sixteen values of NF4: quantiles of the normal distribution, from the QLoRA paper.
const NF4_LEVELS: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

/// The largest magnitude of a signed byte that has both signs.
const INT8_LARGEST: f32 = 127.0;
/// Under double quantisation, so many scales share one of their own.
const SCALE_BLOCK: usize = 256;

/// A way to store a frozen weight in fewer bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Holds)]
#[non_exhaustive]
pub enum Quantization {
    /// A byte for each weight and a scale for each row: `load_in_8bit=True`.
    Int8,
    /// Half a byte for each weight, and an `f32` scale for every 64: `bnb_4bit_quant_type="nf4"`.
    Nf4,
    /// The same with the scales in one byte each: `bnb_4bit_use_double_quant=True`.
    Nf4Double,
}

/// What a quantised layer has beside the bytes of its weight.
#[derive(Debug, Clone, Module, Holds)]
pub(super) struct QuantState {
    /// The factor of each row or block.
    scales: Tensor,
    /// For scales that are bytes themselves, the factor of each block of them.
    scales_of_scales: Option<Tensor>,
    /// For NF4, the two values that each byte stands for.
    #[module(skip)]
    levels: Option<Tensor>,
    /// The type that the weight had, in which a product with NF4 runs.
    dtype: DType,
    outputs: usize,
    inputs: usize,
}

/// Bytes in rows, and the factor of each row. A simulated device has neither.
#[derive(Default)]
struct Rounded {
    bytes: Vec<u8>,
    scales: Vec<f32>,
}

fn largest_magnitude(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |largest, value| value.abs().max(largest))
}

/// Rounds each row of this width to signed bytes. The last row is filled up with zeros.
fn round_to_int8(values: &[f32], width: usize) -> Rounded {
    let mut rounded = Rounded::default();
    for row in values.chunks(width.max(1)) {
        let scale = largest_magnitude(row) / INT8_LARGEST;
        for place in 0..width {
            let value = row.get(place).filter(|_| scale > 0.0).map_or(0.0, |value| value / scale);
            rounded.bytes.push((value.round_ties_even() + INT8_ZERO) as u8);
        }
        rounded.scales.push(scale);
    }
    rounded
}

/// Rounds each block to the nearest levels, two to a byte. The last block is filled up with zeros.
fn round_to_nf4(values: &[f32]) -> Rounded {
    let borders: Vec<f32> = NF4_LEVELS.windows(2).map(|pair| pair[0].midpoint(pair[1])).collect();
    let mut rounded = Rounded::default();
    for block in values.chunks(NF4_BLOCK) {
        let scale = largest_magnitude(block);
        let level_at = |place: usize| {
            let value = block.get(place).filter(|_| scale > 0.0).map_or(0.0, |value| value / scale);
            borders.partition_point(|&border| border < value) as u8
        };
        let pairs = (0..NF4_BLOCK).step_by(2);
        rounded.bytes.extend(pairs.map(|place| level_at(place) << 4 | level_at(place + 1)));
        rounded.scales.push(scale);
    }
    rounded
}

/// A tensor on the current device that is booked with the parameters.
fn stored(bytes: Vec<u8>, shape: [usize; 2], dtype: DType) -> Tensor {
    let tensor = Tensor::from_bytes("quantize", bytes, &shape, dtype);
    tensor.set_role(Role::Parameter);
    tensor
}

fn stored_floats(values: &[f32], shape: [usize; 2]) -> Tensor {
    stored(values.iter().flat_map(|value| value.to_ne_bytes()).collect(), shape, DType::F32)
}

fn levels_of_each_byte() -> Tensor {
    let pairs = NF4_LEVELS.iter().flat_map(|&high| NF4_LEVELS.map(|low| [high, low]));
    let levels: Vec<f32> = pairs.flatten().collect();
    stored_floats(&levels, [levels.len() / 2, 2])
}

impl QuantState {
    /// The bytes of a weight and the state that goes with them. The rounding is done on the host.
    pub(super) fn quantize(weight: &Tensor, quantization: Quantization) -> (Tensor, Self) {
        let _plain = context::plain();
        let device = weight.device();
        let values = if device.is_simulated() { Vec::new() } else { weight.to_vec::<f32>() };
        let outputs = weight.size(0);
        let inputs = weight.size(1);
        let (Rounded { bytes, scales }, [rows, width]) = match quantization {
            Quantization::Int8 => (round_to_int8(&values, inputs), [outputs, inputs]),
            _ => (round_to_nf4(&values), [weight.numel().div_ceil(NF4_BLOCK), NF4_BLOCK / 2]),
        };

        device.scope(|| {
            let packed = stored(bytes, [rows, width], DType::U8);
            let (scales, scales_of_scales) = if quantization == Quantization::Nf4Double {
                let rounded = round_to_int8(&scales, SCALE_BLOCK);
                let blocks = rows.div_ceil(SCALE_BLOCK);
                let bytes = stored(rounded.bytes, [blocks, SCALE_BLOCK], DType::U8);
                (bytes, Some(stored_floats(&rounded.scales, [blocks, 1])))
            } else {
                (stored_floats(&scales, [rows, 1]), None)
            };
            let levels = (quantization != Quantization::Int8).then(levels_of_each_byte);
            let dtype = weight.dtype();
            (packed, Self { scales, scales_of_scales, levels, dtype, outputs, inputs })
        })
    }

    /// The weight's `[outputs, inputs]`.
    pub(super) fn shape(&self) -> [usize; 2] {
        [self.outputs, self.inputs]
    }

    /// `input × weightᵀ + bias`, in the input's type.
    #[track_caller]
    pub(super) fn linear(&self, input: &Tensor, packed: &Tensor, bias: Option<&Tensor>) -> Tensor {
        let [outputs, inputs] = self.shape();
        if input.shape().last() != Some(&inputs) || !input.dtype().is_floating_point() {
            fail!(
                InvalidShape,
                "linear",
                "with a weight of {:?} needs floating-point values whose last size is {inputs}, not {} {:?}",
                self.shape(),
                input.dtype(),
                input.shape()
            );
        }

        let mut out = match &self.levels {
            None => input.quantized_linear(Encoding::Int8, &[packed, &self.scales]),
            Some(levels) => {
                let mut stored = vec![packed, &self.scales, levels];
                stored.extend(&self.scales_of_scales);
                let encoding = Encoding::Nf4 { outputs, inputs };
                input.to_dtype(self.dtype).quantized_linear(encoding, &stored)
            }
        };
        if let Some(bias) = bias {
            out = out.add_(bias);
        }
        out.to_dtype(input.dtype())
    }
}
