//! Compiles every kernel with NVIDIA's own tools for each generation of cards, which needs no GPU.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::{fs, thread};

use super::arguments::THREADS;
use super::compile::COMPILER_STACK_BYTES;
use super::families::{FILES, File};
use super::generated::program;
use super::nvrtc::{Nvrtc, Program};

/// A card each of Pascal, Volta and Turing, Ampere, Ada and Hopper, and Blackwell. NVRTC writes the
/// same PTX for the cards of a group, so it is asked only for the first. `ptxas` takes them all.
const GENERATIONS: [&[u32]; 4] = [&[61], &[70, 75], &[80, 89, 90], &[120]];
/// What every card gives a block.
const REGISTERS_OF_BLOCK: u64 = 64 << 10;
const SHARED_BYTES_OF_BLOCK: u64 = 48 << 10;

/// What a kernel needs, as `ptxas` reports it.
#[derive(Debug)]
struct Needs {
    symbol: String,
    registers: u64,
    shared_bytes: u64,
    /// Arrays and spilled registers in local memory, which would make a kernel many times slower.
    stack_bytes: u64,
    spilled_bytes: u64,
}

impl Needs {
    /// Reads the part of the report that starts with the kernel's name.
    fn parse(report: &str) -> Self {
        let number_before = |words| {
            let (before, _) = report.split_once(words)?;
            before.split_whitespace().last()?.parse().ok()
        };
        let required = |words| number_before(words).unwrap_or_else(|| panic!("{report}"));
        Self {
            symbol: report.split('\'').next().unwrap().into(),
            registers: required("registers"),
            shared_bytes: number_before("bytes smem").unwrap_or(0),
            stack_bytes: required("bytes stack frame"),
            spilled_bytes: required("bytes spill stores"),
        }
    }

    fn are_met(&self) -> bool {
        self.registers * THREADS <= REGISTERS_OF_BLOCK
            && self.shared_bytes <= SHARED_BYTES_OF_BLOCK
            && self.stack_bytes == 0
            && self.spilled_bytes == 0
    }
}

struct Tools {
    nvrtc: Nvrtc,
    ptxas: PathBuf,
}

impl Tools {
    fn find() -> Self {
        let nvrtc = Nvrtc::find(&[12]).unwrap();
        // NVIDIA's wheels lie side by side, and NVRTC is in `cuda_nvrtc/lib`.
        let ptxas = nvrtc.info.path.ancestors().nth(3).unwrap().join("cuda_nvcc/bin/ptxas");
        assert!(ptxas.exists(), "{} comes with nvidia-cuda-nvcc-cu12", ptxas.display());
        Self { nvrtc, ptxas }
    }

    /// The PTX of a program that compiles with no warning.
    fn compile(&self, program: &Program, architecture: u32) -> String {
        let target = format!("--gpu-architecture=compute_{architecture}");
        let compiled =
            self.nvrtc.compile(program, &[&target]).unwrap_or_else(|log| panic!("{log}"));
        let mut warnings = compiled.log.lines().filter(|line| !line.contains("are deprecated"));
        assert!(warnings.next().is_none(), "for sm_{architecture}:\n{}", compiled.log);
        String::from_utf8_lossy(&compiled.ptx).trim_end_matches('\0').into()
    }

    fn assemble(&self, ptx: &str, architecture: u32) -> Vec<Needs> {
        let name = format!("oomph-{}-{:?}.ptx", std::process::id(), thread::current().id());
        let path = std::env::temp_dir().join(name);
        fs::write(&path, ptx).unwrap();
        let outcome = Command::new(&self.ptxas)
            .args([
                "--verbose",
                &format!("--gpu-name=sm_{architecture}"),
                "--output-file=/dev/null",
            ])
            .arg(&path)
            .output();
        fs::remove_file(path).unwrap();

        let outcome = outcome.unwrap();
        let report = String::from_utf8_lossy(&outcome.stderr);
        assert!(outcome.status.success(), "{report}");
        report.split("Compiling entry function '").skip(1).map(Needs::parse).collect()
    }

    /// A line for each of a file's kernels that needs too much.
    fn check(&self, file: &File, architectures: &[u32]) -> Vec<String> {
        let ptx = self.compile(&program(file), architectures[0]);
        for kernel in file.kernels {
            let symbol = kernel.id.symbol();
            let bytes = kernel.argument_bytes;
            let entry =
                format!(".entry {symbol}(\n\t.param .align 8 .b8 {symbol}_param_0[{bytes}]\n)");
            assert!(ptx.contains(&entry), "{entry}");
        }

        let mut complaints = Vec::new();
        for &architecture in architectures {
            let kernels = self.assemble(&ptx, architecture);
            assert_eq!(kernels.len(), file.kernels.len());
            for needs in kernels {
                let Needs { symbol, registers, shared_bytes, stack_bytes, spilled_bytes } = &needs;
                let line = format!(
                    "sm_{architecture} {symbol}: {registers} registers, {shared_bytes} bytes shared, {stack_bytes} of stack, {spilled_bytes} spilled"
                );
                println!("{line}");
                if !needs.are_met() {
                    complaints.push(line);
                }
            }
        }
        complaints
    }
}

#[test]
#[ignore = "needs NVRTC 12 and ptxas, with which tests/run runs it"]
fn every_kernel_compiles_and_fits_its_registers_and_shared_memory() {
    let tools = Tools::find();
    let cases = FILES.iter().flat_map(|file| GENERATIONS.map(|generation| (file, generation)));
    let cases = Mutex::new(cases);
    let next_case = || cases.lock().unwrap().next();
    let work = || -> Vec<String> {
        let own_cases = std::iter::from_fn(next_case);
        own_cases.flat_map(|(file, generation)| tools.check(file, generation)).collect()
    };

    let complaints: Vec<String> = thread::scope(|scope| {
        let start = |_| {
            let builder = thread::Builder::new().stack_size(COMPILER_STACK_BYTES);
            builder.spawn_scoped(scope, work).unwrap()
        };
        let workers: Vec<_> =
            (0..thread::available_parallelism().unwrap().get()).map(start).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}

#[test]
#[ignore = "needs NVRTC 12 and ptxas, with which tests/run runs it"]
fn a_spill_is_noticed() {
    const AMPERE: u32 = 80;
    let tools = Tools::find();
    let mut crowded = program(FILES.iter().find(|file| file.stem == "attend").unwrap());
    for header in &mut crowded.headers {
        header.text = header.text.replace("bounds__(THREADS, 1)", "bounds__(THREADS, 8)");
    }
    let kernels = tools.assemble(&tools.compile(&crowded, AMPERE), AMPERE);
    assert!(kernels.iter().any(|needs| needs.spilled_bytes > 0 && !needs.are_met()), "{kernels:?}");
}

#[test]
#[ignore = "needs NVRTC 12 and ptxas, with which tests/run runs it"]
fn a_known_card_gets_machine_code_and_a_newer_one_gets_ptx() {
    const UNKNOWN_TO_NVRTC: u32 = 990;
    let Tools { nvrtc, .. } = Tools::find();
    assert!(nvrtc.target(UNKNOWN_TO_NVRTC).starts_with("--gpu-architecture=compute_"));

    let smallest = program(FILES.iter().find(|file| file.stem == "tile").unwrap());
    for generation in GENERATIONS.concat() {
        let compiled = nvrtc.compile(&smallest, &[&nvrtc.target(generation)]).unwrap();
        assert!(compiled.cubin.starts_with(b"\x7fELF"), "for sm_{generation}");
    }
}
