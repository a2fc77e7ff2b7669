//! The safetensors files of a Hugging Face folder, as one collection of tensors.
//!
//! An error here is the end of a sentence about the folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use serde::Deserialize;

use super::safetensors::Reader;
use crate::tensor::Tensor;

const SINGLE_FILE: &str = "model.safetensors";
const INDEX_FILE: &str = "model.safetensors.index.json";

#[derive(Deserialize)]
struct Index {
    /// The file of each tensor.
    weight_map: BTreeMap<String, String>,
}

/// The open files of one model.
pub(crate) struct Shards {
    readers: Vec<Reader>,
    /// The reader that has each tensor.
    places: BTreeMap<String, usize>,
}

impl Shards {
    pub(crate) fn open(folder: &Path) -> Result<Self, String> {
        let mut shards = Self { readers: Vec::new(), places: BTreeMap::new() };
        for file in file_names(folder)? {
            let reader = Reader::open(&folder.join(&file))
                .map_err(|problem| format!("{file}: {problem}"))?;
            let place = shards.readers.len();
            shards.places.extend(reader.names().into_iter().map(|name| (name, place)));
            shards.readers.push(reader);
        }
        Ok(shards)
    }

    /// The weight of this name on the current device. It has to have this shape.
    pub(crate) fn read(&self, name: &str, shape: &[usize]) -> Result<Tensor, String> {
        let place = self.places.get(name).ok_or_else(|| format!("it lacks `{name}`"))?;
        let reader = &self.readers[*place];
        if !reader.dtype(name)?.is_floating_point() {
            return Err(format!("`{name}` is stored quantised. Load the unquantised model"));
        }
        let stored = reader.shape(name)?;
        if stored != shape {
            return Err(format!("`{name}` is {stored:?} there and {shape:?} in the configuration"));
        }
        reader.read(name)
    }
}

fn file_names(folder: &Path) -> Result<BTreeSet<String>, String> {
    if folder.join(SINGLE_FILE).exists() {
        return Ok(BTreeSet::from([SINGLE_FILE.to_owned()]));
    }
    let Ok(text) = fs::read_to_string(folder.join(INDEX_FILE)) else {
        return Err(format!("it has neither {SINGLE_FILE} nor {INDEX_FILE}"));
    };
    let index: Index = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| format!("{INDEX_FILE} is damaged: {error}"))?;
    Ok(index.weight_map.into_values().collect())
}
