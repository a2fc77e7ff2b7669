//! Matrix products through cuBLAS.

use std::ffi::{c_int, c_longlong, c_void};
use std::ops::Range;

use cudarc::cublas::sys::{
    self, cublasComputeType_t, cublasGemmAlgo_t, cublasHandle_t, cublasMath_t, cublasOperation_t,
    cublasStatus_t, cudaDataType, libraryPropertyType,
};

use super::libraries::{LibraryInfo, Wanted, file_of, function_table};
use super::switches::Factors;
use crate::dtype::DType;
use crate::error::BackendError;
use crate::unfold::{Product, WriteMode};
use crate::walk::pieces;

/// Some versions of cuBLAS fail on batches past 65,535.
const MAX_BATCH: usize = 63 * 1024;

const WANTED: Wanted = Wanted {
    title: "cuBLAS",
    stem: "libcublas",
    companion: "libcublasLt",
    pip_package: "nvidia-cublas-cu12",
    conda_package: "libcublas",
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

/// The loaded library.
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

/// Memory on the card that a library may use as it likes.
#[derive(Clone, Copy)]
pub(super) struct Workspace {
    pub(super) address: u64,
    pub(super) bytes: usize,
}

/// One dimension of a [`Batch`], counted in elements.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub(super) size: usize,
    pub(super) stride: usize,
}

/// A batch of matrices on the card, each in row-major or column-major order.
#[derive(Clone, Copy)]
pub(super) struct Batch {
    pub(super) address: u64,
    pub(super) dtype: DType,
    pub(super) matrices: Extent,
    pub(super) rows: Extent,
    pub(super) columns: Extent,
}

impl Batch {
    fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, ..self }
    }

    /// The leading dimension, if each column is contiguous, as cuBLAS has it.
    fn leading(&self) -> Option<usize> {
        let Self { rows, columns, .. } = self;
        // The stride of a dimension of size 1 means nothing, but cuBLAS checks it all the same.
        let leading = if columns.size == 1 { rows.size } else { columns.stride };
        let columns_are_contiguous = rows.size == 1 || rows.stride == 1;
        (columns_are_contiguous && leading >= rows.size).then_some(leading)
    }
}

/// A [`Batch`] in cuBLAS's terms.
struct Operand {
    batch: Batch,
    operation: cublasOperation_t,
    dtype: cudaDataType,
    leading: c_int,
    stride: c_longlong,
}

impl Operand {
    fn new(batch: Batch) -> Result<Self, BackendError> {
        let (operation, leading) = match batch.leading() {
            Some(leading) => (cublasOperation_t::CUBLAS_OP_N, leading),
            None => (
                cublasOperation_t::CUBLAS_OP_T,
                batch.transposed().leading().expect("the runtime copies any other matrix"),
            ),
        };
        let dtype = match batch.dtype {
            DType::F16 => cudaDataType::CUDA_R_16F,
            DType::BF16 => cudaDataType::CUDA_R_16BF,
            DType::F64 => cudaDataType::CUDA_R_64F,
            _ => cudaDataType::CUDA_R_32F,
        };
        let stride = batch.matrices.stride as c_longlong;
        Ok(Self { batch, operation, dtype, leading: narrow(leading)?, stride })
    }

    /// The address of one matrix of the batch.
    fn matrix(&self, index: usize) -> *mut c_void {
        let offset = index * self.batch.matrices.stride * self.batch.dtype.size();
        (self.batch.address + offset as u64) as *mut c_void
    }
}

/// `c = alpha * a × b + beta * c`, where `a` is `[m, k]` and `b` is `[k, n]`.
/// The names are cuBLAS's.
struct Gemm {
    m: c_int,
    n: c_int,
    k: c_int,
    a: Operand,
    b: Operand,
    c: Operand,
    alpha: *const c_void,
    beta: *const c_void,
    compute: cublasComputeType_t,
}

impl Gemm {
    fn new(
        mut product: Product<Batch>,
        mode: WriteMode,
        factors: Factors,
    ) -> Result<Self, BackendError> {
        // cuBLAS writes columns. A result in rows is the transpose of the transposes' product.
        if product.out.leading().is_none() {
            product = product.transposed(Batch::transposed);
        }
        let Product { left, right, out } = product;

        let compute = match (left.dtype, factors) {
            (DType::F64, _) => cublasComputeType_t::CUBLAS_COMPUTE_64F,
            (DType::F32, Factors::RoundedToTf32) => {
                cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32
            }
            _ => cublasComputeType_t::CUBLAS_COMPUTE_32F,
        };
        let (zero, one) = zero_and_one(out.dtype);
        Ok(Self {
            m: narrow(out.rows.size)?,
            n: narrow(out.columns.size)?,
            k: narrow(left.columns.size)?,
            a: Operand::new(left)?,
            b: Operand::new(right)?,
            c: Operand::new(out)?,
            alpha: one,
            beta: if mode == WriteMode::Add { one } else { zero },
            compute,
        })
    }
}

/// cuBLAS and cuDNN take their factors by address, in the type in which they sum this one.
pub(super) fn zero_and_one(dtype: DType) -> (*const c_void, *const c_void) {
    fn address<T>(factor: &'static T) -> *const c_void {
        std::ptr::from_ref(factor).cast()
    }
    match dtype {
        DType::F64 => (address(&0f64), address(&1f64)),
        _ => (address(&0f32), address(&1f32)),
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
    /// Loads the first copy that has one of these major versions.
    pub(super) fn find(majors: &[u32]) -> Result<Self, String> {
        WANTED.find(majors, |library| {
            let functions = Functions::load(library)?;
            let property = |which| {
                let mut value = 0;
                // SAFETY: the call stores one number, and needs no context.
                unsafe { (functions.cublasGetProperty)(which, &mut value) };
                value as u32
            };
            let major = property(libraryPropertyType::MAJOR_VERSION);
            let minor = property(libraryPropertyType::MINOR_VERSION);
            let path = file_of(functions.cublasGetProperty as _);
            Ok(Self { functions, info: LibraryInfo { path, version: (major, minor) } })
        })
    }

    /// A handle on the current context and its default stream.
    pub(super) fn create(self) -> Result<Blas, BackendError> {
        let functions = self.functions;
        let mut handle = std::ptr::null_mut();
        // Half precision runs on tensor cores by default. This keeps all of its sums in f32.
        let math_mode = cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        // SAFETY: the first call stores one handle, which is never destroyed.
        unsafe {
            check((functions.cublasCreate_v2)(&mut handle))?;
            check((functions.cublasSetMathMode)(handle, math_mode))?;
        }
        Ok(Blas { functions, handle })
    }
}

impl Blas {
    /// Queues a batch of products, in which no size may be 0.
    ///
    /// A call of cuBLAS that fails is made once more after `make_room`. The calls before it are not
    /// repeated, since they may have added to the result already.
    ///
    /// # Safety
    ///
    /// The handle's context has to be current, and to own the matrices and the workspace.
    pub(super) unsafe fn multiply(
        &mut self,
        product: Product<Batch>,
        mode: WriteMode,
        factors: Factors,
        workspace: Workspace,
        make_room: impl Fn() -> Result<(), BackendError>,
    ) -> Result<(), BackendError> {
        let gemm = Gemm::new(product, mode, factors)?;
        let with_retry = |call: &dyn Fn() -> cublasStatus_t| match call() {
            status @ (cublasStatus_t::CUBLAS_STATUS_SUCCESS
            | cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED) => Ok(status),
            _ => make_room().map(|()| call()),
        };

        let set_workspace = self.functions.cublasSetWorkspace_v2;
        // SAFETY: the caller vouches for the workspace.
        check(unsafe { set_workspace(self.handle, workspace.address as _, workspace.bytes) })?;

        for matrices in pieces(product.out.matrices.size, MAX_BATCH) {
            if matrices.len() > 1 {
                // SAFETY: the caller vouches for the matrices.
                let status = with_retry(&|| unsafe { self.multiply_many(&gemm, &matrices) })?;
                // Pascal has no batched form for bf16, and gets one product at a time.
                if status != cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED {
                    check(status)?;
                    continue;
                }
            }
            for index in matrices {
                // SAFETY: as above.
                check(with_retry(&|| unsafe { self.multiply_one(&gemm, index) })?)?;
            }
        }
        Ok(())
    }

    /// A factor that is broadcast has a stride of 0. The manual warns against that, but does not
    /// list it as invalid, and only the result is written.
    ///
    /// # Safety
    ///
    /// As for [`Self::multiply`].
    #[rustfmt::skip]
    unsafe fn multiply_many(&self, gemm: &Gemm, matrices: &Range<usize>) -> cublasStatus_t {
        let Gemm { m, n, k, a, b, c, alpha, beta, compute } = gemm;
        let first = matrices.start;
        // SAFETY: the caller vouches for the matrices, and the factors are static.
        unsafe {
            (self.functions.cublasGemmStridedBatchedEx)(
                self.handle, a.operation, b.operation, *m, *n, *k,
                *alpha,
                a.matrix(first), a.dtype, a.leading, a.stride,
                b.matrix(first), b.dtype, b.leading, b.stride,
                *beta,
                c.matrix(first), c.dtype, c.leading, c.stride,
                matrices.len() as c_int, *compute, cublasGemmAlgo_t::CUBLAS_GEMM_DFALT,
            )
        }
    }

    /// # Safety
    ///
    /// As for [`Self::multiply`].
    #[rustfmt::skip]
    unsafe fn multiply_one(&self, gemm: &Gemm, index: usize) -> cublasStatus_t {
        let Gemm { m, n, k, a, b, c, alpha, beta, compute } = gemm;
        // SAFETY: the caller vouches for the matrices, and the factors are static.
        unsafe {
            (self.functions.cublasGemmEx)(
                self.handle, a.operation, b.operation, *m, *n, *k,
                *alpha,
                a.matrix(index), a.dtype, a.leading,
                b.matrix(index), b.dtype, b.leading,
                *beta,
                c.matrix(index), c.dtype, c.leading,
                *compute, cublasGemmAlgo_t::CUBLAS_GEMM_DFALT,
            )
        }
    }
}
