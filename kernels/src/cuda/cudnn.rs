//! Convolutions through cuDNN 9, where it is installed.

use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use cudarc::cudnn::sys::{
    self, cudnnConvolutionBwdDataAlgo_t, cudnnConvolutionBwdDataAlgoPerf_t,
    cudnnConvolutionBwdFilterAlgo_t, cudnnConvolutionBwdFilterAlgoPerf_t,
    cudnnConvolutionDescriptor_t, cudnnConvolutionFwdAlgo_t, cudnnConvolutionFwdAlgoPerf_t,
    cudnnConvolutionMode_t, cudnnDataType_t, cudnnDeterminism_t, cudnnFilterDescriptor_t,
    cudnnHandle_t, cudnnMathType_t, cudnnStatus_t, cudnnTensorDescriptor_t, cudnnTensorFormat_t,
};

use super::arguments::{Address, WIDE_BYTES};
use super::blas::{Workspace, zero_and_one};
use super::libraries::{LibraryInfo, file_of, function_table, load_optional};
use super::switches::Factors;
use crate::dtype::DType;
use crate::kernel::{ConvolutionPass, Window};

/// The library comes last. It would end the process if it missed one of the parts before it.
const FILES: [&str; 4] =
    ["libcudnn_graph.so.9", "libcudnn_ops.so.9", "libcudnn_cnn.so.9", "libcudnn.so.9"];

/// The last version for cards before Turing.
const LAST_VERSION_FOR_OLD_CARDS: (u32, u32) = (9, 10);
const TURING: u32 = 75;

/// More than any pass has algorithms, each with and without tensor cores.
const MOST_ALGORITHMS: usize = 16;
/// A program whose shapes keep changing starts afresh after so many.
const MOST_PLANS: usize = 10_000;

function_table! {
    Functions from sys {
        cudnnGetVersion() -> usize;
        cudnnGetCudartVersion() -> usize;
        cudnnCreate(*mut cudnnHandle_t) -> cudnnStatus_t;
        cudnnCreateTensorDescriptor(*mut cudnnTensorDescriptor_t) -> cudnnStatus_t;
        cudnnCreateFilterDescriptor(*mut cudnnFilterDescriptor_t) -> cudnnStatus_t;
        cudnnCreateConvolutionDescriptor(*mut cudnnConvolutionDescriptor_t) -> cudnnStatus_t;
        cudnnSetTensor4dDescriptor(
            cudnnTensorDescriptor_t, cudnnTensorFormat_t, cudnnDataType_t,
            c_int, c_int, c_int, c_int
        ) -> cudnnStatus_t;
        cudnnSetFilter4dDescriptor(
            cudnnFilterDescriptor_t, cudnnDataType_t, cudnnTensorFormat_t,
            c_int, c_int, c_int, c_int
        ) -> cudnnStatus_t;
        cudnnSetConvolution2dDescriptor(
            cudnnConvolutionDescriptor_t, c_int, c_int, c_int, c_int, c_int, c_int,
            cudnnConvolutionMode_t, cudnnDataType_t
        ) -> cudnnStatus_t;
        cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t, c_int) -> cudnnStatus_t;
        cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t, cudnnMathType_t) -> cudnnStatus_t;

        cudnnGetConvolutionForwardAlgorithm_v7(
            cudnnHandle_t, cudnnTensorDescriptor_t, cudnnFilterDescriptor_t,
            cudnnConvolutionDescriptor_t, cudnnTensorDescriptor_t,
            c_int, *mut c_int, *mut cudnnConvolutionFwdAlgoPerf_t
        ) -> cudnnStatus_t;
        cudnnGetConvolutionForwardWorkspaceSize(
            cudnnHandle_t, cudnnTensorDescriptor_t, cudnnFilterDescriptor_t,
            cudnnConvolutionDescriptor_t, cudnnTensorDescriptor_t,
            cudnnConvolutionFwdAlgo_t, *mut usize
        ) -> cudnnStatus_t;
        cudnnConvolutionForward(
            cudnnHandle_t, *const c_void,
            cudnnTensorDescriptor_t, *const c_void, cudnnFilterDescriptor_t, *const c_void,
            cudnnConvolutionDescriptor_t, cudnnConvolutionFwdAlgo_t, *mut c_void, usize,
            *const c_void, cudnnTensorDescriptor_t, *mut c_void
        ) -> cudnnStatus_t;

        cudnnGetConvolutionBackwardDataAlgorithm_v7(
            cudnnHandle_t, cudnnFilterDescriptor_t, cudnnTensorDescriptor_t,
            cudnnConvolutionDescriptor_t, cudnnTensorDescriptor_t,
            c_int, *mut c_int, *mut cudnnConvolutionBwdDataAlgoPerf_t
        ) -> cudnnStatus_t;
        cudnnGetConvolutionBackwardDataWorkspaceSize(
            cudnnHandle_t, cudnnFilterDescriptor_t, cudnnTensorDescriptor_t,
            cudnnConvolutionDescriptor_t, cudnnTensorDescriptor_t,
            cudnnConvolutionBwdDataAlgo_t, *mut usize
        ) -> cudnnStatus_t;
        cudnnConvolutionBackwardData(
            cudnnHandle_t, *const c_void,
            cudnnFilterDescriptor_t, *const c_void, cudnnTensorDescriptor_t, *const c_void,
            cudnnConvolutionDescriptor_t, cudnnConvolutionBwdDataAlgo_t, *mut c_void, usize,
            *const c_void, cudnnTensorDescriptor_t, *mut c_void
        ) -> cudnnStatus_t;

        cudnnGetConvolutionBackwardFilterAlgorithm_v7(
            cudnnHandle_t, cudnnTensorDescriptor_t, cudnnTensorDescriptor_t,
            cudnnConvolutionDescriptor_t, cudnnFilterDescriptor_t,
            c_int, *mut c_int, *mut cudnnConvolutionBwdFilterAlgoPerf_t
        ) -> cudnnStatus_t;
        cudnnGetConvolutionBackwardFilterWorkspaceSize(
            cudnnHandle_t, cudnnTensorDescriptor_t, cudnnTensorDescriptor_t,
            cudnnConvolutionDescriptor_t, cudnnFilterDescriptor_t,
            cudnnConvolutionBwdFilterAlgo_t, *mut usize
        ) -> cudnnStatus_t;
        cudnnConvolutionBackwardFilter(
            cudnnHandle_t, *const c_void,
            cudnnTensorDescriptor_t, *const c_void, cudnnTensorDescriptor_t, *const c_void,
            cudnnConvolutionDescriptor_t, cudnnConvolutionBwdFilterAlgo_t, *mut c_void, usize,
            *const c_void, cudnnFilterDescriptor_t, *mut c_void
        ) -> cudnnStatus_t;
    }
}

/// Something for each of a convolution's tensors.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Tensors<T> {
    pub(super) input: T,
    pub(super) weight: T,
    pub(super) output: T,
}

/// A pass over contiguous tensors, none of which is empty.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Problem {
    pub(super) pass: ConvolutionPass,
    pub(super) dtype: DType,
    pub(super) factors: Factors,
    pub(super) window: Window,
    pub(super) groups: usize,
    pub(super) shapes: Tensors<[usize; 4]>,
}

impl Problem {
    fn samples(&self) -> usize {
        self.shapes.input[0]
    }

    fn with_samples(mut self, samples: usize) -> Self {
        self.shapes.input[0] = samples;
        self.shapes.output[0] = samples;
        self
    }

    fn bytes_of(&self, shape: [usize; 4]) -> u64 {
        (shape.iter().product::<usize>() * self.dtype.size()) as u64
    }

    /// The equal pieces that the batch can be cut into, from the whole down.
    fn pieces(self) -> impl Iterator<Item = Self> {
        // A weight's gradient is summed over the pieces, and in half precision each would round it.
        let can_be_cut = self.pass != ConvolutionPass::WeightGrad || self.dtype.size() > 2;
        let smaller = (1..self.samples())
            .rev()
            .filter(move |&samples| can_be_cut && self.samples().is_multiple_of(samples))
            .map(move |samples| self.with_samples(samples))
            .filter(|piece| {
                let Tensors { input, output, .. } = piece.shapes;
                [input, output]
                    .iter()
                    .all(|&shape| piece.bytes_of(shape).is_multiple_of(WIDE_BYTES))
            });
        std::iter::once(self).chain(smaller)
    }
}

#[derive(Clone, Copy)]
enum Algorithm {
    Forward(cudnnConvolutionFwdAlgo_t),
    InputGrad(cudnnConvolutionBwdDataAlgo_t),
    WeightGrad(cudnnConvolutionBwdFilterAlgo_t),
}

/// How cuDNN solves a problem: so many samples at a time, with this algorithm.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    samples: usize,
    algorithm: Algorithm,
}

/// The loaded library.
pub(super) struct Cudnn {
    functions: Functions,
    pub(super) info: LibraryInfo,
}

/// A handle, which belongs to the context that was current when it was made. Its descriptors are
/// set anew for each problem.
pub(super) struct Dnn {
    functions: &'static Functions,
    handle: cudnnHandle_t,
    input: cudnnTensorDescriptor_t,
    weight: cudnnFilterDescriptor_t,
    output: cudnnTensorDescriptor_t,
    convolution: cudnnConvolutionDescriptor_t,
    workspace: Workspace,
    /// `None` stands for a problem that is not cuDNN's to solve.
    plans: HashMap<Problem, Option<Plan>>,
}

// SAFETY: a handle may be used from any thread, by one at a time, which `&mut` ensures.
unsafe impl Send for Dnn {}

/// Why a call failed does not matter, since cuBLAS then does the work.
fn succeeded(status: cudnnStatus_t) -> Option<()> {
    (status == cudnnStatus_t::CUDNN_STATUS_SUCCESS).then_some(())
}

fn narrow<const N: usize>(sizes: [usize; N]) -> Option<[c_int; N]> {
    sizes.iter().all(|&size| c_int::try_from(size).is_ok()).then(|| sizes.map(|size| size as c_int))
}

impl Cudnn {
    /// Loads the library, if it suits the card and was built for this major version of CUDA.
    pub(super) fn find(cuda_major: u32, architecture: u32) -> Option<&'static Self> {
        let functions = Functions::load(load_optional(&FILES)?).ok()?;
        // SAFETY: the calls take nothing, and need no context.
        let (number, cuda) =
            unsafe { ((functions.cudnnGetVersion)(), (functions.cudnnGetCudartVersion)()) };
        // The numbers are like 91002 for 9.10.2, and 12090 for 12.9.
        let version = (number as u32 / 10_000, number as u32 / 100 % 100);
        let knows_card = architecture >= TURING || version <= LAST_VERSION_FOR_OLD_CARDS;
        let info = LibraryInfo { path: file_of(functions.cudnnGetVersion as _), version };
        let is_usable = knows_card && cuda as u32 / 1000 == cuda_major;
        is_usable.then(|| &*Box::leak(Box::new(Self { functions, info })))
    }

    /// A handle on the current context and its default stream.
    pub(super) fn create(&'static self, workspace: Workspace) -> Option<Dnn> {
        let functions = &self.functions;
        let mut dnn = Dnn {
            functions,
            handle: null_mut(),
            input: null_mut(),
            weight: null_mut(),
            output: null_mut(),
            convolution: null_mut(),
            workspace,
            plans: HashMap::new(),
        };
        // SAFETY: each call stores one handle, which is never destroyed.
        unsafe {
            succeeded((functions.cudnnCreate)(&mut dnn.handle))?;
            succeeded((functions.cudnnCreateTensorDescriptor)(&mut dnn.input))?;
            succeeded((functions.cudnnCreateFilterDescriptor)(&mut dnn.weight))?;
            succeeded((functions.cudnnCreateTensorDescriptor)(&mut dnn.output))?;
            succeeded((functions.cudnnCreateConvolutionDescriptor)(&mut dnn.convolution))?;
        }
        Some(dnn)
    }
}

impl Dnn {
    /// The largest piece of the batch for which cuDNN's first choice fits into the workspace.
    pub(super) fn plan(&mut self, problem: Problem) -> Option<Plan> {
        if let Some(&known) = self.plans.get(&problem) {
            return known;
        }
        let plan = problem.pieces().find_map(|piece| {
            self.describe(&piece)?;
            let (algorithm, bytes) = self.first_choice(piece.pass)?;
            (bytes <= self.workspace.bytes).then_some(Plan { samples: piece.samples(), algorithm })
        });
        if self.plans.len() >= MOST_PLANS {
            self.plans.clear();
        }
        self.plans.insert(problem, plan);
        plan
    }

    /// Leaves a problem to cuBLAS from now on.
    pub(super) fn give_up(&mut self, problem: Problem) {
        self.plans.insert(problem, None);
    }

    /// Queues the pass, which replaces its result. After a failure, that may hold anything.
    ///
    /// # Safety
    ///
    /// The handle's context has to be current, and to own the tensors and the workspace.
    pub(super) unsafe fn convolve(
        &mut self,
        problem: Problem,
        plan: Plan,
        starts: Tensors<Address>,
    ) -> Option<()> {
        let piece = problem.with_samples(plan.samples);
        self.describe(&piece)?;
        let Self { functions, handle, input, weight, output, convolution, .. } = *self;
        let room = self.workspace.address as *mut c_void;
        let bytes = self.workspace.bytes;
        let (zero, one) = zero_and_one(problem.dtype);

        for index in 0..(problem.samples() / plan.samples) as u64 {
            let x = (starts.input + index * piece.bytes_of(piece.shapes.input)) as *mut c_void;
            let y = (starts.output + index * piece.bytes_of(piece.shapes.output)) as *mut c_void;
            let w = starts.weight as *mut c_void;
            let earlier = if index == 0 { zero } else { one };
            // SAFETY: the caller vouches for the memory, which the descriptors now describe.
            #[rustfmt::skip]
            let status = unsafe {
                match plan.algorithm {
                    Algorithm::Forward(chosen) => (functions.cudnnConvolutionForward)(
                        handle, one, input, x, weight, w, convolution, chosen, room, bytes,
                        zero, output, y,
                    ),
                    Algorithm::InputGrad(chosen) => (functions.cudnnConvolutionBackwardData)(
                        handle, one, weight, w, output, y, convolution, chosen, room, bytes,
                        zero, input, x,
                    ),
                    Algorithm::WeightGrad(chosen) => (functions.cudnnConvolutionBackwardFilter)(
                        handle, one, input, x, output, y, convolution, chosen, room, bytes,
                        earlier, weight, w,
                    ),
                }
            };
            succeeded(status)?;
        }
        Some(())
    }

    /// Sets the descriptors.
    fn describe(&mut self, problem: &Problem) -> Option<()> {
        use cudnnDataType_t::*;
        use cudnnMathType_t::*;
        // cuDNN's default for `f32` allows TF32.
        let (stored, summed, math) = match (problem.dtype, problem.factors) {
            (DType::F64, _) => (CUDNN_DATA_DOUBLE, CUDNN_DATA_DOUBLE, CUDNN_DEFAULT_MATH),
            (DType::F16, _) => (CUDNN_DATA_HALF, CUDNN_DATA_FLOAT, CUDNN_TENSOR_OP_MATH),
            (DType::BF16, _) => (CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT, CUDNN_TENSOR_OP_MATH),
            (_, Factors::RoundedToTf32) => (CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT, CUDNN_DEFAULT_MATH),
            (_, Factors::Exact) => (CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT, CUDNN_FMA_MATH),
        };
        let Self { functions, convolution, .. } = *self;
        let Problem { window, shapes, groups, .. } = *problem;
        let format = cudnnTensorFormat_t::CUDNN_TENSOR_NCHW;
        let [filters, channels, height, width] = narrow(shapes.weight)?;
        let [pad_y, pad_x] = narrow(window.padding)?;
        let [stride_y, stride_x] = narrow(window.stride)?;
        let [gap_y, gap_x] = narrow(window.dilation)?;
        let [groups] = narrow([groups])?;
        let mode = cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION;

        // SAFETY: the descriptors are live, and the other arguments are plain numbers.
        #[rustfmt::skip]
        unsafe {
            for (tensor, shape) in [(self.input, shapes.input), (self.output, shapes.output)] {
                // cuDNN counts a tensor's elements in 31 bits too.
                narrow([shape.iter().product()])?;
                let [n, c, h, w] = narrow(shape)?;
                let set = functions.cudnnSetTensor4dDescriptor;
                succeeded(set(tensor, format, stored, n, c, h, w))?;
            }
            succeeded((functions.cudnnSetFilter4dDescriptor)(
                self.weight, stored, format, filters, channels, height, width,
            ))?;
            succeeded((functions.cudnnSetConvolution2dDescriptor)(
                convolution, pad_y, pad_x, stride_y, stride_x, gap_y, gap_x, mode, summed,
            ))?;
            succeeded((functions.cudnnSetConvolutionGroupCount)(convolution, groups))?;
            succeeded((functions.cudnnSetConvolutionMathType)(convolution, math))?;
        };
        Some(())
    }

    /// The deterministic algorithm that cuDNN ranks first for what is described, and the bytes of
    /// workspace that it needs. Any other would change what a budget or a checkpoint recomputes.
    fn first_choice(&self, pass: ConvolutionPass) -> Option<(Algorithm, usize)> {
        let Self { functions, handle, input, weight, output, convolution, .. } = *self;
        // The three passes have calls of one form, over different types.
        macro_rules! ask {
            ($variant:ident: $ranked:ty, $rank:ident, $size:ident, $($descriptor:ident),*) => {{
                let mut count = 0;
                // SAFETY: zeros are valid for each field, and the call fills at most the array.
                let ranking = unsafe {
                    let mut ranking: [$ranked; MOST_ALGORITHMS] = std::mem::zeroed();
                    let most = MOST_ALGORITHMS as c_int;
                    let to = ranking.as_mut_ptr();
                    succeeded((functions.$rank)(handle, $($descriptor),*, most, &mut count, to))?;
                    ranking
                };
                ranking.iter().take(count as usize).find_map(|ranked| {
                    succeeded(ranked.status)?;
                    (ranked.determinism == cudnnDeterminism_t::CUDNN_DETERMINISTIC).then_some(())?;
                    let mut bytes = 0;
                    // SAFETY: the call stores one number.
                    let status = unsafe {
                        (functions.$size)(handle, $($descriptor),*, ranked.algo, &mut bytes)
                    };
                    succeeded(status).map(|()| (Algorithm::$variant(ranked.algo), bytes))
                })
            }};
        }

        match pass {
            ConvolutionPass::Forward => ask!(
                Forward: cudnnConvolutionFwdAlgoPerf_t,
                cudnnGetConvolutionForwardAlgorithm_v7, cudnnGetConvolutionForwardWorkspaceSize,
                input, weight, convolution, output
            ),
            ConvolutionPass::InputGrad => ask!(
                InputGrad: cudnnConvolutionBwdDataAlgoPerf_t,
                cudnnGetConvolutionBackwardDataAlgorithm_v7,
                cudnnGetConvolutionBackwardDataWorkspaceSize,
                weight, output, convolution, input
            ),
            ConvolutionPass::WeightGrad => ask!(
                WeightGrad: cudnnConvolutionBwdFilterAlgoPerf_t,
                cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                cudnnGetConvolutionBackwardFilterWorkspaceSize,
                input, output, convolution, weight
            ),
        }
    }
}
