//! NVRTC, which compiles the `.cu` files for the card that is present.

use std::ffi::{CString, c_char, c_int};

use cudarc::nvrtc::sys::{self, nvrtcProgram, nvrtcResult};

use super::libraries::{LibraryInfo, Wanted, file_of, function_table};

const WANTED: Wanted = Wanted {
    title: "NVRTC",
    stem: "libnvrtc",
    companion: "libnvrtc-builtins",
    pip_package: "nvidia-cuda-nvrtc-cu12",
    conda_package: "cuda-nvrtc",
};

/// The second option spares every function a `__device__`.
const COMMON_OPTIONS: [&str; 2] = ["--std=c++17", "--device-as-default-execution-space"];

function_table! {
    Functions from sys {
        nvrtcVersion(*mut c_int, *mut c_int) -> nvrtcResult;
        nvrtcGetNumSupportedArchs(*mut c_int) -> nvrtcResult;
        nvrtcGetSupportedArchs(*mut c_int) -> nvrtcResult;
        nvrtcCreateProgram(
            *mut nvrtcProgram, *const c_char, *const c_char,
            c_int, *const *const c_char, *const *const c_char
        ) -> nvrtcResult;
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

/// The loaded library.
pub(super) struct Nvrtc {
    functions: Functions,
    pub(super) info: LibraryInfo,
    /// The compute capabilities that this version compiles for, without the dot.
    architectures: Vec<c_int>,
}

/// A file of CUDA that exists only in memory.
#[derive(Hash)]
pub(super) struct Source {
    pub(super) name: String,
    pub(super) text: String,
}

/// A `.cu` file with all that it can include.
#[derive(Hash)]
pub(super) struct Program {
    pub(super) main: Source,
    pub(super) headers: Vec<Source>,
}

/// What a [`Program`] compiles to.
pub(super) struct Compiled {
    /// Machine code, which is empty for a virtual architecture.
    pub(super) cubin: Vec<u8>,
    /// Assembly text that ends with a NUL.
    pub(super) ptx: Vec<u8>,
    pub(super) log: String,
}

impl Nvrtc {
    /// Loads the first copy that has one of these major versions.
    pub(super) fn find(majors: &[u32]) -> Result<Self, String> {
        WANTED.find(majors, |library| Functions::load(library).map(Self::new))
    }

    fn new(functions: Functions) -> Self {
        let mut major = 0;
        let mut minor = 0;
        // SAFETY: the call stores two numbers.
        unsafe { (functions.nvrtcVersion)(&mut major, &mut minor) };
        let path = file_of(functions.nvrtcVersion as _);
        let info = LibraryInfo { path, version: (major as u32, minor as u32) };

        let mut count = 0;
        // SAFETY: the call stores one number.
        unsafe { (functions.nvrtcGetNumSupportedArchs)(&mut count) };
        let mut architectures = vec![0; count as usize];
        // SAFETY: the call stores as many numbers as the one before it said.
        unsafe { (functions.nvrtcGetSupportedArchs)(architectures.as_mut_ptr()) };

        Self { functions, info, architectures }
    }

    /// The option that compiles for a card. Machine code is preferred, since an older driver
    /// rejects newer PTX. A card that is newer than NVRTC gets PTX, which its driver can read.
    pub(super) fn target(&self, architecture: u32) -> String {
        let known = self.architectures.iter().map(|&known| known as u32);
        match known.filter(|&known| known <= architecture).max() {
            Some(older) if older < architecture => format!("--gpu-architecture=compute_{older}"),
            _ => format!("--gpu-architecture=sm_{architecture}"),
        }
    }

    pub(super) fn compile(&self, program: &Program, options: &[&str]) -> Result<Compiled, String> {
        let api = &self.functions;
        let compilation = Compilation::new(api, program)?;
        let options = CStrings::new(COMMON_OPTIONS.iter().chain(options));
        // SAFETY: the program is alive, and the count is that of the options.
        let outcome = unsafe {
            (api.nvrtcCompileProgram)(compilation.handle, options.count(), options.as_ptr())
        };

        let log = compilation.output(api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
        let compiled = Compiled {
            cubin: compilation.output(api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN),
            ptx: compilation.output(api.nvrtcGetPTXSize, api.nvrtcGetPTX),
            log: String::from_utf8_lossy(&log).trim_end_matches('\0').to_owned(),
        };
        if outcome != nvrtcResult::NVRTC_SUCCESS {
            let name = &program.main.name;
            return Err(format!("NVRTC could not compile {name}:\n{}", compiled.log));
        }
        Ok(compiled)
    }
}

/// NVRTC's own copy of a program, which is destroyed when this is dropped.
struct Compilation<'a> {
    api: &'a Functions,
    handle: nvrtcProgram,
}

impl<'a> Compilation<'a> {
    fn new(api: &'a Functions, program: &Program) -> Result<Self, String> {
        let name = c_string(&program.main.name);
        let text = c_string(&program.main.text);
        let header_names = CStrings::new(program.headers.iter().map(|header| &header.name));
        let header_texts = CStrings::new(program.headers.iter().map(|header| &header.text));

        let mut handle = std::ptr::null_mut();
        // SAFETY: all strings outlive the call, which copies them.
        let outcome = unsafe {
            (api.nvrtcCreateProgram)(
                &mut handle,
                text.as_ptr(),
                name.as_ptr(),
                header_texts.count(),
                header_texts.as_ptr(),
                header_names.as_ptr(),
            )
        };
        if outcome != nvrtcResult::NVRTC_SUCCESS {
            let name = &program.main.name;
            return Err(format!("NVRTC could not start on {name}: error {}", outcome as u32));
        }
        Ok(Self { api, handle })
    }

    /// Fetches one of the compiler's outputs, through the pair of calls that NVRTC has for it.
    fn output(
        &self,
        get_size: unsafe extern "C" fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        get_bytes: unsafe extern "C" fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Vec<u8> {
        let mut size = 0;
        // SAFETY: the call stores one number.
        unsafe { get_size(self.handle, &mut size) };
        let mut bytes = vec![0u8; size];
        if size > 0 {
            // SAFETY: the buffer has the size that NVRTC asked for.
            unsafe { get_bytes(self.handle, bytes.as_mut_ptr().cast()) };
        }
        bytes
    }
}

impl Drop for Compilation<'_> {
    fn drop(&mut self) {
        // SAFETY: the program was created, and nothing else destroys it.
        unsafe { (self.api.nvrtcDestroyProgram)(&mut self.handle) };
    }
}

fn c_string(text: impl AsRef<str>) -> CString {
    CString::new(text.as_ref()).expect("our own text has no NUL")
}

/// A list of strings as C takes it.
struct CStrings {
    strings: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl CStrings {
    fn new(texts: impl Iterator<Item: AsRef<str>>) -> Self {
        let strings: Vec<_> = texts.map(c_string).collect();
        let pointers = strings.iter().map(|string| string.as_ptr()).collect();
        Self { strings, pointers }
    }

    fn count(&self) -> c_int {
        self.strings.len() as c_int
    }

    fn as_ptr(&self) -> *const *const c_char {
        self.pointers.as_ptr()
    }
}
