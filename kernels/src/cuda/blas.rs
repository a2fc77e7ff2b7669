//! Matrix products through cuBLAS.

use std::ffi::{c_int, c_longlong, c_void};

use cudarc::cublas::sys::{
    self, cublasComputeType_t, cublasGemmAlgo_t, cublasHandle_t, cublasMath_t, cublasOperation_t,
    cublasStatus_t, cudaDataType, libraryPropertyType,
};

use super::libraries::{LibraryInfo, Wanted, file_of, function_table};
use crate::unfold::pieces;
use crate::{BackendError, DType};

/// Some versions of cuBLAS fail on batches past 65,535.
const MAX_BATCH: usize = 63 * 1024;

const WANTED: Wanted = Wanted {
    title: "cuBLAS",
    stem: "libcublas",
    companion: "libcublasLt",
    packages: ["nvidia-cublas-cu12", "libcublas"],
};

function_table! {
    Functions from sys {
        cublasGetProperty(libraryPropertyType, *mut c_int) -> cublasStatus_t;
        cublasCreate_v2(*mut cublasHandle_t) -> cublasStatus_t;
        cublasSetMathMode(cublasHandle_t, cublasMath_t) -> cublasStatus_t;
        cublasSetWorkspace_v2(cublasHandle_t, *mut c_void, usize) -> cublasStatus_t;
        cublasGemmStridedBatchedEx(
            cublasHandle_t, cublasOperation_t, cublasOperation_t, c_int, c_int, c_int, *const c_void,
            *const c_void, cudaDataType, c_int, c_longlong,
            *const c_void, cudaDataType, c_int, c_longlong, *const c_void,
            *mut c_void, cudaDataType, c_int, c_longlong,
            c_int, cublasComputeType_t, cublasGemmAlgo_t
        ) -> cublasStatus_t;
        cublasGemmEx(
            cublasHandle_t, cublasOperation_t, cublasOperation_t, c_int, c_int, c_int, *const c_void,
            *const c_void, cudaDataType, c_int,
            *const c_void, cudaDataType, c_int, *const c_void,
            *mut c_void, cudaDataType, c_int,
            cublasComputeType_t, cublasGemmAlgo_t
        ) -> cublasStatus_t;
    }
}

pub(super) struct Cublas {
    functions: Functions,
    pub(super) info: LibraryInfo,
}

/// A handle, which belongs to the context that was current when it was made.
pub(super) struct Blas {
    functions: Functions,
    handle: cublasHandle_t,
}

// SAFETY: a handle may be used from any thread, by one at a time, which `&mut` ensures.
unsafe impl Send for Blas {}

/// A batch of matrices on the card, each in row-major or column-major order.
#[derive(Clone, Copy)]
pub(super) struct Batch {
    pub(super) address: u64,
    pub(super) dtype: DType,
    /// The size and the stride of the batch, the rows and the columns.
    pub(super) axes: [(usize, usize); 3],
}

impl Batch {
    pub(super) fn transposed(self) -> Self {
        Self { axes: [self.axes[0], self.axes[2], self.axes[1]], ..self }
    }

    /// The leading dimension, if each column is contiguous, as cuBLAS has it.
    fn leading(&self) -> Option<usize> {
        let [_, (rows, down), (columns, across)] = self.axes;
        // The stride of a dimension of size 1 means nothing, but cuBLAS checks it all the same.
        let leading = if columns == 1 { rows } else { across };
        ((rows == 1 || down == 1) && leading >= rows).then_some(leading)
    }

    fn for_cublas(
        &self,
    ) -> Result<(cublasOperation_t, cudaDataType, c_int, c_longlong), BackendError> {
        let (operation, leading) = match self.leading() {
            Some(leading) => (cublasOperation_t::CUBLAS_OP_N, leading),
            None => (
                cublasOperation_t::CUBLAS_OP_T,
                self.transposed().leading().expect("the runtime copies any other matrix"),
            ),
        };
        let dtype = match self.dtype {
            DType::F16 => cudaDataType::CUDA_R_16F,
            DType::BF16 => cudaDataType::CUDA_R_16BF,
            DType::F64 => cudaDataType::CUDA_R_64F,
            _ => cudaDataType::CUDA_R_32F,
        };
        Ok((operation, dtype, narrow(leading)?, self.axes[0].1 as c_longlong))
    }
}

fn narrow(size: usize) -> Result<c_int, BackendError> {
    size.try_into().map_err(|_| {
        BackendError::Driver(format!(
            "a size or stride of {size} is past cuBLAS's limit of 2^31 - 1"
        ))
    })
}

fn check(status: cublasStatus_t) -> Result<(), BackendError> {
    match status {
        cublasStatus_t::CUBLAS_STATUS_SUCCESS => Ok(()),
        cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED => Err(BackendError::DriverMemory),
        cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED
        | cublasStatus_t::CUBLAS_STATUS_ARCH_MISMATCH => Err(BackendError::Driver(
            "cuBLAS has no product of this type for this card; convert with `float()`".into(),
        )),
        other => Err(BackendError::Driver(format!("{other:?}"))),
    }
}

impl Cublas {
    pub(super) fn find(majors: &[u32]) -> Result<Self, String> {
        WANTED.find(majors, |library| {
            let functions = Functions::load(library)?;
            let version = [libraryPropertyType::MAJOR_VERSION, libraryPropertyType::MINOR_VERSION]
                .map(|part| {
                    let mut value = 0;
                    // SAFETY: it stores one number, and needs no context.
                    unsafe { (functions.cublasGetProperty)(part, &mut value) };
                    value as u32
                });
            Ok(Self {
                info: LibraryInfo {
                    path: file_of(functions.cublasGetProperty as _),
                    version: version.into(),
                },
                functions,
            })
        })
    }

    /// A handle on the current context and its default stream.
    pub(super) fn create(self) -> Result<Blas, BackendError> {
        let (functions, mut handle) = (self.functions, std::ptr::null_mut());
        // SAFETY: it stores one handle, which is never destroyed.
        unsafe {
            check((functions.cublasCreate_v2)(&mut handle))?;
            // Half precision runs on tensor cores by default. This keeps all of its sums in f32.
            check((functions.cublasSetMathMode)(
                handle,
                cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION,
            ))?;
        }
        Ok(Blas { functions, handle })
    }
}

impl Blas {
    /// Queues `out = left × right`, or `+=`. No size may be 0. A call that fails is made once more
    /// after `make_room`, and those before it are not, since they may have added already.
    ///
    /// # Safety
    ///
    /// The handle's context has to be current, and to own the matrices and the workspace.
    pub(super) unsafe fn multiply(
        &mut self,
        [left, right, out]: [Batch; 3],
        accumulate: bool,
        (workspace, workspace_bytes): (u64, usize),
        make_room: impl Fn() -> Result<(), BackendError>,
    ) -> Result<(), BackendError> {
        // cuBLAS writes columns. A result in rows is the transpose of the transposes' product.
        let [left, right, out] = match out.leading() {
            Some(_) => [left, right, out],
            None => [right, left, out].map(Batch::transposed),
        };
        let (m, n, k) = (narrow(out.axes[1].0)?, narrow(out.axes[2].0)?, narrow(left.axes[2].0)?);
        let (a, b, c) = (left.for_cublas()?, right.for_cublas()?, out.for_cublas()?);
        // The factors have the type in which the sums are made.
        let (single, double) = ([1.0, f32::from(accumulate)], [1.0, f64::from(accumulate)]);
        let (compute, [alpha, beta]) = match out.dtype {
            DType::F64 => (
                cublasComputeType_t::CUBLAS_COMPUTE_64F,
                double.each_ref().map(|factor| std::ptr::from_ref(factor).cast()),
            ),
            _ => (
                cublasComputeType_t::CUBLAS_COMPUTE_32F,
                single.each_ref().map(|factor| std::ptr::from_ref(factor).cast()),
            ),
        };
        let (api, handle, any) =
            (&self.functions, self.handle, cublasGemmAlgo_t::CUBLAS_GEMM_DFALT);
        let at = |index: usize| {
            [left, right, out].map(|batch| {
                (batch.address + (index * batch.axes[0].1 * batch.dtype.size()) as u64)
                    as *mut c_void
            })
        };
        let persist = |call: &dyn Fn() -> cublasStatus_t| match call() {
            status @ (cublasStatus_t::CUBLAS_STATUS_SUCCESS
            | cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED) => Ok(status),
            _ => make_room().map(|()| call()),
        };
        // SAFETY: the caller vouches for the memory. The factors are read before a call returns.
        unsafe {
            check((api.cublasSetWorkspace_v2)(handle, workspace as _, workspace_bytes))?;
            for part in pieces(out.axes[0].0, MAX_BATCH) {
                let ([left, right, out], count) = (at(part.start), part.len() as c_int);
                // A factor that is broadcast has a stride of 0. The manual warns against that, but
                // does not list it as invalid, and only the result is written.
                let batched = (count > 1).then(|| {
                    persist(&|| {
                        (api.cublasGemmStridedBatchedEx)(
                            handle, a.0, b.0, m, n, k, alpha, left, a.1, a.2, a.3, right, b.1, b.2,
                            b.3, beta, out, c.1, c.2, c.3, count, compute, any,
                        )
                    })
                });
                // Pascal has no batched form for bf16.
                match batched
                    .transpose()?
                    .filter(|&status| status != cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED)
                {
                    Some(status) => check(status)?,
                    None => part.map(at).try_for_each(|[left, right, out]| {
                        check(persist(&|| {
                            (api.cublasGemmEx)(
                                handle, a.0, b.0, m, n, k, alpha, left, a.1, a.2, right, b.1, b.2,
                                beta, out, c.1, c.2, compute, any,
                            )
                        })?)
                    })?,
                }
            }
        }
        Ok(())
    }
}
