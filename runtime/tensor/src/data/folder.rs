//! A folder of images with one subfolder for each class.

use std::path::{Path, PathBuf};

use image::ImageFormat;

use super::{Dataset, Image};
use crate::Size2;
use crate::error::fail;

/// Deeper than any data set, and the end of a link that leads to its own folder.
const MAX_DEPTH: usize = 16;

/// The images under `root/class/`, each with the position of its class among the sorted names. It
/// keeps only paths, and decodes a file each time that it is asked for.
#[derive(Debug, Clone, crate::Holds)]
pub struct ImageFolder {
    classes: Vec<String>,
    samples: Vec<(PathBuf, i64)>,
    size: Option<Size2>,
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// A folder's entries in order, without what editors and archivers leave there.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let listed = std::fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = listed.unwrap_or_else(|error| {
        fail!(File, "ImageFolder", "cannot list {}: {error}", folder.display())
    });
    paths.retain(|path| {
        !name_of(path).starts_with('.') && !["__MACOSX", "@eaDir"].contains(&&*name_of(path))
    });
    paths.sort();
    paths
}

fn images_under(folder: &Path, depth: usize) -> Vec<PathBuf> {
    if depth > MAX_DEPTH {
        fail!(
            File,
            "ImageFolder",
            "found folders more than {MAX_DEPTH} deep at {}. Does a link lead back?",
            folder.display()
        );
    }
    let (folders, mut files): (Vec<_>, Vec<_>) =
        entries(folder).into_iter().partition(|path| path.is_dir());
    // An image that cannot be read is an error when it is fetched, not a sample that is silently lost.
    files.retain(|path| ImageFormat::from_path(path).is_ok());
    files.extend(folders.iter().flat_map(|folder| images_under(folder, depth + 1)));
    files
}

impl ImageFolder {
    /// Lists the files, and opens none.
    #[track_caller]
    pub fn new(root: impl AsRef<Path>) -> Self {
        crate::context::note_caller();
        let folders =
            Vec::from_iter(entries(root.as_ref()).into_iter().filter(|path| path.is_dir()));
        let of_class = |(label, folder): (i64, &PathBuf)| {
            images_under(folder, 1).into_iter().map(move |path| (path, label))
        };
        let samples = Vec::from_iter((0..).zip(&folders).flat_map(of_class));
        if samples.is_empty() {
            fail!(
                File,
                "ImageFolder",
                "found no images in {}. It needs a folder for each class, as in `cats/1.jpg`",
                root.as_ref().display()
            );
        }
        Self {
            classes: folders.iter().map(|folder| name_of(folder)).collect(),
            samples,
            size: None,
        }
    }

    /// Gives every image this height and width as it is decoded.
    pub fn resize(self, size: impl Into<Size2>) -> Self {
        Self { size: Some(size.into()), ..self }
    }

    /// The name of each class.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// The path and the label of each image.
    pub fn samples(&self) -> &[(PathBuf, i64)] {
        &self.samples
    }
}

impl Dataset for ImageFolder {
    type Item = (Image, i64);

    fn len(&self) -> usize {
        self.samples.as_slice().len()
    }

    fn sample(&self, index: usize) -> (Image, i64) {
        let (path, label) = &self.samples[index];
        let image = Image::open(path);
        (self.size.map(|size| image.resize(size)).unwrap_or(image), *label)
    }
}
