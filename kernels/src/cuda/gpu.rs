//! What all devices on one card share: its context, kernels, libraries and scratch space.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use oomph_memory::units::{MIB, counted, format_size};

use super::blas::{Blas, Cublas, Workspace};
use super::compile::{self, Image};
use super::cudnn::Dnn;
use super::driver::{self, Context, GpuInfo};
use super::libraries::usable_versions;
use super::modules::Modules;
use super::nvrtc::Nvrtc;
use crate::buffer::Buffer;
use crate::error::BackendError;

/// The cards that have been opened. Each stays open for the rest of the process.
static OPEN: Mutex<Vec<&'static Gpu>> = Mutex::new(Vec::new());

pub(super) struct Gpu {
    pub(super) info: GpuInfo,
    pub(super) context: Context,
    pub(super) modules: Modules,
    blas: Mutex<Blas>,
    /// The major version of CUDA that cuBLAS was built for, and so cuDNN has to be.
    pub(super) cuda_major: u32,
    /// Is set at the first convolution, to `None` if there is no usable cuDNN.
    pub(super) dnn: OnceLock<Option<Mutex<Dnn>>>,
    pub(super) scratch: Scratch,
}

impl Gpu {
    /// The card with this index, which is opened at the first call.
    pub(super) fn get(index: usize) -> Result<&'static Self, String> {
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(gpu) = open.iter().find(|gpu| gpu.info.index == index) {
            return Ok(gpu);
        }
        let gpu = Box::leak(Box::new(Self::open(index)?));
        open.push(gpu);
        Ok(gpu)
    }

    /// Takes the sole right to queue kernels, which keeps threads apart in the scratch space.
    pub(super) fn lock_queue(&self) -> MutexGuard<'_, Blas> {
        self.blas.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Prepares a second try at a library's call, by emptying the cache that `tensor` comes from.
    ///
    /// A library hides an earlier fatal error behind its own. It also loads its kernels at their
    /// first use, for which the cache may have left no room.
    pub(super) fn make_room(&self, tensor: &Buffer) -> Result<(), BackendError> {
        self.context.synchronize()?;
        tensor.pool().empty_cache();
        self.context.enter()
    }

    fn open(index: usize) -> Result<Self, String> {
        let all = driver::gpus()?;
        let Some(info) = all.get(index) else {
            let count = counted(all.len() as u64, "GPU");
            return Err(format!(
                "There is no `cuda:{index}`: the driver sees {count}, counted from 0.{}",
                driver::visibility()
            ));
        };
        info.check_supported()?;

        let (driver_major, _) = driver::version()?;
        let majors = usable_versions(driver_major, info.architecture);
        let nvrtc = Nvrtc::find(majors)?;
        let cublas = Cublas::find(majors)?;
        let images = compile::images(&nvrtc, info.architecture)?;

        Self::start(info, &images, cublas).map_err(|error| match error {
            BackendError::DriverMemory => format!(
                "The {} is too full to start on. Other processes hold nearly all of its {}; `nvidia-smi` lists them.",
                info.name,
                format_size(info.capacity)
            ),
            other => format!("The {} could not be opened: {other}.", info.name),
        })
    }

    /// The steps of opening that take memory on the card.
    fn start(info: &GpuInfo, images: &[Image], cublas: Cublas) -> Result<Self, BackendError> {
        let context = Context::retain(info)?;
        let modules = Modules::load(&context, images)?;
        context.enter()?;
        let (cuda_major, _) = cublas.info.version;
        let blas = Mutex::new(cublas.create()?);
        let scratch = Scratch::allocate(&context, info.capacity)?;
        Ok(Self {
            info: info.clone(),
            context,
            modules,
            blas,
            cuda_major,
            dnn: OnceLock::new(),
            scratch,
        })
    }
}

/// One buffer outside the allocator, for a convolution's tiles and for partial sums.
///
/// It has three equal parts, which is one for each matrix of a product, and then a small workspace.
#[derive(Clone, Copy)]
pub(super) struct Scratch {
    address: u64,
    bytes: u64,
}

impl Scratch {
    /// A card is about this many times larger, so that its tensors hardly miss the space.
    const CARD_RATIO: u64 = 256;
    const MAX_BYTES: u64 = 64 * MIB;
    /// The whole is this many times the workspace, which leaves 15 sixteenths for the three parts.
    const WORKSPACE_RATIO: u64 = 16;
    const PARTS: usize = 3;

    fn allocate(context: &Context, card_capacity: u64) -> Result<Self, BackendError> {
        let wanted = (card_capacity / Self::CARD_RATIO).next_power_of_two();
        let bytes = wanted.clamp(MIB, Self::MAX_BYTES);
        Ok(Self { address: context.allocate(bytes)?, bytes })
    }

    /// The address of each part.
    pub(super) fn parts(&self) -> [u64; Self::PARTS] {
        std::array::from_fn(|index| self.address + index as u64 * self.part_bytes())
    }

    pub(super) fn part_bytes(&self) -> u64 {
        (self.bytes - self.workspace_bytes()) / Self::PARTS as u64
    }

    /// cuBLAS's workspace, where the runtime hands over none.
    pub(super) fn workspace(&self) -> Workspace {
        let bytes = self.workspace_bytes();
        Workspace { address: self.address + self.bytes - bytes, bytes: bytes as usize }
    }

    /// All of the buffer, as cuDNN's workspace.
    pub(super) fn whole(&self) -> Workspace {
        Workspace { address: self.address, bytes: self.bytes as usize }
    }

    fn workspace_bytes(&self) -> u64 {
        self.bytes / Self::WORKSPACE_RATIO
    }
}
