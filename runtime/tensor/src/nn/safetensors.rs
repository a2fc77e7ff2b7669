//! Safetensors files, one tensor at a time, so that a model is never in host memory twice.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use safetensors::tensor::{Dtype, Metadata, TensorInfo, View};

use super::StateDict;
use crate::{DType, Tensor};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const LENGTH_BYTES: u64 = 8;

const DTYPES: [(Dtype, DType); 7] = [
    (Dtype::BOOL, DType::Bool),
    (Dtype::U8, DType::U8),
    (Dtype::I64, DType::I64),
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::BF16),
    (Dtype::F32, DType::F32),
    (Dtype::F64, DType::F64),
];

/// These are read as `i64`.
const NARROW_INTEGERS: [Dtype; 3] = [Dtype::I8, Dtype::I16, Dtype::I32];

/// An open file whose header agrees with its size. Errors are the end of a sentence.
pub(super) struct Reader {
    file: File,
    header: Metadata,
    start: u64,
}

/// What a file that starts with these bytes is, if it is something else that people load by mistake.
fn other_kind(start: &[u8]) -> Option<&'static str> {
    match start {
        [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..] => Some(
            "it is a checkpoint of `torch.save`, not a safetensors file. Convert it in Python with `safetensors.torch.save_file`",
        ),
        b"version " => Some("it is a pointer of Git LFS, not the weights. Run `git lfs pull`"),
        [b'<', ..] => {
            Some("it is a web page, not a safetensors file. Download it again from its direct link")
        }
        _ => None,
    }
}

impl Reader {
    pub(super) fn open(path: &Path) -> Result<Self, String> {
        let mut file = File::open(path).map_err(|error| error.to_string())?;
        let size = file.metadata().map_err(|error| error.to_string())?.len();
        if size < LENGTH_BYTES {
            return Err(if size == 0 {
                "it is empty"
            } else {
                "it is too short to be a safetensors file"
            }
            .into());
        }
        let mut first = [0; LENGTH_BYTES as usize];
        file.read_exact(&mut first).map_err(|error| error.to_string())?;
        let length = u64::from_le_bytes(first);
        if length > MAX_HEADER_BYTES {
            return Err(other_kind(&first).unwrap_or("it is not a safetensors file").into());
        }
        let start = LENGTH_BYTES + length;
        if start > size {
            return Err(format!("it is cut short, within its header, at {size} bytes"));
        }
        let mut json = vec![0; length as usize];
        file.read_exact(&mut json).map_err(|error| error.to_string())?;
        let header: Metadata = serde_json::from_slice(&json)
            .map_err(|error| format!("its header is damaged: {error}"))?;
        let reader = Self { file, header, start };
        if let Some(name) = reader
            .names()
            .iter()
            .find(|name| reader.info(name).data_offsets.1 as u64 > size - start)
        {
            return Err(format!("it is cut short, within `{name}`, at {size} bytes"));
        }
        match size - start - reader.header.data_len() as u64 {
            0 => Ok(reader),
            extra => Err(format!("it has {extra} bytes after its last tensor")),
        }
    }

    /// In the order of the file.
    pub(super) fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    fn info(&self, name: &str) -> &TensorInfo {
        self.header.info(name).expect("the name is one of the file's")
    }

    pub(super) fn describe(&self, name: &str) -> Result<(DType, &[usize]), String> {
        let info = self.info(name);
        match DTYPES.iter().find(|known| known.0 == info.dtype) {
            Some(known) => Ok((known.1, &info.shape)),
            None if NARROW_INTEGERS.contains(&info.dtype) => Ok((DType::I64, &info.shape)),
            None => Err(format!("`{name}` has the type {}, which oomph lacks", info.dtype)),
        }
    }

    /// The tensor on the current device. A simulated one reads no values.
    #[track_caller]
    pub(super) fn read(&self, name: &str) -> Result<Tensor, String> {
        let ((dtype, shape), (from, to)) = (self.describe(name)?, self.info(name).data_offsets);
        let mut bytes =
            vec![0; if crate::Device::current().is_simulated() { 0 } else { to - from }];
        self.file
            .read_exact_at(&mut bytes, self.start + from as u64)
            .map_err(|error| format!("`{name}`: {error}"))?;
        if NARROW_INTEGERS.contains(&self.info(name).dtype) {
            let widened = |bytes: &[u8]| {
                let mut wide = [if bytes[bytes.len() - 1] > 127 { 255 } else { 0 }; 8];
                wide[..bytes.len()].copy_from_slice(bytes);
                wide
            };
            bytes = bytes.chunks(self.info(name).dtype.bitsize() / 8).flat_map(widened).collect();
        }
        Ok(Tensor::from_bytes("load", bytes, shape, dtype))
    }
}

struct Entry<'a>(&'a Tensor);

impl View for Entry<'_> {
    fn dtype(&self) -> Dtype {
        DTYPES.iter().find(|known| known.1 == self.0.dtype()).expect("the format has every type").0
    }

    fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    fn data(&self) -> Cow<'_, [u8]> {
        self.0.device().unwrap("save", self.0.elements().read()).into()
    }

    fn data_len(&self) -> usize {
        self.0.nbytes()
    }
}

/// Replaces the file in one step.
pub(super) fn write(state: &StateDict, path: &Path) -> Result<(), String> {
    let entries = state.iter().map(|(name, tensor)| (name, Entry(tensor)));
    let path = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let permissions =
        path.metadata().map_or(PermissionsExt::from_mode(0o644), |existing| existing.permissions());
    // Hugging Face's loader asks for this mark.
    let mark = Some([("format".into(), "pt".into())].into());
    safetensors::serialize_to_file(entries, mark, path).map_err(|error| error.to_string())?;
    // The library leaves the permissions of a temporary file, which only its owner can read.
    _ = std::fs::set_permissions(path, permissions);
    Ok(())
}
