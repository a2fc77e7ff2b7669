//! Decoding image files. An error here is the end of a sentence about the file.

use std::error::Error;
use std::io::Cursor;
use std::path::Path;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, RgbImage};

/// Above the largest photos of phones, and far below what a damaged header can claim.
pub(super) const MAX_PIXELS: u64 = 250_000_000;

// A JPEG marker is this byte and then one for its kind.
const MARKER: u8 = 0xff;
const START_OF_IMAGE: u8 = 0xd8;
const END_OF_IMAGE: u8 = 0xd9;
const START_OF_SCAN: u8 = 0xda;
const MARKER_BYTES: usize = 2;

// Before the scan, any other kind in this range starts a segment, and the segment's length follows.
const FIRST_SEGMENT_KIND: u8 = 0xc0;
const LAST_SEGMENT_KIND: u8 = 0xfe;

/// The upright pixels of a JPEG or PNG file.
pub(super) fn decode(path: &Path) -> Result<RgbImage, Box<dyn Error>> {
    let bytes = std::fs::read(path)?;
    let format = readable_format(&bytes)?;
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder()?;

    let (width, height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) > MAX_PIXELS {
        let problem =
            format!("it claims {height} by {width} pixels, and the limit is {MAX_PIXELS}");
        return Err(problem.into());
    }

    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture.into_rgb8())
}

/// The format that a file's contents have, whatever its name says.
fn readable_format(bytes: &[u8]) -> Result<ImageFormat, String> {
    if bytes.is_empty() {
        return Err("it is empty".into());
    }
    let Ok(format) = image::guess_format(bytes) else {
        return Err("it is not a JPEG or PNG file".into());
    };
    match format {
        ImageFormat::Jpeg if !jpeg_is_whole(bytes) => {
            Err("it is a JPEG file that is cut short".into())
        }
        ImageFormat::Jpeg | ImageFormat::Png => Ok(format),
        other => {
            let name = format!("{other:?}").to_uppercase();
            Err(format!("it is a {name} file, and only JPEG and PNG can be read"))
        }
    }
}

/// Whether a JPEG file has the marker of its end. The decoder does not tell, since it fills in what
/// a cut file lacks.
fn jpeg_is_whole(bytes: &[u8]) -> bool {
    // The segments before the scan are skipped, because a thumbnail in one has an end of its own.
    let mut rest = bytes;
    loop {
        let skipped = match *rest {
            [] => return false,
            [MARKER, START_OF_SCAN, ..] => {
                return rest.windows(MARKER_BYTES).any(|pair| pair == [MARKER, END_OF_IMAGE]);
            }
            [MARKER, START_OF_IMAGE, ..] => MARKER_BYTES,
            [MARKER, FIRST_SEGMENT_KIND..=LAST_SEGMENT_KIND, high, low, ..] => {
                MARKER_BYTES + usize::from(u16::from_be_bytes([high, low]))
            }
            // A byte of padding.
            _ => 1,
        };
        rest = rest.get(skipped..).unwrap_or_default();
    }
}
