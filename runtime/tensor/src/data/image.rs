//! Pictures in host memory.

use std::fmt;
use std::io::Cursor;
use std::path::Path;

use image::imageops::{self, FilterType};
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, RgbImage};

use super::Collate;
use crate::error::fail;
use crate::{Size2, Tensor};

/// Above the largest photos of phones, and far below what a damaged header can claim.
const MAX_PIXELS: u64 = 250_000_000;

/// Decoded pixels on the heap: three bytes each, for red, green and blue.
#[derive(Clone, PartialEq, Eq)]
pub struct Image(RgbImage);

impl crate::Holds for Image {
    fn show_holdings(&self, tracer: &mut crate::Tracer) {
        tracer.heap(self.0.as_raw().capacity());
    }
}

#[track_caller]
fn checked_size(operation: &str, size: Size2) -> [u32; 2] {
    let [height, width] = size.0;
    if !(1..=MAX_PIXELS).contains(&(height as u64).saturating_mul(width as u64)) {
        fail!(
            InvalidShape,
            operation,
            "needs from 1 to {MAX_PIXELS} pixels, not {height} by {width}"
        );
    }
    [height as u32, width as u32]
}

/// The decoder fills in what a cut JPEG lacks, so this looks for the marker of its end.
fn jpeg_is_whole(mut rest: &[u8]) -> bool {
    // The segments before the scan are skipped, because a thumbnail in one has an end of its own.
    loop {
        rest = match *rest {
            [0xff, 0xda, ..] => return rest.windows(2).any(|pair| pair == [0xff, 0xd9]),
            [0xff, 0xd8, ..] => &rest[2..],
            [0xff, 0xc0..=0xfe, high, low, ..] => {
                rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default()
            }
            [_, ..] => &rest[1..],
            [] => return false,
        };
    }
}

fn decode(path: &Path) -> Result<RgbImage, Box<dyn std::error::Error>> {
    let bytes = std::fs::read(path)?;
    let format = match image::guess_format(&bytes) {
        _ if bytes.is_empty() => Err("it is empty")?,
        Ok(ImageFormat::Jpeg) if !jpeg_is_whole(&bytes) => {
            Err("it is a JPEG file that is cut short")?
        }
        Ok(format @ (ImageFormat::Jpeg | ImageFormat::Png)) => format,
        Ok(other) => Err(format!(
            "it is a {} file, and only JPEG and PNG can be read",
            format!("{other:?}").to_uppercase()
        ))?,
        Err(_) => Err("it is not a JPEG or PNG file")?,
    };
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder()?;
    let (width, height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) > MAX_PIXELS {
        Err(format!("it claims {height} by {width} pixels, and the limit is {MAX_PIXELS}"))?;
    }
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture.into_rgb8())
}

impl Image {
    /// Decodes a JPEG or PNG file, whatever its name, and turns it upright as a viewer would. Grey,
    /// indexed and 16-bit pixels become RGB, and transparency is dropped.
    #[track_caller]
    pub fn open(path: impl AsRef<Path>) -> Self {
        match decode(path.as_ref()) {
            Ok(pixels) => Self(pixels),
            Err(problem) => {
                let problem = problem.to_string();
                fail!(
                    File,
                    "Image::open",
                    "cannot read {}: {}",
                    path.as_ref().display(),
                    problem.trim_end().trim_end_matches('.')
                )
            }
        }
    }

    /// An image of `[height, width]`, with the colour that `pixel` gives for each row and column.
    #[track_caller]
    pub fn from_fn(size: impl Into<Size2>, mut pixel: impl FnMut(usize, usize) -> [u8; 3]) -> Self {
        let [height, width] = checked_size("Image::from_fn", size.into());
        Self(RgbImage::from_fn(width, height, |x, y| pixel(y as usize, x as usize).into()))
    }

    /// Writes it as JPEG or PNG, as the file's name says.
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>) {
        if let Err(problem) = self.write(path.as_ref()) {
            fail!(File, "Image::save", "cannot write {}: {problem}", path.as_ref().display());
        }
    }

    /// Not generic, so that the encoders are compiled once and not in each cell.
    fn write(&self, path: &Path) -> image::ImageResult<()> {
        let mut bytes = Cursor::new(Vec::new());
        self.0.write_to(&mut bytes, ImageFormat::from_path(path)?)?;
        Ok(std::fs::write(path, bytes.into_inner())?)
    }

    /// Its height and width.
    pub fn size(&self) -> [usize; 2] {
        [self.0.height() as usize, self.0.width() as usize]
    }

    /// Its pixels, row by row.
    pub fn pixels(&self) -> &[u8] {
        self.0.as_raw()
    }

    /// A copy of `[height, width]`, through a bilinear filter that widens when it shrinks.
    #[track_caller]
    pub fn resize(&self, size: impl Into<Size2>) -> Self {
        self.resized(checked_size("resize", size.into()))
    }

    fn resized(&self, [height, width]: [u32; 2]) -> Self {
        Self(imageops::resize(&self.0, width, height, FilterType::Triangle))
    }

    /// Its pixels as `u8` of `[3, height, width]`, on the current device.
    #[track_caller]
    pub fn to_tensor(&self) -> Tensor {
        crate::context::note_caller();
        Self::collate(vec![self.clone()]).squeeze(0)
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image({:?})", self.size())
    }
}
