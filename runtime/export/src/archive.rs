//! The zip file that `torch.export.save` writes. Only its JSON is read: no weight and no pickle.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use oomph::units::{MIB, format_size};
use serde::de::DeserializeOwned;
use zip::ZipArchive;
use zip::read::{ArchiveOffset, Config};

use super::schema::{ExportedProgram, Payloads};

/// The most that a JSON entry may unpack to. A graph takes about 2 KiB for each operation.
const LARGEST_ENTRY: u64 = 256 * MIB;

/// How to make the file.
pub const RECIPE: &str = r#"    with torch.device("meta"):  # no weights, so it needs no memory
        model, x = MyModel(), torch.zeros(8, 3, 224, 224)
    program = torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    torch.export.save(program, "model.pt2")"#;

pub struct Archive {
    pub program: ExportedProgram,
    /// For each weight whose values are in the archive, the entry that has them.
    pub storages: HashMap<String, String>,
    /// Whether it is from before PyTorch 2.9, and so may not say which parameters are frozen.
    pub is_old: bool,
}

pub fn read(path: &Path) -> Result<Archive> {
    let kind = path.metadata()?.file_type();
    ensure!(!kind.is_dir(), "it is a folder");
    ensure!(kind.is_file(), "it is no regular file");
    parse(BufReader::new(File::open(path)?))
}

pub fn parse(mut file: impl Read + Seek) -> Result<Archive> {
    let mut start = Vec::new();
    file.by_ref().take(16).read_to_end(&mut start)?;
    match start[..] {
        [] => bail!("the file is empty"),
        [b'P', b'K', ..] | [b'P'] => {}
        [0x80, ..] => return not_an_export("a pickle, such as a checkpoint or a memory snapshot"),
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => {
            return not_an_export("a safetensors file of weights");
        }
        _ => return not_an_export("no zip file"),
    }
    // Left to search for the start, the reader is misled by the zip64 records that PyTorch writes.
    let config = Config { archive_offset: ArchiveOffset::Known(0) };
    let mut zip =
        ZipArchive::with_config(config, file).context("the zip file is truncated or damaged")?;
    let names = Vec::from_iter(
        (0..zip.len()).filter_map(|at| Some((zip.name_for_index(at)?.ok()?.into_owned(), at))),
    );
    let ending = |end: &str| names.iter().find(|(name, _)| name.ends_with(end));
    let in_models = |name: &str| name.rsplit('/').nth(1) == Some("models");
    let graph = ending("models/model.json")
        .or_else(|| ending("serialized_exported_program.json"))
        .or_else(|| names.iter().find(|(name, _)| in_models(name) && name.ends_with(".json")));
    let Some((_, graph)) = graph else {
        return not_an_export(match () {
            _ if names.iter().any(|(name, _)| name.contains("aotinductor/")) => {
                "a package that AOTInductor compiled"
            }
            _ if ending("/constants.pkl").is_some() => "a TorchScript file",
            _ if ending("/data.pkl").is_some() => "a checkpoint from `torch.save`",
            _ => "a zip file with no exported graph",
        });
    };
    let program = json(&mut zip, *graph).context("its graph cannot be read")?;
    let mut storages = HashMap::new();
    let list = ending("_weights_config.json");
    if let Some((name, at)) = list {
        let payloads: Payloads =
            json(&mut zip, *at).context("its list of weights cannot be read")?;
        let folder = name.rsplit_once('/').map_or("", |parts| parts.0);
        for (weight, payload) in payloads.config {
            let entry = zip.index_for_name(&format!("{folder}/{}", payload.path_name));
            let size = entry.and_then(|at| Some(zip.by_index_raw(at).ok()?.size()));
            if !payload.use_pickle && size.is_some_and(|size| size > 0) {
                storages.insert(weight, payload.path_name);
            }
        }
    }
    Ok(Archive { program, storages, is_old: list.is_none() })
}

fn not_an_export<T>(what: &str) -> Result<T> {
    bail!("it is {what}. `fit` needs an archive from `torch.export.save`:\n\n{RECIPE}")
}

fn json<T: DeserializeOwned>(zip: &mut ZipArchive<impl Read + Seek>, at: usize) -> Result<T> {
    let entry = zip.by_index(at)?;
    let size = entry.size();
    ensure!(
        size <= LARGEST_ENTRY,
        "it unpacks to {}, and the limit is {}",
        format_size(size),
        format_size(LARGEST_ENTRY)
    );
    let mut text = String::new();
    // One byte more reaches the checksum, and shows an entry that understates its size.
    entry.take(size + 1).read_to_string(&mut text).context("the entry is damaged")?;
    ensure!(text.len() as u64 == size, "the entry is not of the size that it states");
    // Older versions write these bare, which is not JSON.
    for word in ["Infinity", "-Infinity", "NaN"] {
        let bare = format!(r#""as_float": {word}"#);
        if text.contains(&bare) {
            text = text.replace(&bare, &format!(r#""as_float": "{word}""#));
        }
    }
    Ok(serde_json::from_str(&text)?)
}
