//! A trial of the tiles against the plain kernels, before they first serve a program.
//!
//! The tiles rest on instructions that only a real card runs, so no test without one has seen them
//! work. The trial takes place in the scratch space, and waits for the card.

use std::io::Write;
use std::sync::{Mutex, PoisonError};

use half::{bf16, f16};

use super::plain;
use super::problem::{COLUMNS, Problem, ROWS};
use super::tiles::Tiles;
use crate::cuda::arguments::{Address, CHUNK_BYTES, Elements, Images};
use crate::cuda::queue::{Queue, Queued};
use crate::dtype::DType;
use crate::error::BackendError;
use crate::kernel::AttentionPass;

/// Each is more than one tile of any kernel, and ends inside one.
const QUERIES: u64 = 67;
const KEYS: u64 = 75;
/// The tiles round each weight to the tensors' type, so results may differ by a few last digits.
const DIGITS_THAT_MAY_DIFFER: u32 = 3;
/// Sums in `f32` that are taken in another order agree in this many digits, and TF32 has fewer.
const DIGITS_OF_SUMS: u32 = 14;

#[derive(PartialEq)]
struct Candidate {
    card: usize,
    dtype: DType,
    width: u64,
}

static VERDICTS: Mutex<Vec<(Candidate, bool)>> = Mutex::new(Vec::new());

/// Whether these tiles compute on this card what the plain kernels do. Only the first call tries.
pub(super) fn passes(queue: &Queue<'_>, tiles: Tiles) -> Result<bool, BackendError> {
    let Tiles { dtype, width, .. } = tiles;
    let candidate = Candidate { card: queue.gpu.info.index, dtype, width };
    let mut verdicts = VERDICTS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, has_passed)) = verdicts.iter().find(|(tried, _)| *tried == candidate) {
        return Ok(*has_passed);
    }

    let expected = outcomes(queue, tiles, |pass, problem, summed| {
        plain::launch(queue, pass, problem, summed)
    })?;
    let found = outcomes(queue, tiles, |pass, problem, _| tiles.launch(queue, pass, problem))?;
    let has_passed = found.iter().zip(&expected).all(|(found, wanted)| agree(found, wanted, dtype));
    if !has_passed {
        let note = format!(
            "Note: attention in {dtype} with heads up to {width} wide uses slower kernels on the {}. Those for its tensor cores gave wrong results in a trial, which is a fault of oomph's.\n",
            queue.gpu.info.name
        );
        // Unlike `eprintln!`, this gets past a test harness into the GPU check's report.
        std::io::stderr().write_all(note.as_bytes()).ok();
    }
    verdicts.push((candidate, has_passed));
    Ok(has_passed)
}

fn agree(found: &[f32], expected: &[f32], dtype: DType) -> bool {
    let digits = (dtype.digits() - DIGITS_THAT_MAY_DIFFER).min(DIGITS_OF_SUMS);
    let largest = expected.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
    let tolerance = largest / (1 << digits) as f32;
    found.iter().zip(expected).all(|(found, wanted)| (found - wanted).abs() <= tolerance)
}

/// The result and the three gradients of one fixed problem. `launch` also gets the summed tensor.
fn outcomes(
    queue: &Queue<'_>,
    tiles: Tiles,
    launch: impl Fn(AttentionPass, &Problem, Images) -> Queued,
) -> Result<Vec<Vec<f32>>, BackendError> {
    let Tiles { dtype, width, .. } = tiles;
    // The first part is for the tiles' summaries.
    let [_, next, _] = queue.gpu.scratch.parts();
    let mut space = Space { queue, next };
    let mut angle = 0.0f64;
    let mut input = |rows| {
        space.matrix(dtype, rows, width, || {
            angle += 1.0;
            (angle * angle).sin() as f32
        })
    };
    let [query, key, value, grad] = [input(QUERIES)?, input(KEYS)?, input(KEYS)?, input(QUERIES)?];
    let log_sums = space.matrix(DType::F32, QUERIES, 1, || f32::NAN)?;
    let result = space.matrix(dtype, QUERIES, width, || f32::NAN)?;
    let problem = Problem {
        dtype,
        causal: false,
        scale: (width as f64).sqrt().recip(),
        kept_share: 1.0,
        state: 0,
        query,
        key,
        value,
        bias: Images::default(),
        log_sums,
        result,
        grad,
        out: result,
    };

    launch(AttentionPass::LogSums, &Problem { out: log_sums, ..problem }, key)?;
    launch(AttentionPass::Result, &problem, value)?;
    let mut outcomes = vec![space.read(dtype, &result)?];
    for (pass, rows, summed) in [
        (AttentionPass::QueryGrad, QUERIES, key),
        (AttentionPass::KeyGrad, KEYS, query),
        (AttentionPass::ValueGrad, KEYS, grad),
    ] {
        let out = space.matrix(dtype, rows, width, || f32::NAN)?;
        launch(pass, &Problem { out, ..problem }, summed)?;
        outcomes.push(space.read(dtype, &out)?);
    }
    Ok(outcomes)
}

/// What is left of the scratch space. The trial takes 285 KiB at most, and a part has 320 or more.
struct Space<'a> {
    queue: &'a Queue<'a>,
    next: Address,
}

impl Space<'_> {
    /// One head of one sample.
    fn matrix(
        &mut self,
        dtype: DType,
        rows: u64,
        columns: u64,
        mut element: impl FnMut() -> f32,
    ) -> Result<Images, BackendError> {
        let mut bytes = Vec::new();
        for _ in 0..rows * columns {
            match dtype {
                DType::F16 => bytes.extend(f16::from_f32(element()).to_le_bytes()),
                DType::BF16 => bytes.extend(bf16::from_f32(element()).to_le_bytes()),
                _ => bytes.extend(element().to_le_bytes()),
            }
        }
        let elements = Elements::new(self.next, dtype);
        self.queue.gpu.context.write(self.next, &bytes)?;
        self.next += (bytes.len() as u64).next_multiple_of(CHUNK_BYTES);
        Ok(Images { elements, sizes: [1, 1, rows, columns], strides: [0, 0, columns, 1] })
    }

    fn read(&self, dtype: DType, matrix: &Images) -> Result<Vec<f32>, BackendError> {
        let count = matrix.sizes[ROWS] * matrix.sizes[COLUMNS];
        let mut bytes = vec![0; count as usize * dtype.size()];
        self.queue.gpu.context.read(matrix.elements.data, &mut bytes)?;
        let halves = bytes.as_chunks().0.iter().copied();
        Ok(match dtype {
            DType::F16 => halves.map(|half| f16::from_le_bytes(half).to_f32()).collect(),
            DType::BF16 => halves.map(|half| bf16::from_le_bytes(half).to_f32()).collect(),
            _ => bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect(),
        })
    }
}
