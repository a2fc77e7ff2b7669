//! The CUDA driver: which cards there are, a context on one, and what its errors mean.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};

use crate::error::BackendError;

/// CUDA 12.0, which came with driver 525.
const OLDEST_DRIVER: c_int = 12_000;
/// Pascal, the first with an atomic sum of doubles.
const OLDEST_ARCHITECTURE: u32 = 60;

/// The errors that end a context. `cuda.h` says of most that the process has to be relaunched.
const FATAL_ERRORS: [u32; 14] = [
    214, // ECC_UNCORRECTABLE
    226, // CONTAINED
    700, // ILLEGAL_ADDRESS
    702, // LAUNCH_TIMEOUT
    710, // ASSERT
    714, // HARDWARE_STACK_ERROR
    715, // ILLEGAL_INSTRUCTION
    716, // MISALIGNED_ADDRESS
    717, // INVALID_ADDRESS_SPACE
    718, // INVALID_PC
    719, // LAUNCH_FAILED
    721, // TENSOR_MEMORY_LEAK
    810, // MPS_CLIENT_TERMINATED
    911, // EXTERNAL_DEVICE
];

/// A card, as the driver describes it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct GpuInfo {
    /// The `N` of `cuda:N`.
    pub index: usize,
    /// Such as `NVIDIA H100 80GB HBM3`.
    pub name: String,
    /// The compute capability without the dot, such as 90.
    pub architecture: u32,
    /// All of the card's memory, in bytes.
    pub capacity: u64,
    handle: sys::CUdevice,
}

impl GpuInfo {
    pub(super) fn check_supported(&self) -> Result<(), String> {
        let Self { name, architecture, .. } = self;
        if *architecture >= OLDEST_ARCHITECTURE {
            return Ok(());
        }
        Err(format!(
            "The {name} has compute capability {}.{}, and oomph needs 6.0 or later.",
            architecture / 10,
            architecture % 10
        ))
    }
}

/// The error's name and the driver's words for it.
fn describe(error: CUresult) -> String {
    let text = |ask: unsafe fn(CUresult, *mut *const c_char) -> CUresult| {
        let mut text = std::ptr::null();
        // SAFETY: the driver stores a static string, or null for a code that it does not know.
        unsafe {
            ask(error, &mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        }
    };
    let name = text(sys::cuGetErrorName).unwrap_or_else(|| format!("CUDA error {}", error as u32));
    match text(sys::cuGetErrorString) {
        Some(words) => format!("{name} ({words})"),
        None => name,
    }
}

/// Calls something that stores its answer through a pointer.
fn ask<T: Default>(call: impl FnOnce(&mut T) -> CUresult) -> Result<T, String> {
    let mut answer = T::default();
    match call(&mut answer) {
        CUresult::CUDA_SUCCESS => Ok(answer),
        error => Err(format!("The NVIDIA driver failed with {}.", describe(error))),
    }
}

/// The major and minor number of the newest CUDA that the driver supports,
/// if that is recent enough.
pub(super) fn version() -> Result<(u32, u32), String> {
    // SAFETY: this loads NVIDIA's own library. Every call below would panic without it.
    if !unsafe { sys::is_culib_present() } {
        return Err("There is no NVIDIA driver: `libcuda.so.1` was not found. On a machine with a GPU, install the driver, or start the container with `--gpus all`.".into());
    }
    // SAFETY: the call only stores a number, and may be called before `cuInit`.
    let version = ask(|version| unsafe { sys::cuDriverGetVersion(version) })?;
    // The number is 1000 times the major version, plus 10 times the minor one.
    let major = version as u32 / 1000;
    let minor = version as u32 % 1000 / 10;
    if version < OLDEST_DRIVER {
        return Err(format!(
            "The NVIDIA driver is too old: it supports CUDA {major}.{minor}, and oomph needs 12.0. Install driver 525 or later."
        ));
    }
    Ok((major, minor))
}

/// The cards that this process may use, of which there is at least one, or why there is none.
pub fn gpus() -> Result<Vec<GpuInfo>, String> {
    version()?;
    // SAFETY: the flags have to be 0.
    let count = match unsafe { sys::cuInit(0) } {
        CUresult::CUDA_ERROR_NO_DEVICE => 0,
        CUresult::CUDA_ERROR_STUB_LIBRARY => {
            return Err("The `libcuda.so` that was loaded is a toolkit's stub, not the driver. Take the `stubs` folder out of LD_LIBRARY_PATH.".into());
        }
        // SAFETY: the call only stores a number.
        CUresult::CUDA_SUCCESS => ask(|count| unsafe { sys::cuDeviceGetCount(count) })?,
        error => {
            return Err(format!(
                "The NVIDIA driver could not start: {}. See whether `nvidia-smi` works.",
                describe(error)
            ));
        }
    };
    if count == 0 {
        return Err(format!("The NVIDIA driver sees no GPU.{}", visibility()));
    }
    (0..count).map(describe_gpu).collect()
}

/// A sentence about the variable that hides cards, if it is set.
pub(super) fn visibility() -> String {
    match std::env::var("CUDA_VISIBLE_DEVICES") {
        Ok(listed) => {
            format!(" CUDA_VISIBLE_DEVICES is set to \"{listed}\", and hides all others.")
        }
        Err(_) => String::new(),
    }
}

fn describe_gpu(index: c_int) -> Result<GpuInfo, String> {
    use CUdevice_attribute::*;
    // SAFETY: each call stores one value, and the name gets no more than its length.
    unsafe {
        let handle = ask(|handle| sys::cuDeviceGet(handle, index))?;
        let attribute = |which| ask(|value| sys::cuDeviceGetAttribute(value, which, handle));
        let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;

        let mut name = [0u8; 256];
        ask(|()| sys::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, handle))?;
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();

        Ok(GpuInfo {
            index: index as usize,
            name: name.to_string_lossy().into_owned(),
            architecture: (10 * major + minor) as u32,
            capacity: ask(|bytes| sys::cuDeviceTotalMem_v2(bytes, handle))? as u64,
            handle,
        })
    }
}

/// A card's primary context, which lasts as long as the process.
pub(super) struct Context {
    pub(super) handle: sys::CUcontext,
    pub(super) device: sys::CUdevice,
    /// An error after which the driver refuses all further work.
    fatal: OnceLock<String>,
}

// SAFETY: a context can be current on several threads, and the driver's calls are thread-safe.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub(super) fn retain(gpu: &GpuInfo) -> Result<Self, BackendError> {
        let mut context =
            Self { handle: std::ptr::null_mut(), device: gpu.handle, fatal: OnceLock::new() };
        // SAFETY: the call stores one handle.
        let outcome = unsafe { sys::cuDevicePrimaryCtxRetain(&mut context.handle, gpu.handle) };
        context.check(outcome)?;
        Ok(context)
    }

    /// Makes the context current on this thread, as every call needs, and then makes the call.
    pub(super) fn call(&self, call: impl FnOnce() -> CUresult) -> Result<(), BackendError> {
        self.enter()?;
        self.check(call())
    }

    /// Makes the context current on this thread.
    pub(super) fn enter(&self) -> Result<(), BackendError> {
        if let Some(error) = self.fatal.get() {
            return Err(BackendError::Fatal(error.clone()));
        }
        // SAFETY: the context is never released.
        self.check(unsafe { sys::cuCtxSetCurrent(self.handle) })
    }

    fn check(&self, outcome: CUresult) -> Result<(), BackendError> {
        match outcome {
            CUresult::CUDA_SUCCESS => Ok(()),
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(BackendError::DriverMemory),
            error if FATAL_ERRORS.contains(&(error as u32)) => {
                Err(BackendError::Fatal(self.fatal.get_or_init(|| describe(error)).clone()))
            }
            error => Err(BackendError::Driver(describe(error))),
        }
    }

    pub(super) fn synchronize(&self) -> Result<(), BackendError> {
        // SAFETY: the call takes no argument.
        self.call(|| unsafe { sys::cuCtxSynchronize() })
    }

    pub(super) fn allocate(&self, bytes: u64) -> Result<u64, BackendError> {
        let mut address = 0;
        // SAFETY: the call stores one address.
        self.call(|| unsafe { sys::cuMemAlloc_v2(&mut address, bytes as usize) })?;
        Ok(address)
    }

    /// Frees what [`Self::allocate`] gave, once no kernel can be using it. After a fatal error the
    /// memory is lost anyway, so a failure is not reported.
    pub(super) fn free(&self, address: u64) {
        if self.synchronize().is_ok() {
            // SAFETY: the driver refuses an address that is not its own.
            self.call(|| unsafe { sys::cuMemFree_v2(address) }).ok();
        }
    }

    /// Queues a copy. From ordinary memory, the driver has taken the bytes when this returns.
    pub(super) fn write(&self, address: u64, bytes: &[u8]) -> Result<(), BackendError> {
        let source = bytes.as_ptr().cast::<c_void>();
        // SAFETY: the length is the slice's own.
        self.call(|| unsafe {
            sys::cuMemcpyHtoDAsync_v2(address, source, bytes.len(), std::ptr::null_mut())
        })
    }

    /// Waits for all earlier work, and copies.
    pub(super) fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), BackendError> {
        // SAFETY: the length is the slice's own.
        self.call(|| unsafe {
            sys::cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), address, bytes.len())
        })
    }
}
