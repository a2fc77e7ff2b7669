//! Loaders, and images as people really save them.

use std::fs;

use oomph::data::{DataLoader, Image, ImageFolder};
use oomph::prelude::*;

use crate::{failure, with_values};

#[test]
fn each_epoch_has_every_sample_once_in_an_order_that_a_seed_repeats() {
    with_values(|| {
        let loader = DataLoader::new(Vec::from_iter(0..23i64), 5).shuffle(true);
        let epoch = || Vec::from_iter(loader.iter().flat_map(|batch| batch.to_vec::<i64>()));
        let (mut first, second) = (epoch(), epoch());
        manual_seed(7);
        assert!(first == epoch() && first != second);
        first.sort();
        assert_eq!(&first, loader.dataset());
        assert_eq!(
            (
                loader.len(),
                loader.iter().len(),
                loader.clone().drop_last(true).samples().flatten().count()
            ),
            (5, 5, 20)
        );
    });
}

#[test]
fn bucketing_cuts_the_padding_and_keeps_rows_with_their_labels() {
    with_values(|| {
        let rows = Vec::from_iter(
            (0..64usize)
                .map(|row| 1 + row * 37 % 64)
                .map(|length| (vec![1i64; length], length as i64)),
        );
        let cells = |loader: DataLoader<_>| {
            let checked = |(ids, lengths): (Tensor, Tensor)| {
                assert_eq!(ids.sum_dim(1, false).to_vec::<i64>(), lengths.to_vec::<i64>());
                ids.numel()
            };
            loader.iter().map(checked).sum::<usize>()
        };
        let loader = DataLoader::new(&rows, 8).shuffle(true);
        assert!(cells(loader.clone()) > 3200);
        assert_eq!(cells(loader.bucket_by(rows.iter().map(|row| row.0.len()))), 8 * 8 * 36);
        assert_eq!(data::pad_sequences(&[&[1u8][..], &[2, 3]], 9).to_vec::<u8>(), [1, 9, 2, 3]);
    });
}

fn gradient() -> Image {
    Image::from_fn([16, 32], |y, x| [y as u8 * 8, x as u8 * 4, 200])
}

#[test]
fn a_folder_is_listed_at_once_and_decoded_when_asked() {
    let root = tempfile::tempdir().unwrap();
    let at = |path: &str| {
        fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
        root.path().join(path)
    };
    with_values(|| {
        assert!(
            failure(ErrorKind::File, || ImageFolder::new(&root))
                .contains("a folder for each class")
        );
        gradient().save(at("dogs/deep/1.png"));
        fs::copy(at("dogs/deep/1.png"), at("dogs/really a png.JPG")).unwrap();
        gradient().resize(8).save(at("chats é/1.jpeg"));
        for litter in [
            "dogs/._1.png",
            "dogs/Thumbs.db",
            ".ipynb_checkpoints/1.png",
            "__MACOSX/dogs/1.png",
            "labels.csv",
        ] {
            fs::write(at(litter), "litter").unwrap();
        }
        let folder = ImageFolder::new(&root);
        assert_eq!(
            (folder.classes(), folder.len()),
            (&["chats é", "dogs"].map(String::from)[..], 3)
        );
        assert_eq!([folder.sample(1), folder.sample(2)], [(gradient(), 1), (gradient(), 1)]);
        assert!(
            failure(ErrorKind::InvalidShape, || DataLoader::new(&folder, 3).iter().next())
                .contains("`resize`")
        );
        let loader = DataLoader::new(folder.resize([2, 4]), 3);
        let (images, labels) = loader.iter().next().unwrap();
        assert_eq!(
            (images.dtype(), images.shape(), labels.to_vec::<i64>()),
            (DType::U8, &[3, 3, 2, 4][..], vec![0, 1, 1])
        );
        assert_eq!(images.select(0, 2).select(0, 2).to_vec::<u8>(), [200; 8]);
        fs::write(at("dogs/deep/1.png"), "<html>").unwrap();
        assert!(
            failure(ErrorKind::File, || loader.iter().next())
                .contains("deep/1.png: it is not a JPEG or PNG file")
        );
    });
}

#[test]
fn a_photo_is_turned_upright_and_a_damaged_one_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let [jpeg, png] = ["a.jpg", "a.png"].map(|name| {
        gradient().save(folder.path().join(name));
        fs::read(folder.path().join(name)).unwrap()
    });
    let path = folder.path().join("photo");
    let open = |bytes: &[u8]| (fs::write(&path, bytes).unwrap(), Image::open(&path)).1;
    // Exif that says "turn right", and that ends like a thumbnail.
    let exif = b"\xff\xe1\0\x24Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0\xff\xd9";
    let from_a_phone = [&jpeg[..2], exif, &jpeg[2..], b"a video follows"].concat();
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
