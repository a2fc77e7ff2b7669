//! NVRTC, which compiles the `.cu` files for the card that is present.

use std::ffi::{CString, c_char, c_int};

use cudarc::nvrtc::sys::{self, nvrtcProgram, nvrtcResult};

use super::libraries::{LibraryInfo, Wanted, file_of, function_table};

const WANTED: Wanted = Wanted {
    title: "NVRTC",
    stem: "libnvrtc",
    companion: "libnvrtc-builtins",
    packages: ["nvidia-cuda-nvrtc-cu12", "cuda-nvrtc"],
};

/// What every file includes.
pub(super) const HEADER: &str = include_str!("kernels/common.cuh");

function_table! {
    Functions from sys {
        nvrtcVersion(*mut c_int, *mut c_int) -> nvrtcResult;
        nvrtcGetNumSupportedArchs(*mut c_int) -> nvrtcResult;
        nvrtcGetSupportedArchs(*mut c_int) -> nvrtcResult;
        nvrtcCreateProgram(*mut nvrtcProgram, *const c_char, *const c_char, c_int, *const *const c_char, *const *const c_char) -> nvrtcResult;
        nvrtcCompileProgram(nvrtcProgram, c_int, *const *const c_char) -> nvrtcResult;
        nvrtcGetProgramLogSize(nvrtcProgram, *mut usize) -> nvrtcResult;
        nvrtcGetProgramLog(nvrtcProgram, *mut c_char) -> nvrtcResult;
        nvrtcGetCUBINSize(nvrtcProgram, *mut usize) -> nvrtcResult;
        nvrtcGetCUBIN(nvrtcProgram, *mut c_char) -> nvrtcResult;
        nvrtcGetPTXSize(nvrtcProgram, *mut usize) -> nvrtcResult;
        nvrtcGetPTX(nvrtcProgram, *mut c_char) -> nvrtcResult;
        nvrtcDestroyProgram(*mut nvrtcProgram) -> nvrtcResult;
    }
}

pub(super) struct Nvrtc {
    functions: Functions,
    pub(super) info: LibraryInfo,
    architectures: Vec<c_int>,
}

/// What one file compiles to.
pub(super) struct Compiled {
    /// Machine code, which is empty for a virtual architecture.
    pub(super) cubin: Vec<u8>,
    /// It ends with a NUL.
    pub(super) ptx: Vec<u8>,
    pub(super) log: String,
}

impl Nvrtc {
    pub(super) fn find(majors: &[u32]) -> Result<Self, String> {
        WANTED.find(majors, |library| {
            let functions = Functions::load(library)?;
            let (mut major, mut minor, mut count) = (0, 0, 0);
            // SAFETY: each call stores numbers, the last as many as the one before it said.
            let architectures = unsafe {
                (functions.nvrtcVersion)(&mut major, &mut minor);
                (functions.nvrtcGetNumSupportedArchs)(&mut count);
                let mut architectures = vec![0; count as usize];
                (functions.nvrtcGetSupportedArchs)(architectures.as_mut_ptr());
                architectures
            };
            let info = LibraryInfo {
                path: file_of(functions.nvrtcVersion as _),
                version: (major as u32, minor as u32),
            };
            Ok(Self { functions, info, architectures })
        })
    }

    /// The option that compiles for a card. Machine code is preferred, since an older driver
    /// rejects newer PTX. A card that is newer than NVRTC gets PTX, which its driver can read.
    pub(super) fn target(&self, architecture: u32) -> String {
        let known = self
            .architectures
            .iter()
            .map(|&known| known as u32)
            .filter(|&known| known <= architecture)
            .max();
        match known {
            Some(older) if older < architecture => format!("--gpu-architecture=compute_{older}"),
            _ => format!("--gpu-architecture=sm_{architecture}"),
        }
    }

    pub(super) fn compile(
        &self,
        file: &str,
        source: &str,
        options: &[&str],
    ) -> Result<Compiled, String> {
        let text = |text: &str| CString::new(text).expect("our own text has no NUL");
        let (name, source, header) = (text(&format!("{file}.cu")), text(source), text(HEADER));
        let options: Vec<_> = ["--std=c++17", "--device-as-default-execution-space"]
            .iter()
            .chain(options)
            .map(|option| text(option))
            .collect();
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let (api, mut program) = (&self.functions, std::ptr::null_mut());
        // SAFETY: all strings outlive the calls, each buffer has the size that NVRTC asked for, and
        // the program is destroyed once.
        let (outcome, compiled) = unsafe {
            let created = (api.nvrtcCreateProgram)(
                &mut program,
                source.as_ptr(),
                name.as_ptr(),
                1,
                &header.as_ptr(),
                &c"common.cuh".as_ptr(),
            );
            if created != nvrtcResult::NVRTC_SUCCESS {
                return Err(format!(
                    "NVRTC could not start on {file}.cu: error {}",
                    created as u32
                ));
            }
            let outcome =
                (api.nvrtcCompileProgram)(program, options.len() as c_int, options.as_ptr());
            let outputs = [
                (api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN),
                (api.nvrtcGetPTXSize, api.nvrtcGetPTX),
                (api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog),
            ];
            let [cubin, ptx, log] = outputs.map(|(size_of, copy)| {
                let mut size = 0;
                size_of(program, &mut size);
                let mut bytes = vec![0u8; size];
                if size > 0 {
                    copy(program, bytes.as_mut_ptr().cast());
                }
                bytes
            });
            (api.nvrtcDestroyProgram)(&mut program);
            (
                outcome,
                Compiled {
                    cubin,
                    ptx,
                    log: String::from_utf8_lossy(&log).trim_end_matches('\0').to_owned(),
                },
            )
        };
        match outcome {
            nvrtcResult::NVRTC_SUCCESS => Ok(compiled),
            _ => Err(format!("NVRTC could not compile {file}.cu:\n{}", compiled.log)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::arguments::*;
    use super::super::modules::{FILES, kernel_names};
    use super::*;

    fn argument_size(kernel: &str) -> usize {
        match kernel.split('_').next().unwrap() {
            "map" => size_of::<MapArguments>(),
            "reduce" => size_of::<ReduceArguments>(),
            "softmax" => size_of::<SoftmaxArguments>(),
            "gather" | "scatter" => size_of::<IndexArguments>(),
            "nll" => size_of::<LossArguments>(),
            "max" | "avg" => size_of::<PoolArguments>(),
            "pack" | "unpack" => size_of::<TileArguments>(),
            "normalize" => size_of::<NormalizeArguments>(),
            "resample" => size_of::<ResampleArguments>(),
            "attend" => size_of::<AttendArguments>(),
            "fill" => size_of::<FillArguments>(),
            "update" => size_of::<UpdateArguments>(),
            other => panic!("`{other}` has no arguments here"),
        }
    }

    #[test]
    #[ignore = "needs NVRTC 12, with which tests/run runs it"]
    fn every_kernel_compiles_and_takes_the_argument_that_it_is_given() {
        let nvrtc = Nvrtc::find(&[12]).unwrap();
        assert!(nvrtc.target(990).starts_with("--gpu-architecture=compute_"));
        for ((file, source), architecture) in
            FILES.into_iter().flat_map(|file| [(file, 61), (file, 90)])
        {
            // A kernel that keeps its arrays in local memory would be many times slower.
            let options =
                [&nvrtc.target(architecture), "--ptxas-options=--warn-on-local-memory-usage"];
            let compiled =
                nvrtc.compile(file, source, &options).unwrap_or_else(|log| panic!("{log}"));
            assert!(compiled.cubin.starts_with(b"\x7fELF"), "{file} for sm_{architecture}");
            let mut warnings = compiled.log.lines().filter(|line| !line.contains("are deprecated"));
            assert!(warnings.next().is_none(), "{file} for sm_{architecture}:\n{}", compiled.log);
            let ptx = String::from_utf8_lossy(&compiled.ptx);
            assert_eq!(ptx.matches(".entry ").count(), kernel_names(source).count());
            for kernel in kernel_names(source) {
                let parameters = format!(
                    ".entry {kernel}(\n\t.param .align 8 .b8 {kernel}_param_0[{}]\n)",
                    argument_size(kernel)
                );
                assert!(ptx.contains(&parameters), "{parameters}");
            }
        }
    }
}
