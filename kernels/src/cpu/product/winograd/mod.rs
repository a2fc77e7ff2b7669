//! Convolutions with 3 × 3 taps in Winograd's form, which has 16 multiplications in place of 36.
//!
//! The output is cut into *squares* of 2 × 2 pixels. The input under a square and each filter are
//! transformed into sixteen frequencies, and each frequency is a plain product over the channels. So
//! the scratch space holds three matrices in sixteen *planes* each: inputs and outputs with a row for
//! each square, and filters with a row for each input channel.
//!
//! Lanes are channels throughout. Pixels and taps are *staged* on their way, a chunk for each.

mod blocks;
mod transforms;

use std::ops::Range;

use super::moves::{self, Part};
use super::plan::Cut;
use super::strip::{Pass, Spacing, multiply_strip};
use crate::buffer::View;
use crate::cpu::elements::Access;
use crate::cpu::scratch::{BLOCK_ROWS, Chunk, SINGLE, SINGLE_CHUNKS};
use crate::cpu::simd::{LANES, Simd, with_best};
use crate::cpu::threads;
use crate::dtype::DType;
use crate::kernel::{Convolution, ConvolutionPass};
use crate::unfold::WriteMode;
use crate::walk::pieces;
use blocks::{BLOCK_SQUARES, Block, Blocks, Group, OUTSIDE, Patch, STAGED};
use transforms::{FREQUENCIES, Filter, Input, OUT_SIDE, Output, ROW_CHUNKS, SIDE, TAPS, Transform};

/// With fewer channels or filters than this, lanes stay empty.
const LEAST_CHANNELS: usize = LANES;
/// With fewer squares than this, transforming the filters costs more than it saves.
const LEAST_SQUARES: usize = 32;

/// The most channels in a row of a plane.
const CHANNELS: usize = ROW_CHUNKS * LANES;
// The chunks from one plane to the next. The odd one keeps planes out of each other's cache sets.
const IMAGE_PITCH: usize = BLOCK_SQUARES * ROW_CHUNKS + 1;
const FILTER_PITCH: usize = CHANNELS.next_multiple_of(BLOCK_ROWS) * ROW_CHUNKS + 1;

/// The chunks of the parts of a [`Space`].
const PARTS: [usize; 4] =
    [STAGED + 1, FREQUENCIES * IMAGE_PITCH, FREQUENCIES * FILTER_PITCH, FREQUENCIES * IMAGE_PITCH];
const _: () = assert!(PARTS[0] + PARTS[1] + PARTS[2] + PARTS[3] <= SINGLE_CHUNKS);
const _: () = assert!(CHANNELS * TAPS * TAPS <= STAGED);

/// `outputs = inputs × filters`.
struct OverChannels;

impl Spacing for OverChannels {
    const STRIP: [usize; 2] = [CHANNELS, 1];
    const PANELS: [usize; 2] = [ROW_CHUNKS, 1];
    const DEPTH: usize = CHANNELS;
}

/// `filters = inputsᵀ × outputs`.
struct OverSquares;

impl Spacing for OverSquares {
    const STRIP: [usize; 2] = [1, CHANNELS];
    const PANELS: [usize; 2] = [ROW_CHUNKS, 1];
    const DEPTH: usize = BLOCK_SQUARES;
}

/// A pass that suits the form. The input's gradient is itself a convolution, of the output's.
pub(super) struct Winograd<'a> {
    access: &'a Access<'a>,
    convolution: &'a Convolution<'a>,
    /// The images that the filters slide over.
    input: &'a View<'a>,
    output: &'a View<'a>,
    padding: [usize; 2],
    /// Of `input`, in one group.
    channels: usize,
    /// The channels of `output` in one group.
    filters: usize,
    /// The cost of all tasks together.
    work: usize,
}

impl<'a> Winograd<'a> {
    pub(super) fn of(access: &'a Access<'a>, convolution: &'a Convolution<'a>) -> Option<Self> {
        let Convolution { window, groups, input, output, .. } = convolution;
        let has_form = window.size == [TAPS; 2]
            && window.stride == [1; 2]
            && window.dilation == [1; 2]
            && window.padding.iter().all(|&padding| padding < TAPS);
        if !has_form || output.dtype == DType::F64 || input.layout.numel() == 0 {
            return None;
        }
        let (input, output, padding) = match convolution.pass {
            ConvolutionPass::InputGrad => (output, input, window.padding.map(|own| TAPS - 1 - own)),
            _ => (input, output, window.padding),
        };

        let shape = &output.layout.shape;
        let channels = input.layout.shape[1] / groups;
        let filters = shape[1] / groups;
        let squares = shape[0] * shape[2].div_ceil(OUT_SIDE) * shape[3].div_ceil(OUT_SIDE);
        let work = squares.saturating_mul(groups * channels * filters);
        let pays = channels.min(filters) >= LEAST_CHANNELS
            && squares >= LEAST_SQUARES
            && shape[2].min(shape[3]) >= OUT_SIDE;
        pays.then_some(Self {
            access,
            convolution,
            input,
            output,
            padding,
            channels,
            filters,
            work,
        })
    }

    pub(super) fn run(&self) {
        let blocks = Blocks::of(self.output);
        let groups = self.convolution.groups;
        let is_for_weights = self.convolution.pass == ConvolutionPass::WeightGrad;

        // A sum runs in the same order however the channels and the filters are cut.
        let cuts =
            |most| [self.channels, self.filters].map(|count| Cut::new(0..count, most, LANES));
        let others =
            |channels: &Cut| if is_for_weights { channels.count() } else { blocks.count() };
        let [mut channels, mut filters] = cuts(CHANNELS);
        for most in [CHANNELS / 2, CHANNELS / 4] {
            let threads = threads::count(self.work);
            if groups * others(&channels) * filters.count() < threads {
                [_, filters] = cuts(most);
            }
            if is_for_weights && groups * channels.count() * filters.count() < threads {
                [channels, _] = cuts(most);
            }
        }

        let in_group = others(&channels) * filters.count();
        threads::share(groups * in_group, self.work, &|task| {
            let group = Group { access: self.access, number: task / in_group, count: groups };
            let other = task % in_group / filters.count();
            let filters = filters.part(task % filters.count());
            SINGLE.with_borrow_mut(|scratch| {
                let [staged, inputs, weights, outputs] = scratch.parts(PARTS);
                let space = Space { staged, inputs, weights, outputs };
                with_best!(f32, |simd| match is_for_weights {
                    true =>
                        self.write_taps(simd, space, group, &blocks, channels.part(other), filters),
                    false => self.write_pixels(simd, space, group, &blocks.block(other), filters),
                });
            });
        });
    }

    /// Computes one block of the output for some filters.
    fn write_pixels<S: Simd<Real = f32>>(
        &self,
        simd: S,
        Space { staged, inputs, weights, outputs }: Space<'_>,
        group: Group<'a>,
        block: &Block,
        filters: Range<usize>,
    ) {
        let backwards = self.convolution.pass == ConvolutionPass::InputGrad;
        let pixels = group.pixels(self.input, block, self.padding);
        for channels in pieces(self.channels, CHANNELS) {
            if !self.access.goes_on() {
                return;
            }
            let taps = group.taps(&self.convolution.weight, &channels, backwards);
            load::<S, Filter, TAPS, FILTER_PITCH>(simd, &taps, &filters, staged, weights);
            load::<S, Input, SIDE, IMAGE_PITCH>(simd, &pixels, &channels, staged, inputs);
            let pass = pass(pixels.squares.len(), channels.len(), &filters, channels.start == 0);
            for plane in 0..FREQUENCIES {
                let sums = &mut outputs[plane * IMAGE_PITCH..];
                let panels = &weights[plane * FILTER_PITCH..];
                multiply_strip::<S, OverChannels>(
                    simd,
                    &inputs[plane * IMAGE_PITCH..],
                    panels,
                    sums,
                    pass,
                );
            }
        }
        let out = group.pixels(self.output, block, [0; 2]);
        let mode = self.convolution.write_mode();
        store::<S, Output, OUT_SIDE, IMAGE_PITCH>(simd, &out, &filters, staged, outputs, mode);
    }

    /// Computes the gradient of the taps that join some channels and some filters.
    fn write_taps<S: Simd<Real = f32>>(
        &self,
        simd: S,
        Space { staged, inputs, weights, outputs }: Space<'_>,
        group: Group<'a>,
        blocks: &Blocks,
        channels: Range<usize>,
        filters: Range<usize>,
    ) {
        for number in 0..blocks.count() {
            if !self.access.goes_on() {
                return;
            }
            let block = blocks.block(number);
            let pixels = group.pixels(self.input, &block, self.padding);
            let grads = group.pixels(self.output, &block, [0; 2]);
            load::<S, Input, SIDE, IMAGE_PITCH>(simd, &pixels, &channels, staged, inputs);
            load::<S, Output, OUT_SIDE, IMAGE_PITCH>(simd, &grads, &filters, staged, outputs);
            let pass = pass(channels.len(), pixels.squares.len(), &filters, number == 0);
            for plane in 0..FREQUENCIES {
                let sums = &mut weights[plane * FILTER_PITCH..];
                let panels = &outputs[plane * IMAGE_PITCH..];
                multiply_strip::<S, OverSquares>(
                    simd,
                    &inputs[plane * IMAGE_PITCH..],
                    panels,
                    sums,
                    pass,
                );
            }
        }
        let taps = group.taps(&self.convolution.weight, &channels, false);
        let mode = self.convolution.write_mode();
        store::<S, Filter, TAPS, FILTER_PITCH>(simd, &taps, &filters, staged, weights, mode);
    }
}

/// A thread's scratch space.
struct Space<'a> {
    staged: &'a mut [Chunk<f32>],
    inputs: &'a mut [Chunk<f32>],
    weights: &'a mut [Chunk<f32>],
    outputs: &'a mut [Chunk<f32>],
}

fn pass(rows: usize, depth: usize, filters: &Range<usize>, is_first: bool) -> Pass {
    Pass { rows, depth, panels: filters.len().div_ceil(LANES), pitch: ROW_CHUNKS, is_first }
}

/// Transforms some channels of a patch into planes.
fn load<S: Simd<Real = f32>, T: Transform<N, SIDE>, const N: usize, const PITCH: usize>(
    simd: S,
    patch: &Patch<'_, N>,
    channels: &Range<usize>,
    staged: &mut [Chunk<f32>],
    planes: &mut [Chunk<f32>],
) {
    staged[OUTSIDE].0 = [0.0; LANES];
    for (chunk, lines) in patch.grid.lines(channels.clone()).chunks(LANES).enumerate() {
        let part = Part { grid: &patch.grid, lines, lanes: &patch.lanes };
        moves::transpose_rows(simd, part, staged, STAGED);
        transforms::to_planes::<S, T, N, PITCH>(simd, staged, &patch.squares, &mut planes[chunk..]);
    }
}

/// Transforms planes into some channels of a patch.
fn store<S: Simd<Real = f32>, T: Transform<SIDE, N>, const N: usize, const PITCH: usize>(
    simd: S,
    patch: &Patch<'_, N>,
    channels: &Range<usize>,
    staged: &mut [Chunk<f32>],
    planes: &[Chunk<f32>],
    mode: WriteMode,
) {
    for (chunk, lines) in patch.grid.lines(channels.clone()).chunks(LANES).enumerate() {
        transforms::from_planes::<S, T, N, PITCH>(simd, &planes[chunk..], &patch.squares, staged);
        moves::store_columns(
            simd,
            staged,
            Part { grid: &patch.grid, lines, lanes: &patch.lanes },
            mode,
        );
    }
}
