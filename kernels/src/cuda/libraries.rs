//! Finds and loads NVRTC, cuBLAS and cuDNN.
//!
//! cudarc would take whichever version the system's loader meets first. The right one depends on
//! the driver and the card, and most users have it only inside a Python environment.

use std::env;
use std::error::Error;
use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use libloading::Library;

/// If set, the only folders that are searched.
const OVERRIDE: &str = "OOMPH_CUDA_LIBRARY_PATH";

/// The major versions of CUDA that oomph works with, the best first.
const MAJOR_VERSIONS: [u32; 2] = [13, 12];
/// Turing. CUDA 13 dropped every architecture before it.
const OLDEST_ARCHITECTURE_OF_CUDA_13: u32 = 75;

/// One of NVIDIA's libraries.
pub(super) struct Wanted {
    pub(super) title: &'static str,
    /// The file's name up to `.so`.
    pub(super) stem: &'static str,
    /// A second library in the same folder,
    /// which this one needs and does not always find by itself.
    pub(super) companion: &'static str,
    /// The package on PyPI, for CUDA 12.
    pub(super) pip_package: &'static str,
    /// The package on conda-forge.
    pub(super) conda_package: &'static str,
}

/// A library that was loaded.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LibraryInfo {
    /// The library's file.
    pub path: PathBuf,
    /// The major and minor version.
    pub version: (u32, u32),
}

/// Declares a table of functions. The compiler checks each signature against cudarc's binding.
macro_rules! function_table {
    ($table:ident from $bindings:ident { $($name:ident($($type:ty),*) -> $result:ty;)* }) => {
        #[expect(non_snake_case, reason = "the names are NVIDIA's")]
        struct $table {
            $($name: unsafe extern "C" fn($($type),*) -> $result,)*
        }

        $(const _: unsafe fn($($type),*) -> $result = $bindings::$name;)*

        impl $table {
            #[expect(non_snake_case, reason = "the names are NVIDIA's")]
            fn load(library: &'static libloading::Library) -> Result<Self, String> {
                $(
                    let name = stringify!($name);
                    // SAFETY: the signature is that of NVIDIA's header,
                    // and the library stays loaded.
                    let symbol = unsafe { library.get(name) };
                    let $name = *symbol.map_err(|_| format!("it has no `{name}`"))?;
                )*
                Ok(Self { $($name),* })
            }
        }
    };
}
pub(super) use function_table;

/// The major versions of CUDA that work with a driver and a card, the best first.
pub(super) fn usable_versions(driver_major: u32, architecture: u32) -> &'static [u32] {
    let can_use_13 = driver_major >= 13 && architecture >= OLDEST_ARCHITECTURE_OF_CUDA_13;
    if can_use_13 { &MAJOR_VERSIONS } else { &[12] }
}

impl Wanted {
    /// Opens each copy that has one of these major versions in turn, until `accept` takes one.
    pub(super) fn find<T>(
        &self,
        majors: &[u32],
        accept: impl Fn(&'static Library) -> Result<T, String>,
    ) -> Result<T, String> {
        let mut problems = String::new();
        let mut unusable_version = None;
        for folder in folders() {
            let loader_searches = folder.as_os_str().is_empty();
            for major in MAJOR_VERSIONS {
                let path = folder.join(format!("{}.so.{major}", self.stem));
                if !loader_searches && !path.exists() {
                    continue;
                }
                if !majors.contains(&major) {
                    if !loader_searches {
                        unusable_version.get_or_insert(major);
                    }
                    continue;
                }

                let outcome = match self.open(&path, major) {
                    Ok(library) => accept(library),
                    // The system's loader has found no copy, which is nothing to report.
                    Err(_) if loader_searches => continue,
                    Err(problem) => Err(problem),
                };
                match outcome {
                    Ok(found) => return Ok(found),
                    Err(problem) => {
                        problems += &format!(" {} cannot be used: {problem}.", path.display());
                    }
                }
            }
        }

        if let Some(major) = unusable_version {
            problems +=
                &format!(" Version {major} is there, which is too new for this driver or card.");
        }
        let Self { title, pip_package, conda_package, .. } = self;
        Err(format!(
            "No usable {title} was found.{problems} Install it with `pip install {pip_package}` or `conda install -c conda-forge {conda_package} cuda-version=12`, or name its folder in {OVERRIDE}."
        ))
    }

    fn open(&self, path: &Path, major: u32) -> Result<&'static Library, String> {
        let companion = format!("{}.so.{major}", self.companion);
        let neighbours = path.parent().map(entries).unwrap_or_default();
        if let Some(file) = neighbours.iter().find(|file| name_starts_with(file, &companion)) {
            // If this fails and matters, the library itself will say so.
            load(file).ok();
        }
        load(path)
    }
}

/// Loads a library that oomph can do without. It is the last of `files`, which all have to come
/// from one folder. Only the first copy counts, since a second would get the parts of the first.
pub(super) fn load_optional(files: &[&str]) -> Option<&'static Library> {
    folders().find_map(|folder| {
        let loaded: Result<Vec<_>, _> = files.iter().map(|file| load(&folder.join(file))).collect();
        loaded.ok()?.pop()
    })
}

/// Loads a library for the rest of the process.
fn load(path: &Path) -> Result<&'static Library, String> {
    // SAFETY: this runs the initialisers of NVIDIA's own library, which is never unloaded.
    match unsafe { Library::new(path) } {
        Ok(library) => Ok(Box::leak(Box::new(library))),
        Err(error) => Err(error.source().unwrap_or(&error).to_string()),
    }
}

/// The file that a loaded function comes from.
pub(super) fn file_of(function: *const c_void) -> PathBuf {
    // SAFETY: `dladdr` takes any address, and leaves the name null or points it at a C string.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(function, &mut info);
        if info.dli_fname.is_null() {
            return PathBuf::new();
        }
        OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into()
    }
}

/// The folders to search, in order. An empty path leaves the search to the system's loader.
fn folders() -> Box<dyn Iterator<Item = PathBuf>> {
    if let Some(chosen) = env::var_os(OVERRIDE).filter(|chosen| !chosen.is_empty()) {
        let chosen: Vec<_> = env::split_paths(&chosen).collect();
        return Box::new(chosen.into_iter());
    }

    let variables = ["VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"];
    let named =
        variables.into_iter().filter_map(env::var_os).map(PathBuf::from).flat_map(in_prefix);
    let system_loader = [PathBuf::new()];
    let toolkits = ["/usr/local", "/opt"]
        .into_iter()
        .flat_map(|parent| entries(parent.as_ref()))
        .filter(|folder| name_starts_with(folder, "cuda"))
        .flat_map(in_prefix);
    // Python is slow to start, so it is only asked if all other folders fail.
    let of_python = std::iter::once_with(in_packages_of_python).flatten();
    Box::new(named.chain(system_loader).chain(toolkits).chain(of_python))
}

/// Where a toolkit, a conda environment or a virtual environment keeps libraries.
fn in_prefix(prefix: PathBuf) -> Vec<PathBuf> {
    let mut folders = vec![prefix.join("lib64"), prefix.join("lib")];
    for python in entries(&prefix.join("lib")) {
        folders.extend(in_packages(&python.join("site-packages")));
    }
    folders
}

/// Where pip's `nvidia` packages keep their libraries.
fn in_packages(site_packages: &Path) -> Vec<PathBuf> {
    entries(&site_packages.join("nvidia")).iter().map(|package| package.join("lib")).collect()
}

/// The folders of the `nvidia` packages that `python3` can import.
fn in_packages_of_python() -> Vec<PathBuf> {
    let mut python = Command::new("python3");
    python.args(["-c", "import sys; print(*sys.path[1:], sep='\\n')"]).stdin(Stdio::null());
    let paths = python.output().map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&paths).lines().flat_map(|path| in_packages(path.as_ref())).collect()
}

/// What a folder holds, sorted by name. A folder that cannot be read holds nothing.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let Ok(listing) = folder.read_dir() else { return Vec::new() };
    let mut entries: Vec<_> = listing.flatten().map(|entry| entry.path()).collect();
    entries.sort();
    entries
}

fn name_starts_with(path: &Path, prefix: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(prefix.as_bytes()))
}
