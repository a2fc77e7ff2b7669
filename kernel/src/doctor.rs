//! `oomph doctor`.

use oomph::report::{Document, Report, Table};
use oomph::units::format_size;
use oomph::{Device, Tensor};
use oomph_kernels::cuda::{GpuInfo, LibraryInfo, Survey};

use crate::{jupyter, terminal, toolchain};

#[derive(serde::Serialize)]
struct Checkup {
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
    fn new(name: &str, outcome: Result<String, String>) -> Self {
        Self {
            name: name.to_owned(),
            ok: outcome.is_ok(),
            detail: outcome.unwrap_or_else(|problem| problem),
        }
    }
}

/// Prints the findings. False if cells cannot run, or if there is a GPU that cannot be used.
pub fn run(json: bool) -> bool {
    let checkup = Checkup::take();
    let rendered = checkup.render();
    terminal::print_line(if json { &rendered.json } else { &rendered.text });
    checkup.cells_work && checkup.gpus_work != Some(false)
}

impl Checkup {
    fn take() -> Self {
        let rust = toolchain::version()
            .map(|version| version.lines().next().unwrap_or_default().to_owned());
        let kernel = jupyter::installed_program()
            .map(|program| format!("the kernel `oomph` starts {}", program.display()));
        let Survey { driver, gpus, nvrtc, cublas, .. } = Survey::take();
        let library = |found: LibraryInfo| {
            format!("{}.{} in {}", found.version.0, found.version.1, found.path.display())
        };
        let (cells_work, has_libraries) = (rust.is_ok(), nvrtc.is_ok() && cublas.is_ok());
        let mut checks = vec![
            Check::new("Rust", rust.map_err(|error| error.to_string())),
            Check::new("Jupyter", kernel.map_err(|error| error.to_string())),
            Check::new(
                "driver",
                driver.clone().map(|(major, minor)| format!("supports CUDA {major}.{minor}")),
            ),
            Check::new("NVRTC", nvrtc.map(library)),
            Check::new("cuBLAS", cublas.map(library)),
        ];
        let cards: Vec<_> = gpus.iter().flatten().map(|gpu| try_out(gpu, has_libraries)).collect();
        let gpus_work = gpus.is_ok().then(|| cards.iter().all(|card| card.ok));
        checks.extend(cards);
        checks.extend(
            gpus.err().filter(|_| driver.is_ok()).map(|problem| Check::new("GPU", Err(problem))),
        );
        Self { cells_work, gpus_work, checks }
    }
}

/// Compiles the kernels for a card, and has them and cuBLAS compute something.
fn try_out(gpu: &GpuInfo, has_libraries: bool) -> Check {
    let name = format!("cuda:{}", gpu.index);
    let card = format!(
        "{}, {}, compute capability {}.{}",
        gpu.name,
        format_size(gpu.capacity),
        gpu.architecture / 10,
        gpu.architecture % 10
    );
    let compute = || Tensor::ones([8, 8]).matmul(&Tensor::ones([8, 8])).sum().item();
    let outcome = has_libraries
        .then(|| Device::new(&name).and_then(|device| device.scope(|| oomph::catch(compute))));
    Check::new(
        &name,
        match outcome {
            Some(Ok(512.0)) => Ok(card),
            Some(Ok(wrong)) => Err(format!("{card}. A sum that is 512 came out as {wrong}.")),
            Some(Err(error)) => Err(format!("{card}. {error}")),
            None => Err(format!("{card}. It needs both NVRTC and cuBLAS.")),
        },
    )
}

impl Report for Checkup {
    fn document(&self) -> Document {
        let conclusion = match (self.cells_work, self.gpus_work) {
            (false, _) => {
                "Cells cannot run until Rust is mended. `oomph explain`, `replay` and `fit` work without it."
            }
            (true, Some(true)) => "oomph is ready, and computes on the GPU.",
            (true, Some(false)) => {
                "oomph works on the CPU and on simulated cards, but a GPU here cannot be used."
            }
            (true, None) => {
                "oomph works on the CPU and on simulated cards. It found no GPU, and needs none for those."
            }
        };
        let mut table = Table::new(&["part", "state", ""]);
        for Check { name, ok, detail } in &self.checks {
            table.row(if *ok {
                [name.clone(), "ok".into(), detail.clone()]
            } else {
                [name.clone(), "see below".into(), String::new()]
            });
        }
        let problems = self.checks.iter().filter(|check| !check.ok);
        problems.fold(Document::new(conclusion).table(table), |document, check| {
            document.paragraph(format!("{}: {}", check.name, check.detail))
        })
    }
}
