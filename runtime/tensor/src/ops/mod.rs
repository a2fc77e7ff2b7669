//! The operations. Each file holds one family: its forward, its gradient and its methods of
//! [`Tensor`](crate::Tensor).
//!
//! A method checks its arguments, builds a value that implements [`Op`](crate::dispatch::Op), and
//! hands it to the dispatcher with the input tensors. `forward` allocates the result, launches a
//! kernel and saves what PyTorch's operation saves. `backward` is written in operations, so it can
//! be differentiated again. `dropout.rs` is a short example, and `pointwise.rs` says how to add an
//! element-wise function.
//!
//! Two rules hold in every file.
//!
//! - **When a tensor is allocated and freed is behaviour**, which tests compare with PyTorch's. A
//!   temporary that is borrowed dies at the end of its statement. One that is passed by value dies
//!   with the call. A variable lives to the end of its block. So giving a name to part of a formula
//!   can raise the peak, and the longer formulas stay in one piece.
//! - **Every allocation and error names the user's line.** Each function between the user's call
//!   and the dispatcher has `#[track_caller]`. A closure cannot have it, so a method that works
//!   through closures or plain helpers first calls `context::note_caller`.

// What the families share.
mod checks;
mod formula;
mod launch;
mod operand;
mod planes;
mod shapes;
mod window;

// Element-wise operations.
mod activation;
mod arithmetic;
mod curvature;
mod derivatives;
mod operators;
mod pointwise;
mod promotion;

// New tensors, copies and views.
mod cat;
mod copy;
mod create;
mod embedding;
mod index;
mod index_copy;
mod mask;
mod masked_select;
mod pad;
mod pad_mode;
mod repeat_interleave;
mod split;
mod view;

// Reductions and losses.
mod class_loss;
mod cumsum;
mod loss;
mod reduce;
mod softmax;
mod sort;
mod spread;

// The computations of layers.
mod attention;
mod conv;
mod conv3d;
mod dropout;
mod einsum;
mod matmul;
mod normalize;
mod norms;
mod pool;
mod quantized;
mod resample;

// Operations that are no methods of a tensor.
mod memory_only;
mod update;

pub use attention::AttentionOptions;
pub(crate) use checks::check_share;
pub use class_loss::CrossEntropyOptions;
pub(crate) use class_loss::DEFAULT_IGNORE_INDEX;
pub use conv::ConvOptions;
pub use conv3d::{Conv3dOptions, Size3};
pub use loss::Reduction;
pub use memory_only::MemoryOnlyOp;
pub use operand::Operand;
pub use pad_mode::PaddingMode;
pub use pool::PoolOptions;
pub(crate) use quantized::{Encoding, INT8_ZERO, NF4_BLOCK};
pub use reduce::Axes;
pub use resample::Interpolation;
pub(crate) use update::FusedStep;
pub use view::Size;
pub use window::Size2;
