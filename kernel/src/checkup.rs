//! Checks the toolchain, the folders, Jupyter and the GPUs here, and says how to mend each.

use oomph::report::{Document, Report, Table};
use oomph::units::format_size;
use oomph::{Device, Tensor};
use oomph_kernels::cuda::{GpuInfo, LibraryInfo, Survey};

use crate::processes::work_folder::WorkFolder;
use crate::{jupyter, toolchain};

/// The name of the check of `TMPDIR` and the cache, which is listed only if it fails.
const FOLDERS: &str = "folders";
/// What the check of `rust-src` says. It too is listed only if it fails.
const NO_LIBRARY_SOURCES: &str = "Tab does not complete Rust's standard library, whose sources are missing. \
    Run `rustup component add rust-src`, or set RUST_SRC_PATH to their `library` folder. \
    Cells work without them.";
/// The side of the two matrices of ones that each GPU has to multiply.
const TEST_SIDE: usize = 8;
/// The sum of their product.
const TEST_SUM: f64 = TEST_SIDE.pow(3) as f64;

/// The findings, with the keys of `oomph doctor --json`.
#[derive(serde::Serialize)]
pub struct Checkup {
    cells_work: bool,
    /// `None` where the machine has no GPU.
    gpus_work: Option<bool>,
    checks: Vec<Check>,
}

#[derive(serde::Serialize)]
struct Check {
    name: String,
    ok: bool,
    /// What was found, or what is wrong and how to mend it.
    detail: String,
}

impl Check {
    fn new(name: &str, outcome: Result<String, impl ToString>) -> Self {
        let name = name.to_owned();
        match outcome {
            Ok(detail) => Self { name, ok: true, detail },
            Err(problem) => Self { name, ok: false, detail: problem.to_string() },
        }
    }
}

impl Checkup {
    /// Runs all checks, which compute a little on each GPU.
    pub fn take() -> Self {
        let rust = Check::new("Rust", rust_release());
        let mut checkup = Self { cells_work: rust.ok, gpus_work: None, checks: vec![rust] };
        if checkup.cells_work && !toolchain::has_library_sources() {
            checkup.checks.push(Check::new("rust-src", Err(NO_LIBRARY_SOURCES)));
        }
        if let Err(problem) = check_folders() {
            checkup.cells_work = false;
            checkup.checks.push(Check::new(FOLDERS, Err(format!("{problem:#}"))));
        }
        let kernel = jupyter::installed_program()
            .map(|program| format!("the kernel `oomph` starts {}", program.display()));
        checkup.checks.push(Check::new("Jupyter", kernel));
        checkup.check_cuda(Survey::take());
        checkup
    }

    /// False if cells cannot run, or if there is a GPU that cannot be used.
    pub fn is_healthy(&self) -> bool {
        self.cells_work && self.gpus_work != Some(false)
    }

    fn check_cuda(&mut self, survey: Survey) {
        let has_driver = survey.driver.is_ok();
        let has_libraries = survey.nvrtc.is_ok() && survey.cublas.is_ok();
        let cudnn = survey.cudnn();
        let driver = survey.driver.map(|(major, minor)| format!("supports CUDA {major}.{minor}"));
        self.checks.push(Check::new("driver", driver));
        self.checks.push(Check::new("NVRTC", survey.nvrtc.map(describe_library)));
        self.checks.push(Check::new("cuBLAS", survey.cublas.map(describe_library)));
        // It is optional, so it is listed only if it will be used.
        if let Some(library) = cudnn {
            self.checks.push(Check::new("cuDNN", Ok::<_, String>(describe_library(library))));
        }

        match survey.gpus {
            Ok(gpus) => {
                let checks: Vec<_> = gpus.iter().map(|gpu| check_gpu(gpu, has_libraries)).collect();
                self.gpus_work = Some(checks.iter().all(|check| check.ok));
                self.checks.extend(checks);
            }
            Err(problem) if has_driver => self.checks.push(Check::new("GPU", Err(problem))),
            // The driver's check has said why there is no GPU.
            Err(_) => {}
        }
    }

    fn conclusion(&self) -> &'static str {
        if self.checks.iter().any(|check| check.name == FOLDERS) {
            return "Cells cannot run until oomph has folders to work in. \
                    `oomph explain`, `replay` and `fit` work without them.";
        }
        if !self.cells_work {
            return "Cells cannot run until Rust is mended. \
                    `oomph explain`, `replay` and `fit` work without it.";
        }
        match self.gpus_work {
            Some(true) => "oomph is ready, and computes on the GPU.",
            Some(false) => {
                "oomph works on the CPU and on simulated cards, but a GPU here cannot be used."
            }
            None => {
                "oomph works on the CPU and on simulated cards. \
                 It found no GPU, and needs none for those."
            }
        }
    }
}

fn rust_release() -> anyhow::Result<String> {
    Ok(toolchain::version()?.lines().next().unwrap_or_default().to_owned())
}

fn check_folders() -> anyhow::Result<()> {
    WorkFolder::create()?;
    toolchain::usable_cache_folder()?;
    Ok(())
}

fn describe_library(library: LibraryInfo) -> String {
    let (major, minor) = library.version;
    format!("{major}.{minor} in {}", library.path.display())
}

fn check_gpu(gpu: &GpuInfo, has_libraries: bool) -> Check {
    let device = format!("cuda:{}", gpu.index);
    // The architecture has the two parts of the compute capability as its digits.
    let capability = format!("{}.{}", gpu.architecture / 10, gpu.architecture % 10);
    let card =
        format!("{}, {}, compute capability {capability}", gpu.name, format_size(gpu.capacity));
    let trial = if has_libraries {
        compute_on(&device)
    } else {
        Err("It needs both NVRTC and cuBLAS.".into())
    };
    let outcome = match trial {
        Ok(()) => Ok(card),
        Err(problem) => Err(format!("{card}. {problem}")),
    };
    Check::new(&device, outcome)
}

/// Compiles the kernels for a card, and has them and cuBLAS compute something.
fn compute_on(device: &str) -> Result<(), String> {
    let ones = || Tensor::ones([TEST_SIDE, TEST_SIDE]);
    let compute = || ones().matmul(&ones()).sum().item();
    let sum = Device::new(device)
        .and_then(|device| device.scope(|| oomph::catch(compute)))
        .map_err(|error| error.to_string())?;
    if sum != TEST_SUM {
        return Err(format!("A sum that is {TEST_SUM} came out as {sum}."));
    }
    Ok(())
}

impl Report for Checkup {
    fn document(&self) -> Document {
        let mut table = Table::new(&["part", "state", ""]);
        for Check { name, ok, detail } in &self.checks {
            if *ok {
                table.row([name.clone(), "ok".into(), detail.clone()]);
            } else {
                table.row([name.clone(), "see below".into(), String::new()]);
            }
        }
        let mut document = Document::new(self.conclusion()).table(table);
        for check in self.checks.iter().filter(|check| !check.ok) {
            document = document.paragraph(format!("{}: {}", check.name, check.detail));
        }
        document
    }
}
