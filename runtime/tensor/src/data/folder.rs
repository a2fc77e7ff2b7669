//! A folder of images with one subfolder for each class.

use std::io;
use std::path::{Path, PathBuf};

use image::ImageFormat;
use oomph_macros::Holds;

use super::image::Image;
use super::loader::Dataset;
use crate::context;
use crate::error::fail;
use crate::ops::Size2;

/// No data set nests its folders this deep, but a link that leads back to its own folder does.
const MAX_DEPTH: usize = 16;

/// The folders in which the archiver of macOS and Synology's servers keep their own data.
const CLUTTER: [&str; 2] = ["__MACOSX", "@eaDir"];

/// The images under `root/class/`, each with the position of its class among the sorted names. It
/// keeps only paths, and decodes a file each time that it is asked for.
#[derive(Debug, Clone, Holds)]
pub struct ImageFolder {
    classes: Vec<String>,
    samples: Vec<(PathBuf, i64)>,
    size: Option<Size2>,
}

impl ImageFolder {
    /// Lists the files, and opens none.
    #[track_caller]
    pub fn new(root: impl AsRef<Path>) -> Self {
        context::note_caller();
        let root = root.as_ref();
        let mut classes = Vec::new();
        let mut samples = Vec::new();
        for folder in visible_entries(root).iter().filter(|path| path.is_dir()) {
            let label = classes.len() as i64;
            classes.push(file_name(folder));
            let depth = 1;
            for path in images_under(folder, depth) {
                samples.push((path, label));
            }
        }

        if samples.is_empty() {
            fail!(
                File,
                "ImageFolder",
                "found no images in {}. It needs a folder for each class, as in `cats/1.jpg`",
                root.display()
            );
        }
        Self { classes, samples, size: None }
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
        self.samples().len()
    }

    fn sample(&self, index: usize) -> (Image, i64) {
        let (path, label) = &self.samples[index];
        let mut image = Image::open(path);
        if let Some(size) = self.size {
            image = image.resize(size);
        }
        (image, *label)
    }
}

/// The images in a folder that lies `depth` below the root, and then those in its subfolders.
fn images_under(folder: &Path, depth: usize) -> Vec<PathBuf> {
    if depth > MAX_DEPTH {
        fail!(
            File,
            "ImageFolder",
            "found folders more than {MAX_DEPTH} deep at {}. Does a link lead back?",
            folder.display()
        );
    }
    let (subfolders, mut images): (Vec<_>, Vec<_>) =
        visible_entries(folder).into_iter().partition(|path| path.is_dir());

    // Formats that cannot be decoded count too. Such a file is then an error when it is fetched,
    // and not a sample that is silently lost.
    images.retain(|path| ImageFormat::from_path(path).is_ok());
    for subfolder in &subfolders {
        images.extend(images_under(subfolder, depth + 1));
    }
    images
}

/// A folder's entries in order, without what editors and archivers leave there.
fn visible_entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths = match entries(folder) {
        Ok(paths) => paths,
        Err(error) => fail!(File, "ImageFolder", "cannot list {}: {error}", folder.display()),
    };
    paths.retain(|path| {
        let name = file_name(path);
        !name.starts_with('.') && !CLUTTER.contains(&name.as_str())
    });
    paths.sort();
    paths
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
