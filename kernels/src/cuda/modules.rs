//! The compiled kernels, loaded into a context and launched.

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys;

use super::arguments::{ITEMS, THREADS};
use super::compile::Image;
use super::driver::Context;
use super::families::{FILES, Family, KernelId};
use crate::dtype::ComputeType;
use crate::error::BackendError;

/// The blocks of a launch, as `gridDim` has them.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub(super) x: u64,
    pub(super) y: u64,
}

impl Grid {
    pub(super) fn of_blocks(blocks: u64) -> Self {
        Self { x: blocks, y: 1 }
    }

    /// A grid with a thread for each element.
    pub(super) fn thread_for_each(elements: u64) -> Self {
        Self::of_blocks(elements.div_ceil(THREADS))
    }

    /// A grid with a thread for every [`ITEMS`] elements.
    pub(super) fn thread_for_items(elements: u64) -> Self {
        Self::of_blocks(elements.div_ceil(THREADS * ITEMS))
    }
}

/// The kernels of one context.
pub(super) struct Modules {
    functions: HashMap<KernelId, sys::CUfunction>,
}

// SAFETY: a function's handle is only passed to the driver, whose calls are thread-safe.
unsafe impl Send for Modules {}
// SAFETY: as above.
unsafe impl Sync for Modules {}

impl Modules {
    /// Loads every kernel now, because later the card may be too full for its code.
    pub(super) fn load(context: &Context, images: &[Image]) -> Result<Self, BackendError> {
        let mut functions = HashMap::new();
        for (file, image) in FILES.iter().zip(images) {
            let mut module = null_mut();
            // SAFETY: the image is whole, and the driver copies it.
            let load = || unsafe { sys::cuModuleLoadData(&mut module, image.as_ptr().cast()) };
            context.call(load)?;

            for kernel in file.kernels {
                let symbol = CString::new(kernel.id.symbol()).expect("a name has no NUL");
                let mut function = null_mut();
                // SAFETY: the module was just loaded, and the name ends with a NUL.
                context.call(|| unsafe {
                    sys::cuModuleGetFunction(&mut function, module, symbol.as_ptr())
                })?;
                functions.insert(kernel.id, function);
            }
        }
        Ok(Self { functions })
    }

    /// Queues a kernel on the default stream.
    ///
    /// # Safety
    ///
    /// The arguments have to describe memory of this context that the kernel may touch.
    pub(super) unsafe fn launch<A>(
        &self,
        context: &Context,
        family: Family<A>,
        compute: ComputeType,
        grid: Grid,
        arguments: &A,
    ) -> Result<(), BackendError> {
        if grid.x == 0 || grid.y == 0 {
            return Ok(());
        }
        // These are CUDA's limits for the two dimensions of a grid.
        if grid.x > i32::MAX as u64 || grid.y > u16::MAX.into() {
            return Err(BackendError::Driver("more elements than one launch can cover".into()));
        }

        // The argument goes as a buffer with its size,
        // which a plain list of pointers would not have.
        let mut size = size_of::<A>();
        let mut extra: [*mut c_void; 5] = [
            sys::CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT as _,
            std::ptr::from_ref(arguments).cast_mut().cast(),
            sys::CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT as _,
            (&raw mut size).cast(),
            sys::CU_LAUNCH_PARAM_END_AS_INT as _,
        ];
        let function = self.functions[&family.computing_in(compute)];
        let dynamic_shared_bytes = 0;
        let default_stream = null_mut();
        let no_list_of_pointers = null_mut();
        // SAFETY: the driver copies the buffer before it returns, and the caller vouches for it.
        context.call(|| unsafe {
            sys::cuLaunchKernel(
                function,
                grid.x as u32,
                grid.y as u32,
                1,
                THREADS as u32,
                1,
                1,
                dynamic_shared_bytes,
                default_stream,
                no_list_of_pointers,
                extra.as_mut_ptr(),
            )
        })
    }
}
