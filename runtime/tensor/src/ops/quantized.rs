//! Products with a weight that is stored in 8 or 4 bits. They allocate what bitsandbytes allocates,
//! and compute with the weight's values restored.

use oomph_kernels::{DType, Function, Kernel, Layout};

use super::operand::Operand;
use crate::context;
use crate::dispatch::{Call, Op, dispatch};
use crate::graph::{Backward, Grads};
use crate::tensor::Tensor;

/// So many weights of 4 bits share a scale.
pub(crate) const NF4_BLOCK: usize = 64;
/// A signed number of 8 bits is stored with this added, since a tensor's bytes have no sign.
pub(crate) const INT8_ZERO: f32 = 128.0;

/// Bytes are looked up in pieces of this many, since an index takes eight times the room.
const LOOKUP_BYTES: usize = 1 << 19;

// The tensors of a stored weight.
const PACKED: usize = 0;
const SCALES: usize = 1;
const LEVELS: usize = 2;
const SCALES_OF_SCALES: usize = 3;

/// Turns bytes `[blocks, 32]` into values `[blocks, 64]`. The other inputs are the scales
/// `[blocks, 1]`, and the two levels that each byte stands for, `[256, 2]`.
struct RestoreNf4 {
    dtype: DType,
}

impl Op for RestoreNf4 {
    fn name(&self) -> &'static str {
        "dequantize"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let blocks = call.input(PACKED).size(0);
        let bytes_in_block = NF4_BLOCK / 2;
        let blocks_in_piece = blocks.clamp(1, LOOKUP_BYTES / bytes_in_block);

        let out = call.empty(&[blocks, NF4_BLOCK], self.dtype);
        let all_indices = call.empty(&[blocks_in_piece, bytes_in_block], DType::I64);
        let all_levels = call.empty(&[blocks_in_piece, NF4_BLOCK], call.input(LEVELS).dtype());
        if out.device().is_simulated() {
            return out;
        }

        for start in (0..blocks).step_by(blocks_in_piece) {
            let count = blocks_in_piece.min(blocks - start);
            let piece =
                |tensor: &Tensor, start| tensor.alias(tensor.layout().narrowed(0, start, count));
            let indices = piece(&all_indices, 0);
            let levels = piece(&all_levels, 0);
            let pairs = [count * bytes_in_block, 2];
            let each_twice = Layout::contiguous(&[pairs[0], 1]).broadcast_to(&pairs);

            call.copy(&piece(call.input(PACKED), start), &indices);
            call.launch(Kernel::Gather {
                dim: 0,
                table: call.input(LEVELS).elements(),
                index: indices.elements_as(each_twice.expect("a size of 1 broadcasts")),
                from_end: false,
                out: levels.elements_as(Layout::contiguous(&pairs)),
            });
            let factors = [Operand::from(levels), piece(call.input(SCALES), start).into()];
            call.map(Function::Mul, &factors, DType::F32, &piece(&out, start));
        }
        out
    }
}

/// How a weight is stored. Its tensors follow the input among the operation's.
#[derive(Clone, Copy)]
pub(crate) enum Encoding {
    /// Bytes `[outputs, inputs]` and a scale for each row.
    Int8,
    /// The inputs of [`RestoreNf4`], for a weight of this shape. If there is a fourth, the scales
    /// are stored as [`Encoding::Int8`] with it.
    Nf4 { outputs: usize, inputs: usize },
}

impl Encoding {
    /// The weight `[outputs, inputs]` that these tensors stand for.
    pub(crate) fn restore(self, stored: &[&Tensor], dtype: DType) -> Tensor {
        match self {
            Self::Int8 => stored[PACKED].to_dtype(dtype).sub_(INT8_ZERO).mul_(stored[SCALES]),
            Self::Nf4 { outputs, inputs } => {
                let scales = match stored.get(SCALES_OF_SCALES) {
                    Some(&factors) => {
                        Self::Int8.restore(&[stored[SCALES], factors], DType::F32).view([-1, 1])
                    }
                    None => stored[SCALES].clone(),
                };
                let blocks =
                    dispatch(RestoreNf4 { dtype }, &[stored[PACKED], &scales, stored[LEVELS]]);
                blocks.flatten(0).narrow(0, 0, outputs * inputs).view([outputs, inputs])
            }
        }
    }
}

/// `input × weightᵀ`. It saves only the stored weight, and restores that again in backward.
struct QuantizedProduct {
    encoding: Encoding,
    /// bitsandbytes' 8-bit product keeps its input as a plain attribute of the graph. Backward does
    /// not read it, and neither a checkpoint nor backward lets go of it.
    _kept_input: Option<Tensor>,
}

impl Op for QuantizedProduct {
    fn name(&self) -> &'static str {
        match self.encoding {
            Encoding::Int8 => "linear_int8",
            Encoding::Nf4 { .. } => "linear_nf4",
        }
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let input = call.input(0);
        let stored = &call.inputs()[1..];
        let out = input.linear(&self.encoding.restore(stored, input.dtype()), None);
        if matches!(self.encoding, Encoding::Int8) {
            // bitsandbytes has these beside its result: the input in 8 bits, the sums in 32, and
            // the result in `f16` before it gets the input's type.
            let _rounded_input = call.empty(input.shape(), DType::U8);
            let _sums = call.empty(out.shape(), DType::F32);
            let _in_f16 = (out.dtype() != DType::F16).then(|| call.empty(out.shape(), DType::F16));
        }
        for index in 1..=stored.len() {
            call.save(index);
        }
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let stored: Vec<Tensor> = (1..back.input_count()).map(|index| back.input(index)).collect();
        let stored: Vec<&Tensor> = stored.iter().collect();
        let mut grads = vec![None; back.input_count()];
        grads[0] = Some(grad.matmul(&self.encoding.restore(&stored, grad.dtype())));
        grads
    }
}

impl Tensor {
    /// [`Tensor::linear`] without a bias, for a weight that is `stored` in this encoding.
    #[track_caller]
    pub(crate) fn quantized_linear(&self, encoding: Encoding, stored: &[&Self]) -> Self {
        let keeps_input = matches!(encoding, Encoding::Int8)
            && self.requires_grad()
            && context::is_grad_enabled();
        let op = QuantizedProduct { encoding, _kept_input: keeps_input.then(|| self.detach()) };
        op.apply(&[&[self], stored].concat())
    }
}
