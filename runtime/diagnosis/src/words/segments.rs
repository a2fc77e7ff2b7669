//! The layout of blocks in segments, and what pins the cached ones.

use std::cmp::Reverse;

use oomph_memory::units::{counted, format_size};
use oomph_memory::{BEFORE_THE_RECORDING, Block, BlockState, DeviceState, Role, Segment, Site};

use crate::analysis::pinned::{PinnedSegment, cached, free_blocks, most_pinned, pinned_bytes};
use crate::render::document::{Document, Table};
use crate::render::svg::{INK, Svg};
use crate::render::text::shortened;
use crate::words::lines::place;
use crate::words::report::Report;
use crate::words::roles::{colour_of, letter_of};

const DRAWN_ROWS: usize = 14;
/// The left and the width of the widest bar.
const BARS: [f64; 2] = [86.0, 660.0];
const ROW_HEIGHT: f64 = 18.0;
/// Blocks are drawn together until they are this wide.
const LEAST_WIDTH: f64 = 3.0;
const TEXT_COLUMNS: u64 = 64;

pub(crate) fn table(pinned: &[PinnedSegment]) -> Table {
    let mut table = Table::new(&[">segment", ">cached", ">largest gap", "pinned by", "made at"]);
    for segment in pinned {
        let sizes = [segment.bytes, segment.cached_bytes, segment.largest_free_block];
        let Some(first) = segment.pinned_by.first() else { continue };
        let others = segment.pinned_by.iter().map(|line| line.blocks).sum::<u64>() - 1;
        let others = if others > 0 { format!(" and {others} more") } else { String::new() };
        let tensor = match first.operation {
            "" | BEFORE_THE_RECORDING => first.largest.clone(),
            operation => format!("{} from {operation}", first.largest),
        };
        let pins = tensor + &others;
        table.row([&sizes.map(format_size)[..], &[pins, place(first.site.as_ref())]].concat());
    }
    table
}

/// The answer of `:segments`.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Segments {
    /// The device's name.
    pub device: String,
    /// How many segments there are.
    pub segments: u64,
    /// Their bytes.
    pub reserved_bytes: u64,
    /// How much of that is free.
    pub cached_bytes: u64,
    /// How much of that shares a segment with a live block.
    pub pinned_bytes: u64,
    /// The largest request that the cache could serve.
    pub largest_free_block: u64,
    /// The segments with the most pinned bytes.
    pub pinned_segments: Vec<PinnedSegment>,
    /// Those that are drawn.
    #[serde(skip)]
    drawn: Vec<Segment>,
}

/// Neighbouring blocks that are drawn as one.
struct Piece<'a> {
    offset: u64,
    blocks: &'a [Block],
}

impl Piece<'_> {
    fn size(&self) -> u64 {
        self.blocks.iter().map(|block| block.size).sum()
    }

    fn largest_live(&self) -> Option<&Block> {
        let live = self.blocks.iter().filter(|block| block.state != BlockState::Free);
        live.max_by_key(|block| block.size)
    }

    fn tooltip(&self) -> String {
        let size = format_size(self.size());
        let Some(block) = self.largest_live() else { return format!("{size} cached") };
        let origin = &block.origin;
        let among = match self.blocks.len() {
            1 => String::new(),
            count => format!(" in {count} blocks, such as"),
        };
        let mut lines = vec![
            format!("{size}{among}: {}, {}", block.tensor(), origin.role),
            format!("{} at {}", origin.operation, place(origin.site.as_ref())),
        ];
        lines.extend(origin.site.as_ref().and_then(Site::code).map(|code| shortened(code, 60)));
        lines.join("\n")
    }
}

/// Cuts a segment so that no two neighbouring pieces are both below `least` bytes.
fn pieces(segment: &Segment, least: u64) -> Vec<Piece<'_>> {
    let (mut pieces, mut rest, mut offset) = (Vec::new(), &segment.blocks[..], 0);
    while !rest.is_empty() {
        let mut size = 0;
        let joins = |block: &&Block| {
            let joins = size == 0 || size < least && block.size < least;
            size += block.size;
            joins
        };
        let (blocks, after) = rest.split_at(rest.iter().take_while(joins).count());
        pieces.push(Piece { offset, blocks });
        (rest, offset) = (after, offset + blocks.iter().map(|block| block.size).sum::<u64>());
    }
    pieces
}

impl Segments {
    /// Describes a device's layout.
    pub fn new(state: &DeviceState) -> Self {
        Self::of(&state.device, &state.segments)
    }

    pub(crate) fn of(device: &str, all: &[Segment]) -> Self {
        let mut drawn = Vec::from_iter(all);
        // Half of the rows go to what is pinned, and the rest to the largest.
        drawn.sort_by_cached_key(|segment| Reverse(pinned_bytes(segment)));
        drawn[all.len().min(DRAWN_ROWS / 2)..].sort_by_key(|segment| Reverse(segment.size));
        drawn.truncate(DRAWN_ROWS);
        drawn.sort_by_key(|segment| Reverse(segment.size));
        Self {
            device: device.into(),
            segments: all.len() as u64,
            reserved_bytes: all.iter().map(|segment| segment.size).sum(),
            cached_bytes: all.iter().map(cached).sum(),
            pinned_bytes: all.iter().map(pinned_bytes).sum(),
            largest_free_block: all.iter().flat_map(free_blocks).max().unwrap_or(0),
            pinned_segments: most_pinned(all),
            drawn: drawn.into_iter().cloned().collect(),
        }
    }

    fn roles(&self) -> Vec<Role> {
        let blocks = || self.drawn.iter().flat_map(Segment::occupied);
        Role::ALL
            .iter()
            .copied()
            .filter(|&role| blocks().any(|block| block.origin.role == role))
            .collect()
    }

    fn to_svg(&self) -> Svg {
        let ([left, width], bottom) = (BARS, ROW_HEIGHT * self.drawn.len() as f64);
        let mut svg = Svg::new(bottom + 28.0);
        for (row, segment) in self.drawn.iter().enumerate() {
            // A small segment beside a large one would have no room for its blocks.
            let length = (width * segment.size as f64 / self.drawn[0].size as f64).max(40.0);
            let (top, scale) = (ROW_HEIGHT * row as f64 + 2.0, length / segment.size as f64);
            svg.text(left - 6.0, top + 11.0, "end", &format_size(segment.size));
            svg.rectangle(INK, 0.15, [left, top, length, ROW_HEIGHT - 4.0]);
            let mut pieces = pieces(segment, (LEAST_WIDTH / scale) as u64);
            // The narrowest come last, so that nothing covers them.
            pieces.sort_by_cached_key(|piece| Reverse(piece.size()));
            for piece in pieces {
                let wide = (piece.size() as f64 * scale - 0.7).max(LEAST_WIDTH - 1.0);
                let place = [left + piece.offset as f64 * scale, top, wide, ROW_HEIGHT - 4.0];
                if let Some(block) = piece.largest_live() {
                    svg.rectangle(colour_of(block.origin.role), 1.0, place);
                }
                svg.tooltip(place, &piece.tooltip());
            }
        }
        let keys = self.roles().into_iter().map(|role| (role.to_string(), colour_of(role), 1.0));
        let mut x = left;
        for (name, colour, opacity) in keys.chain([("cached".into(), INK, 0.15)]) {
            svg.rectangle(colour, opacity, [x, bottom + 10.0, 12.0, 12.0]);
            svg.text(x + 16.0, bottom + 20.0, "start", &name);
            x += 28.0 + 6.4 * name.len() as f64;
        }
        svg
    }

    fn to_text(&self) -> String {
        let bar = |segment: &Segment| {
            let columns =
                (TEXT_COLUMNS * (segment.size >> 9) / (self.drawn[0].size >> 9).max(1)).max(4);
            let column =
                |offset: u64| (offset as f64 / segment.size as f64 * columns as f64) as usize;
            let mut cells = vec!['·'; columns as usize];
            for block in segment.occupied() {
                let offset = block.address - segment.address;
                let first = column(offset).min(cells.len() - 1);
                let end = column(offset + block.size).clamp(first + 1, cells.len());
                cells[first..end].fill(letter_of(block.origin.role));
            }
            format!("{:>13}  {}", format_size(segment.size), String::from_iter(cells))
        };
        let keys = self.roles().into_iter().map(|role| format!("{} {role}  ", letter_of(role)));
        let legend = format!("{:15}{}· cached", "", String::from_iter(keys));
        Vec::from_iter(self.drawn.iter().map(bar).chain([legend])).join("\n")
    }
}

impl Segments {
    pub(crate) fn figures(&self) -> String {
        let [reserved, cached, pinned, largest] =
            [self.reserved_bytes, self.cached_bytes, self.pinned_bytes, self.largest_free_block]
                .map(format_size);
        format!(
            "{reserved} is reserved on {} in {}, and {cached} of it is cached. Live tensors pin {pinned} of that, and the largest gap is {largest}.",
            self.device,
            counted(self.segments, "segment")
        )
    }

    pub(crate) fn draw(&self, document: Document) -> Document {
        let document = document.picture(self.to_svg(), self.to_text());
        match self.segments - self.drawn.len() as u64 {
            0 => document,
            hidden => document.paragraph(format!(
                "These are the largest segments and the most pinned. Not drawn: {}.",
                counted(hidden, "segment")
            )),
        }
    }

    fn is_large(&self, bytes: u64) -> bool {
        bytes > self.reserved_bytes / 10 && bytes > 20 << 20
    }

    pub(crate) fn is_fragmented(&self) -> bool {
        self.is_large(self.pinned_bytes)
    }

    pub(crate) fn worst_pins(&self) -> Table {
        table(&self.pinned_segments[..self.pinned_segments.len().min(3)])
    }
}

impl Report for Segments {
    fn document(&self) -> Document {
        if self.segments == 0 {
            return Document::new(format!("The allocator of {} has no segment.", self.device));
        }
        let document = self.draw(Document::new(self.figures()));
        if self.is_fragmented() {
            return document.table(self.worst_pins()).paragraph(
                "`:allocator expandable_segments:True` avoids most of this, if it is set before the tensors are made.",
            );
        }
        document.paragraph(match self.is_large(self.cached_bytes) {
            true => "`:empty_cache` gives the wholly free segments back.",
            false => "The layout wastes little. `:who` shows what holds the rest.",
        })
    }
}
