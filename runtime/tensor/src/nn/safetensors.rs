//! Safetensors files, one tensor at a time, so that a model is never in host memory twice.
//!
//! A file has three parts: the length of its header, the header in JSON, and the bytes of all
//! tensors. An error here is the end of a sentence about the file.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use oomph_kernels::DType;
use safetensors::tensor::{Dtype as FileType, Metadata, TensorInfo, View};

use crate::device::Device;
use crate::tensor::Tensor;
use crate::user_file;

/// The size of the header's length, a little-endian `u64`.
const LENGTH_BYTES: u64 = 8;

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// The types that a file and a tensor have in common.
const COMMON_TYPES: [(FileType, DType); 7] = [
    (FileType::BOOL, DType::Bool),
    (FileType::U8, DType::U8),
    (FileType::I64, DType::I64),
    (FileType::F16, DType::F16),
    (FileType::BF16, DType::BF16),
    (FileType::F32, DType::F32),
    (FileType::F64, DType::F64),
];

/// The types of a file that are read as `i64`.
const NARROW_INTEGERS: [FileType; 3] = [FileType::I8, FileType::I16, FileType::I32];

/// An open file whose header agrees with its size.
pub(super) struct Reader {
    file: File,
    header: Metadata,
    /// Where the tensors' bytes begin. The header's offsets count from here.
    data_start: u64,
}

impl Reader {
    pub(super) fn open(path: &Path) -> Result<Self, String> {
        let mut file = File::open(path).map_err(|error| error.to_string())?;
        let file_size = file.metadata().map_err(|error| error.to_string())?.len();

        let header_length = read_header_length(&mut file, file_size)?;
        let mut json = vec![0; header_length as usize];
        file.read_exact(&mut json).map_err(|error| error.to_string())?;
        let header = serde_json::from_slice(&json)
            .map_err(|error| format!("its header is damaged: {error}"))?;

        let reader = Self { file, header, data_start: LENGTH_BYTES + header_length };
        reader.check_size(file_size)?;
        Ok(reader)
    }

    /// Fails unless the file ends just where its last tensor does.
    fn check_size(&self, file_size: u64) -> Result<(), String> {
        let data_size = file_size - self.data_start;
        for name in self.names() {
            let (_, end) = self.info(&name).data_offsets;
            if end as u64 > data_size {
                return Err(format!("it is cut short, within `{name}`, at {file_size} bytes"));
            }
        }
        let extra = data_size - self.header.data_len() as u64;
        if extra > 0 {
            return Err(format!("it has {extra} bytes after its last tensor"));
        }
        Ok(())
    }

    /// The names of the tensors, in the order of the file.
    pub(super) fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    /// The shape of a tensor. Fails if the tensor has a type that cannot be read.
    pub(super) fn shape(&self, name: &str) -> Result<&[usize], String> {
        self.dtype(name)?;
        Ok(&self.info(name).shape)
    }

    /// A tensor on the current device.
    #[track_caller]
    pub(super) fn read(&self, name: &str) -> Result<Tensor, String> {
        let dtype = self.dtype(name)?;
        // A simulated device keeps no values.
        let bytes = if Device::current().is_simulated() { Vec::new() } else { self.bytes(name)? };
        Ok(Tensor::from_bytes("load", bytes, &self.info(name).shape, dtype))
    }

    fn info(&self, name: &str) -> &TensorInfo {
        self.header.info(name).expect("the name is one of the file's")
    }

    /// The type that a tensor has once it is read.
    pub(super) fn dtype(&self, name: &str) -> Result<DType, String> {
        let stored = self.info(name).dtype;
        if NARROW_INTEGERS.contains(&stored) {
            return Ok(DType::I64);
        }
        match COMMON_TYPES.iter().find(|(file_type, _)| *file_type == stored) {
            Some(&(_, dtype)) => Ok(dtype),
            None => Err(format!("`{name}` has the type {stored}, which oomph lacks")),
        }
    }

    /// The elements of a tensor, in the type of [`Reader::dtype`].
    fn bytes(&self, name: &str) -> Result<Vec<u8>, String> {
        let info = self.info(name);
        let (start, end) = info.data_offsets;
        let mut bytes = vec![0; end - start];
        self.file
            .read_exact_at(&mut bytes, self.data_start + start as u64)
            .map_err(|error| format!("`{name}`: {error}"))?;

        if NARROW_INTEGERS.contains(&info.dtype) {
            let element_size = info.dtype.bitsize() / u8::BITS as usize;
            return Ok(bytes.chunks(element_size).flat_map(widen_to_i64).collect());
        }
        Ok(bytes)
    }
}

/// Reads the start of a file, and fails unless a header of that length follows.
fn read_header_length(file: &mut File, file_size: u64) -> Result<u64, String> {
    if file_size == 0 {
        return Err("it is empty".into());
    }
    if file_size < LENGTH_BYTES {
        return Err("it is too short to be a safetensors file".into());
    }

    let mut first_bytes = [0; LENGTH_BYTES as usize];
    file.read_exact(&mut first_bytes).map_err(|error| error.to_string())?;
    let length = u64::from_le_bytes(first_bytes);
    if length > MAX_HEADER_BYTES {
        return Err(describe_other_format(&first_bytes).into());
    }
    if LENGTH_BYTES + length > file_size {
        return Err(format!("it is cut short, within its header, at {file_size} bytes"));
    }
    Ok(length)
}

/// What a file with these first bytes is, among those that people load by mistake.
fn describe_other_format(first_bytes: &[u8]) -> &'static str {
    // `torch.save` writes a zip archive, or in its older form a pickle of protocol 2 to 5.
    let is_zip = first_bytes.starts_with(b"PK\x03\x04");
    let is_pickle = matches!(first_bytes, [0x80, 2..=5, ..]);
    if is_zip || is_pickle {
        "it is a checkpoint of `torch.save`, not a safetensors file. \
         Convert it in Python with `safetensors.torch.save_file`"
    } else if first_bytes.starts_with(b"version ") {
        "it is a pointer of Git LFS, not the weights. Run `git lfs pull`"
    } else if first_bytes.starts_with(b"<") {
        "it is a web page, not a safetensors file. Download it again from its direct link"
    } else {
        "it is not a safetensors file"
    }
}

/// The bytes of a shorter signed integer as those of an `i64`, both little-endian.
fn widen_to_i64(narrow: &[u8]) -> [u8; size_of::<i64>()] {
    let is_negative = narrow.last().is_some_and(|&highest| (highest as i8) < 0);
    let mut wide = [if is_negative { u8::MAX } else { 0 }; size_of::<i64>()];
    wide[..narrow.len()].copy_from_slice(narrow);
    wide
}

/// A tensor as the library writes it. Its values leave the device only when their turn comes.
struct Entry<'a> {
    tensor: &'a Tensor,
}

impl View for Entry<'_> {
    fn dtype(&self) -> FileType {
        let common = COMMON_TYPES.iter().find(|(_, dtype)| *dtype == self.tensor.dtype());
        let &(file_type, _) = common.expect("the format has every type");
        file_type
    }

    fn shape(&self) -> &[usize] {
        self.tensor.shape()
    }

    fn data(&self) -> Cow<'_, [u8]> {
        self.tensor.device().unwrap("save", self.tensor.elements().read()).into()
    }

    fn data_len(&self) -> usize {
        self.tensor.nbytes()
    }
}

/// Replaces any file at `path` in one step.
pub(super) fn write(tensors: &BTreeMap<String, Tensor>, path: &Path) -> io::Result<()> {
    user_file::replace_with(path, &mut |draft| {
        let entries = tensors.iter().map(|(name, tensor)| (name, Entry { tensor }));
        // Hugging Face's loader asks for this mark.
        let metadata = HashMap::from([("format".to_owned(), "pt".to_owned())]);
        safetensors::serialize_to_file(entries, Some(metadata), draft).map_err(io::Error::other)
    })
}
