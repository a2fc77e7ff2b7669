//! Tells from the path in a frame whose code it is.

/// Whose code a frame is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    /// C or C++.
    Native,
    /// PyTorch, what its compiler generates, and Python's own library.
    Framework,
    /// Any other installed package.
    Package,
    /// All other code.
    User,
}

const NATIVE_EXTENSIONS: [&str; 11] =
    ["c", "cc", "cpp", "cu", "cuh", "h", "hpp", "inl", "o", "S", "so"];
/// Python installs packages into these.
const PACKAGE_FOLDERS: [&str; 2] = ["site-packages", "dist-packages"];
/// These tell a checkout of PyTorch from a user's folder called `torch`.
const TORCH_PARTS: [&str; 12] = [
    "amp",
    "autograd",
    "cuda",
    "distributed",
    "functional",
    "fx",
    "jit",
    "nn",
    "optim",
    "serialization",
    "storage",
    "utils",
];
/// These tell Python's `Lib` on Windows from a user's.
const STANDARD_MODULES: [&str; 8] = [
    "asyncio",
    "concurrent",
    "contextlib",
    "copy",
    "functools",
    "multiprocessing",
    "runpy",
    "threading",
];
/// Inductor names a file with `c` and a hash of 51 letters and digits.
const COMPILED_NAME_LENGTH: usize = 52;

/// The path of a source file, from any operating system.
pub(super) struct SourcePath<'a> {
    /// The folders and then the file. There is always a last part, which can be empty.
    parts: Vec<&'a str>,
}

impl<'a> SourcePath<'a> {
    pub fn new(path: &'a str) -> Self {
        Self { parts: path.split(['/', '\\']).collect() }
    }

    /// Whose code a line of this file is. Line 0 is an unknown one.
    pub fn owner(&self, line: u32) -> Owner {
        if self.is_native(line) {
            Owner::Native
        } else if self.is_in_torch() || self.is_generated() || self.is_launcher() {
            Owner::Framework
        } else if self.within_packages().is_some() {
            Owner::Package
        } else if self.is_in_standard_library() {
            Owner::Framework
        } else {
            Owner::User
        }
    }

    /// The file's name without `.py`.
    pub fn module(&self) -> &'a str {
        module_name(self.file())
    }

    pub fn has_part(&self, name: &str) -> bool {
        self.parts.contains(&name)
    }

    /// Whether `torch.compile` wrote the file.
    pub fn is_compiled(&self) -> bool {
        let name = self.module();
        name.starts_with('c') && name.len() == COMPILED_NAME_LENGTH && !name.contains('_')
    }

    /// For a file of an installed package, the parts from the package's own folder on.
    pub fn within_packages(&self) -> Option<&[&'a str]> {
        let folder = self.parts.iter().rposition(|part| PACKAGE_FOLDERS.contains(part))?;
        Some(&self.parts[folder + 1..])
    }

    fn file(&self) -> &'a str {
        self.parts.last().copied().unwrap_or_default()
    }

    fn extension(&self) -> &'a str {
        self.file().rsplit_once('.').map_or("", |(_, extension)| extension)
    }

    fn is_native(&self, line: u32) -> bool {
        let extension = self.extension();
        let is_unknown_file = matches!(self.file(), "" | "??");
        let lacks_debug_information = line == 0 && extension != "py";
        NATIVE_EXTENSIONS.contains(&extension) || is_unknown_file || lacks_debug_information
    }

    fn is_in_torch(&self) -> bool {
        self.has_entry(|folder, entry| {
            let is_installed = PACKAGE_FOLDERS.contains(&folder) && entry == "torch";
            let is_checkout =
                folder == "torch" && (entry.starts_with('_') || TORCH_PARTS.contains(&entry));
            is_installed || is_checkout
        })
    }

    fn is_generated(&self) -> bool {
        self.file().starts_with("<frozen")
            || self.file().starts_with("<eval_with_key")
            || self.is_compiled()
            || self.parts.iter().any(|part| part.starts_with("torchinductor"))
    }

    /// Whether this is a script that a package has installed as a command.
    fn is_launcher(&self) -> bool {
        matches!(self.parts[..], [.., "bin", _]) && self.extension().is_empty()
    }

    fn is_in_standard_library(&self) -> bool {
        self.has_entry(|folder, entry| {
            folder.eq_ignore_ascii_case("lib")
                && (entry.starts_with("python") || STANDARD_MODULES.contains(&entry))
        })
    }

    /// Whether some folder on the path, with the folder or module that follows it,
    /// is a wanted pair.
    fn has_entry(&self, is_wanted: impl Fn(&str, &str) -> bool) -> bool {
        self.parts.windows(2).any(|pair| is_wanted(pair[0], module_name(pair[1])))
    }
}

fn module_name(file: &str) -> &str {
    file.trim_end_matches(".py")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_files_are_told_from_everyone_elses() {
        for (path, owner) in [
            ("train.py", Owner::User),
            ("/home/a/torch/train.py", Owner::User),
            (r"C:\code\lib\model.py", Owner::User),
            ("/tmp/ipykernel_41/2381.py", Owner::User),
            ("<ipython-input-7-1f2e>", Owner::User),
            ("/v/lib/python3.12/site-packages/timm/layers/mlp.py", Owner::Package),
            ("/usr/local/lib/python3.11/dist-packages/torch/sparse/x.py", Owner::Framework),
            (r"C:\py\Lib\site-packages\torch\nn\functional.py", Owner::Framework),
            ("/opt/pytorch/torch/_tensor.py", Owner::Framework),
            ("/tmp/torchinductor_a/cq/call.py", Owner::Framework),
            ("/usr/lib/python3.10/runpy.py", Owner::Framework),
            (r"C:\py\Lib\copy.py", Owner::Framework),
            ("/venv/bin/llamafactory-cli", Owner::Framework),
            ("<frozen runpy>", Owner::Framework),
            ("/usr/src/python/Python/ceval.c", Owner::Native),
            ("??", Owner::Native),
        ] {
            assert_eq!(SourcePath::new(path).owner(7), owner, "{path}");
        }
    }
}
