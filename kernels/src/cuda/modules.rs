//! The compiled kernels: cached on disk, loaded into a context, and launched.

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::ptr::null_mut;

use cudarc::driver::sys;

use super::arguments::{Arguments, THREADS};
use super::driver::Context;
use super::nvrtc::{HEADER, Nvrtc};
use crate::{BackendError, cache_folder};

macro_rules! files {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("kernels/", $name, ".cu")))),*]
    };
}

/// Each file's name and source.
pub(super) const FILES: [(&str, &str); 11] = files!(
    "attend",
    "fill",
    "index",
    "map",
    "normalize",
    "pool",
    "reduce",
    "resample",
    "softmax",
    "tile",
    "update"
);

/// The kernels that a file defines.
pub(super) fn kernel_names(source: &str) -> impl Iterator<Item = &str> {
    source.lines().filter_map(|line| Some(line.strip_prefix("KERNEL ")?.split_once('(')?.0))
}

fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// What the driver loads for one file. A cache that cannot be used only costs time.
fn image(nvrtc: &Nvrtc, target: &str, (file, source): (&str, &str)) -> Result<Vec<u8>, String> {
    let key = digest((HEADER, source, target, &nvrtc.info.path, nvrtc.info.version));
    let path = cache_folder().map(|folder| folder.join(format!("kernels/{file}-{key:016x}")));
    // The driver is given no length, so a file that was cut short must never reach it.
    if let Some(bytes) = path.as_ref().and_then(|path| fs::read(path).ok())
        && let Some((image, sum)) = bytes.split_last_chunk()
        && *sum == digest(image).to_le_bytes()
    {
        return Ok(image.to_vec());
    }
    let compiled = nvrtc.compile(file, source, &[target])?;
    let image = if compiled.cubin.is_empty() { compiled.ptx } else { compiled.cubin };
    if let Some(path) = path {
        _ = path.parent().map(fs::create_dir_all);
        _ = fs::write(path, [&image[..], &digest(&image[..]).to_le_bytes()].concat());
    }
    Ok(image)
}

/// Compiles every file for a card, all at once.
pub(super) fn images(nvrtc: &Nvrtc, architecture: u32) -> Result<Vec<Vec<u8>>, String> {
    let target = &nvrtc.target(architecture);
    std::thread::scope(|scope| {
        // NVRTC recurses deeply.
        let start = |file| {
            std::thread::Builder::new()
                .stack_size(32 << 20)
                .spawn_scoped(scope, move || image(nvrtc, target, file))
        };
        let threads = FILES.map(|file| start(file).expect("a thread starts"));
        threads.into_iter().map(|thread| thread.join().expect("compiling does not panic")).collect()
    })
}

/// The kernels of one context, by file and name.
pub(super) struct Modules(HashMap<(&'static str, &'static str), sys::CUfunction>);

// SAFETY: a function's handle is only passed to the driver, whose calls are thread-safe.
unsafe impl Send for Modules {}
// SAFETY: as above.
unsafe impl Sync for Modules {}

impl Modules {
    /// Loads every kernel now, because later the card may be too full for its code.
    pub(super) fn load(context: &Context, images: &[Vec<u8>]) -> Result<Self, BackendError> {
        let mut functions = HashMap::new();
        for ((file, source), image) in FILES.into_iter().zip(images) {
            let mut module = null_mut();
            // SAFETY: the image is whole, and the driver copies it.
            let load = || unsafe { sys::cuModuleLoadData(&mut module, image.as_ptr().cast()) };
            context.call(load)?;
            for name in kernel_names(source) {
                let (mut function, text) =
                    (null_mut(), CString::new(name).expect("a name has no NUL"));
                // SAFETY: the module was just loaded, and the name ends with a NUL.
                context.call(|| unsafe {
                    sys::cuModuleGetFunction(&mut function, module, text.as_ptr())
                })?;
                functions.insert((file, name), function);
            }
        }
        Ok(Self(functions))
    }

    /// Queues a kernel on the default stream, over a grid of blocks.
    ///
    /// # Safety
    ///
    /// The arguments have to describe memory of this context that the kernel may touch.
    pub(super) unsafe fn launch<A: Arguments>(
        &self,
        context: &Context,
        name: &'static str,
        [across, down]: [u64; 2],
        arguments: &A,
    ) -> Result<(), BackendError> {
        if across == 0 || down == 0 {
            return Ok(());
        }
        let (Ok(across), Ok(down)) = (i32::try_from(across), u16::try_from(down)) else {
            return Err(BackendError::Driver("more elements than one launch can cover".into()));
        };
        // Passed as a buffer with its size, which a plain list of pointers would not have.
        let mut size = size_of::<A>();
        let mut extra: [*mut c_void; 5] = [
            sys::CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT as _,
            std::ptr::from_ref(arguments).cast_mut().cast(),
            sys::CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT as _,
            (&raw mut size).cast(),
            sys::CU_LAUNCH_PARAM_END_AS_INT as _,
        ];
        let function = self.0[&(A::FILE, name)];
        // SAFETY: the driver copies the buffer before it returns, and the caller vouches for it.
        context.call(|| unsafe {
            sys::cuLaunchKernel(
                function,
                across as u32,
                down.into(),
                1,
                THREADS as u32,
                1,
                1,
                0,
                null_mut(),
                null_mut(),
                extra.as_mut_ptr(),
            )
        })
    }
}
