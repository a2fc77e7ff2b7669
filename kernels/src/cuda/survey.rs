//! A look at the machine's CUDA, for `oomph doctor`.

use super::blas::Cublas;
use super::cudnn::Cudnn;
use super::driver::{self, GpuInfo};
use super::libraries::{LibraryInfo, usable_versions};
use super::nvrtc::Nvrtc;

/// What there is of CUDA on this machine. Each error says how to get what is missing.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Survey {
    /// The newest version of CUDA that the driver supports.
    pub driver: Result<(u32, u32), String>,
    /// The cards.
    pub gpus: Result<Vec<GpuInfo>, String>,
    /// The NVRTC that the first card would use.
    pub nvrtc: Result<LibraryInfo, String>,
    /// The cuBLAS that the first card would use.
    pub cublas: Result<LibraryInfo, String>,
}

impl Survey {
    /// Looks, without taking any memory on a card.
    pub fn take() -> Self {
        let driver = driver::version();
        let gpus = driver::gpus();

        // A driver or a card that is missing rules out no version of the libraries.
        let driver_major = driver.as_ref().map_or(u32::MAX, |&(major, _)| major);
        let first_gpu = gpus.as_ref().ok().and_then(|gpus| gpus.first());
        let architecture = first_gpu.map_or(u32::MAX, |gpu| gpu.architecture);
        let majors = usable_versions(driver_major, architecture);

        let nvrtc = Nvrtc::find(majors).map(|found| found.info);
        let cublas = Cublas::find(majors).map(|found| found.info);
        Self { driver, gpus, nvrtc, cublas }
    }

    /// The cuDNN that the first card would use. It is large, so only this question loads it.
    pub fn cudnn(&self) -> Option<LibraryInfo> {
        let architecture = self.gpus.as_ref().ok()?.first()?.architecture;
        let (cuda_major, _) = self.cublas.as_ref().ok()?.version;
        Cudnn::find(cuda_major, architecture).map(|found| found.info.clone())
    }
}
