//! Loaders, and images as people really save them.

use std::fs;
use std::path::{Path, PathBuf};

use oomph::data::{DataLoader, Image, ImageFolder};
use oomph::prelude::*;

use crate::{failure, with_values};

#[test]
fn each_epoch_has_every_sample_once_in_an_order_that_a_seed_repeats() {
    with_values(|| {
        let samples: Vec<i64> = (0..23).collect();
        let loader = DataLoader::new(samples, 5).shuffle(true);
        let epoch = || -> Vec<i64> { loader.iter().flat_map(|batch| batch.to_vec()).collect() };

        manual_seed(7);
        let mut first = epoch();
        assert_ne!(epoch(), first);
        manual_seed(7);
        assert_eq!(epoch(), first);

        first.sort();
        assert_eq!(&first, loader.dataset());
        assert_eq!(loader.len(), 5);
        assert_eq!(loader.iter().len(), 5);
        assert_eq!(loader.clone().drop_last(true).samples().flatten().count(), 20);
    });
}

#[test]
fn bucketing_cuts_the_padding_and_keeps_rows_with_their_labels() {
    // Each length from 1 to 64 comes once, in a mixed order. A row is all ones, and its label is
    // its length.
    let lengths: Vec<usize> = (0..64).map(|row| 1 + row * 37 % 64).collect();
    let rows: Vec<_> = lengths.iter().map(|&length| (vec![1i64; length], length as i64)).collect();
    let padded_elements = |loader: DataLoader<&Vec<(Vec<i64>, i64)>>| {
        let mut elements = 0;
        for (ids, labels) in loader.iter() {
            assert_eq!(ids.sum_dim(1, false).to_vec::<i64>(), labels.to_vec::<i64>());
            elements += ids.numel();
        }
        elements
    };

    with_values(|| {
        let loader = DataLoader::new(&rows, 8).shuffle(true);
        assert!(padded_elements(loader.clone()) > 3200);
        // The batches are then 8, 16, … 64 long, which is 36 on average.
        assert_eq!(padded_elements(loader.bucket_by(lengths)), 64 * 36);
        assert_eq!(data::pad_sequences(&[&[1u8][..], &[2, 3]], 9).to_vec::<u8>(), [1, 9, 2, 3]);
    });
}

/// An image whose red grows downwards and whose green grows to the right.
fn ramp() -> Image {
    Image::from_fn([16, 32], |y, x| [y as u8 * 8, x as u8 * 4, 200])
}

/// The path of a new file under `root`, with its folders made.
fn new_file(root: &Path, name: &str) -> PathBuf {
    let path = root.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    path
}

/// A folder of one cat and two dogs, among the files that other programs leave behind.
fn cats_and_dogs() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path();
    ramp().save(new_file(root, "dogs/deep/1.png"));
    fs::copy(root.join("dogs/deep/1.png"), root.join("dogs/really a png.JPG")).unwrap();
    ramp().resize(8).save(new_file(root, "chats é/1.jpeg"));
    for litter in [
        "dogs/._1.png",
        "dogs/Thumbs.db",
        ".ipynb_checkpoints/1.png",
        "__MACOSX/dogs/1.png",
        "labels.csv",
    ] {
        fs::write(new_file(root, litter), "litter").unwrap();
    }
    folder
}

#[test]
fn a_folder_lists_its_images_by_class_and_ignores_litter() {
    with_values(|| {
        let empty = tempfile::tempdir().unwrap();
        let message = failure(ErrorKind::File, || ImageFolder::new(&empty));
        assert!(message.contains("a folder for each class"), "{message}");

        let root = cats_and_dogs();
        let folder = ImageFolder::new(&root);
        assert_eq!(folder.classes(), ["chats é", "dogs"]);
        assert_eq!(folder.len(), 3);
        assert_eq!(folder.sample(1), (ramp(), 1));
        assert_eq!(folder.sample(2), (ramp(), 1));
    });
}

#[test]
fn a_batch_of_images_needs_one_size_and_is_decoded_when_asked() {
    with_values(|| {
        let root = cats_and_dogs();
        let folder = ImageFolder::new(&root);
        let message =
            failure(ErrorKind::InvalidShape, || DataLoader::new(&folder, 3).iter().next());
        assert!(message.contains("`resize`"), "{message}");

        let loader = DataLoader::new(folder.resize([2, 4]), 3);
        let (images, labels) = loader.iter().next().unwrap();
        assert_eq!(images.dtype(), DType::U8);
        assert_eq!(images.shape(), [3, 3, 2, 4]);
        assert_eq!(labels.to_vec::<i64>(), [0, 1, 1]);
        let blue_of_the_last = images.select(0, 2).select(0, 2);
        assert_eq!(blue_of_the_last.to_vec::<u8>(), [200; 8]);

        fs::write(root.path().join("dogs/deep/1.png"), "<html>").unwrap();
        let message = failure(ErrorKind::File, || loader.iter().next());
        assert!(message.contains("deep/1.png: it is not a JPEG or PNG file"), "{message}");
    });
}

/// Exif that says "turn right", and that ends like a thumbnail.
const EXIF: &[u8] = b"\xff\xe1\0\x24Exif\0\0MM\0*\0\0\0\x08\
    \0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0\xff\xd9";

#[test]
fn a_photo_is_turned_upright_and_a_damaged_one_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let encoded_as = |name: &str| {
        ramp().save(folder.path().join(name));
        fs::read(folder.path().join(name)).unwrap()
    };
    let open = |bytes: &[u8]| {
        let path = folder.path().join("photo");
        fs::write(&path, bytes).unwrap();
        Image::open(&path)
    };
    let jpeg = encoded_as("a.jpg");
    let png = encoded_as("a.png");
    let from_a_phone = [&jpeg[..2], EXIF, &jpeg[2..], b"a video follows"].concat();

    with_values(|| {
        let turned = open(&jpeg).to_tensor().transpose(1, 2).flip(2);
        assert_eq!(open(&from_a_phone).to_tensor().to_vec::<u8>(), turned.to_vec::<u8>());

        let cases: [(&[u8], &str); 4] = [
            (b"", "it is empty"),
            (&from_a_phone[..from_a_phone.len() - 30], "cut short"),
            (&png[..png.len() / 2], "end of file"),
            (b"RIFF\0\0\0\0WEBPVP8 ", "it is a WEBP file"),
        ];
        for (bytes, cause) in cases {
            let message = failure(ErrorKind::File, || open(bytes));
            assert!(message.contains(cause) && message.contains("photo"), "{message}");
        }
    });
}
