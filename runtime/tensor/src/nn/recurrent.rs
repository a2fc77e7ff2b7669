//! What recurrent layers share: stacks of cells that read a sequence, in plain operations.

use oomph_kernels::Layout;

use super::layers::default_distribution;
use super::packed::PackedSequence;
use super::plain::Dropout;
use super::{Forward, Visitor};
use crate::error::fail;
use crate::tensor::Tensor;

/// The parts of a cell's state, of which the first is the hidden state.
pub(super) type State = Vec<Tensor>;

/// PyTorch's names of a cell's parameters, in the order of [`Cell::weights`].
const PARAMETER_NAMES: [&str; 4] = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"];

/// One step of a recurrent layer.
pub(super) trait Cell {
    /// The weights for the input and for the hidden state, and then the bias of each.
    fn weights(&self) -> [&Tensor; 4];

    /// The state after one more input.
    fn step(&self, input: &Tensor, state: &[Tensor]) -> State;

    /// Zeros of `[..leading, hidden]`.
    fn zeros(&self, leading: &[usize]) -> Tensor {
        let [_, weight_hh, ..] = self.weights();
        weight_hh.new_zeros_as(Layout::contiguous(&[leading, &[weight_hh.size(1)]].concat()))
    }

    /// Zeros for one part of the state that goes with this input of a step.
    fn zeros_for(&self, input: &Tensor) -> Tensor {
        self.zeros(&input.shape()[..input.dim().saturating_sub(1)])
    }
}

/// Random [`Cell::weights`] with rows for so many gates, booked to `constructor`.
pub(super) fn new_weights(
    constructor: &'static str,
    gates: usize,
    inputs: usize,
    hidden: usize,
) -> [Tensor; 4] {
    let rows = hidden.saturating_mul(gates);
    let distribution = default_distribution(hidden as f64);
    let shapes: [&[usize]; 4] = [&[rows, inputs], &[rows, hidden], &[rows], &[rows]];
    shapes.map(|shape| Tensor::parameter(constructor, shape, distribution))
}

/// The order in which a cell reads a sequence.
#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Forward,
    Reverse,
}

impl Direction {
    /// In the order of a layer's cells.
    const BOTH: [Self; 2] = [Self::Forward, Self::Reverse];

    /// The end of PyTorch's names for this direction's parameters.
    fn suffix(self) -> &'static str {
        match self {
            Self::Forward => "",
            Self::Reverse => "_reverse",
        }
    }
}

/// The rows from `start` up to `end` of each part of a state.
fn rows_of(state: &[Tensor], start: usize, end: usize) -> State {
    let is_whole = start == 0 && end == state[0].size(0);
    let rows =
        |part: &Tensor| if is_whole { part.clone() } else { part.narrow(0, start, end - start) };
    state.iter().map(rows).collect()
}

/// Joins the same part of several states, for each part.
fn join_parts(states: &[State], join: fn(&[&Tensor]) -> Tensor) -> State {
    let joined = |part: usize| join(&states.iter().map(|state| &state[part]).collect::<Vec<_>>());
    (0..states[0].len()).map(joined).collect()
}

/// One state with the rows of all of these.
fn join_rows(states: &[State]) -> State {
    match states {
        [only] => only.clone(),
        several => join_parts(several, |parts| Tensor::cat(parts, 0)),
    }
}

/// Lets a cell read all of `steps`. Returns the hidden state at each, and the last state.
///
/// In a packed sequence, later steps have fewer rows. So a sequence ends early, or in reverse
/// starts late.
fn read(
    cell: &dyn Cell,
    steps: &[Tensor],
    initial: &[Tensor],
    direction: Direction,
) -> (Vec<Tensor>, State) {
    let mut steps: Vec<&Tensor> = steps.iter().collect();
    if direction == Direction::Reverse {
        steps.reverse();
    }
    let mut state = rows_of(initial, 0, steps[0].size(0));
    let mut ended = Vec::new();
    let mut outputs = Vec::with_capacity(steps.len());
    for input in steps {
        let rows = input.size(0);
        let rows_before = state[0].size(0);
        if rows < rows_before {
            ended.push(rows_of(&state, rows, rows_before));
            state = rows_of(&state, 0, rows);
        } else if rows > rows_before {
            state = join_rows(&[state, rows_of(initial, rows_before, rows)]);
        }
        state = cell.step(input, &state);
        outputs.push(state[0].clone());
    }

    if direction == Direction::Reverse {
        outputs.reverse();
    }
    ended.push(state);
    ended.reverse();
    (outputs, join_rows(&ended))
}

/// How the steps of a sequence lie in one tensor.
#[derive(Clone, Copy)]
enum Steps<'a> {
    /// Along this dimension.
    Along(isize),
    /// One after another, with so many rows each.
    Packed(&'a [usize]),
}

impl Steps<'_> {
    fn cut(self, sequence: &Tensor) -> Vec<Tensor> {
        match self {
            Self::Along(dim) => sequence.unbind(dim),
            Self::Packed(sizes) => sequence.split_with_sizes(sizes, 0),
        }
    }

    fn join(self, steps: &[Tensor]) -> Tensor {
        match self {
            Self::Along(dim) => Tensor::stack(steps, dim),
            Self::Packed(_) => Tensor::cat(steps, 0),
        }
    }
}

/// A recurrent layer, whatever its cells are.
pub(super) struct Stack<'a> {
    pub(super) name: &'static str,
    /// Each layer's cell for each direction.
    pub(super) layers: Vec<Vec<&'a dyn Cell>>,
    pub(super) state_parts: usize,
    pub(super) batch_first: bool,
    pub(super) dropout: &'a Dropout,
}

impl Stack<'_> {
    /// Shows the parameters under PyTorch's names, such as `bias_hh_l1_reverse`.
    pub(super) fn visit(&self, visitor: &mut Visitor<'_>) {
        for (layer, cells) in self.layers.iter().enumerate() {
            for (cell, direction) in cells.iter().zip(Direction::BOTH) {
                for (name, parameter) in PARAMETER_NAMES.iter().zip(cell.weights()) {
                    visitor.part(format!("{name}_l{layer}{}", direction.suffix()), parameter);
                }
            }
        }
        visitor.part("dropout", self.dropout);
    }

    /// The last layer's outputs and the final state, from a state or else from zeros.
    pub(super) fn run(&self, input: &Tensor, state: Option<State>) -> (Tensor, State) {
        let (time_dim, batch_dim) = if self.batch_first { (1, 0) } else { (0, 1) };
        let inputs = self.input_size();
        if input.dim() != 3 || input.size(time_dim) == 0 || input.size(-1) != inputs {
            let leading = if self.batch_first { "batch, length" } else { "length, batch" };
            fail!(
                InvalidShape,
                self.name,
                "needs a sequence of [{leading}, {inputs}], not {:?}",
                input.shape()
            );
        }
        let initial = self.initial_state(input.size(batch_dim), state);
        self.run_layers(input, Steps::Along(time_dim), &initial)
    }

    /// Like [`Stack::run`]. Both states have the sequences in the order that they were packed from.
    pub(super) fn run_packed(
        &self,
        input: &PackedSequence,
        state: Option<State>,
    ) -> (PackedSequence, State) {
        let inputs = self.input_size();
        let data = input.data();
        if data.shape()[1..] != [inputs] {
            fail!(
                InvalidShape,
                self.name,
                "needs packed data of [steps, {inputs}], not {:?}",
                data.shape()
            );
        }
        const BATCH_DIM: isize = 1;
        let is_given = state.is_some();
        let mut initial = self.initial_state(input.batch_sizes()[0], state);
        if is_given {
            initial = initial.iter().map(|part| input.sorted(part, BATCH_DIM)).collect();
        }
        let (outputs, last) = self.run_layers(data, Steps::Packed(input.batch_sizes()), &initial);
        (
            input.with_data(outputs),
            last.iter().map(|part| input.unsorted(part, BATCH_DIM)).collect(),
        )
    }

    fn input_size(&self) -> usize {
        let [weight_ih, ..] = self.layers[0][0].weights();
        weight_ih.size(1)
    }

    /// The state of all cells before the first step: the one that is given, or else zeros.
    fn initial_state(&self, batch: usize, given: Option<State>) -> State {
        let first_cell = self.layers[0][0];
        let cell_count = self.layers.iter().map(Vec::len).sum();
        let Some(given) = given else {
            // Nothing changes a state in place, so all parts are one tensor.
            return vec![first_cell.zeros(&[cell_count, batch]); self.state_parts];
        };

        let [_, weight_hh, ..] = first_cell.weights();
        let shape = [cell_count, batch, weight_hh.size(1)];
        if let Some(part) = given.iter().find(|part| part.shape() != shape) {
            fail!(InvalidShape, self.name, "needs a state of {shape:?}, not {:?}", part.shape());
        }
        given
    }

    fn run_layers(&self, input: &Tensor, form: Steps<'_>, initial: &[Tensor]) -> (Tensor, State) {
        let initial_by_part: Vec<Vec<Tensor>> = initial.iter().map(|part| part.unbind(0)).collect();
        let mut sequence = input.clone();
        let mut final_states: Vec<State> = Vec::new();
        for (layer, cells) in self.layers.iter().enumerate() {
            let steps = if layer == 0 {
                form.cut(&sequence)
            } else {
                form.cut(&self.dropout.forward(&sequence))
            };

            let mut of_directions = Vec::new();
            for (&cell, direction) in cells.iter().zip(Direction::BOTH) {
                let number = final_states.len();
                let initial: State =
                    initial_by_part.iter().map(|part| part[number].clone()).collect();
                let (outputs, last_state) = read(cell, &steps, &initial, direction);
                final_states.push(last_state);
                of_directions.push(form.join(&outputs));
            }
            sequence = match of_directions.as_slice() {
                [only] => only.clone(),
                both => Tensor::cat(both, -1),
            };
        }
        (sequence, join_parts(&final_states, |parts| Tensor::stack(parts, 0)))
    }
}

/// Defines a layer of cells. `into_parts` and `from_parts` convert between its state and a [`State`].
macro_rules! recurrent_layer {
    (
        $(#[$doc:meta])*
        $layer:ident {
            cell: $cell:ident, state: $state:ty, parts: $parts:literal,
            into_parts: $into_parts:expr, from_parts: $from_parts:expr
        }
    ) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Holds)]
        pub struct $layer {
            /// Each layer's cell for each direction.
            layers: Vec<Vec<$cell>>,
            batch_first: bool,
            dropout: Dropout,
        }

        impl $layer {
            /// Layers that read from start to end.
            #[track_caller]
            pub fn new(inputs: usize, hidden: usize, layers: usize) -> Self {
                Self::with_directions(inputs, hidden, layers, 1)
            }

            /// Layers that read in both directions, and so have twice the outputs.
            #[track_caller]
            pub fn bidirectional(inputs: usize, hidden: usize, layers: usize) -> Self {
                Self::with_directions(inputs, hidden, layers, 2)
            }

            #[track_caller]
            fn with_directions(
                inputs: usize,
                hidden: usize,
                layer_count: usize,
                directions: usize,
            ) -> Self {
                context::note_caller();
                if hidden == 0 || layer_count == 0 {
                    fail!(
                        InvalidInput,
                        stringify!($layer),
                        "needs at least one layer and a hidden size of at least 1"
                    );
                }

                let mut layers = Vec::new();
                for layer in 0..layer_count {
                    // A later layer reads the outputs of all directions of the one before.
                    let inputs = if layer == 0 { inputs } else { hidden * directions };
                    layers.push((0..directions).map(|_| $cell::new(inputs, hidden)).collect());
                }
                Self { layers, batch_first: false, dropout: Dropout::new(0.0) }
            }

            /// Makes its input and its outputs `[batch, length, ..]`.
            pub fn batch_first(self, batch_first: bool) -> Self {
                Self { batch_first, ..self }
            }

            /// Adds dropout between layers.
            pub fn dropout(self, p: f64) -> Self {
                Self { dropout: Dropout::new(p), ..self }
            }

            fn stack(&self) -> Stack<'_> {
                let layers = self.layers.iter();
                Stack {
                    name: stringify!($layer),
                    layers: layers
                        .map(|cells| cells.iter().map(|cell| cell as &dyn Cell).collect())
                        .collect(),
                    state_parts: $parts,
                    batch_first: self.batch_first,
                    dropout: &self.dropout,
                }
            }
        }

        impl crate::nn::Convert for $layer {}

        /// The parameters have PyTorch's names, such as `weight_ih_l0` and `bias_hh_l1_reverse`.
        impl Module for $layer {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                self.stack().visit(visitor);
            }
        }

        recurrent_layer!(@forward $layer, Tensor, run, $state, $into_parts, $from_parts);
        recurrent_layer!(
            @forward $layer, PackedSequence, run_packed, $state, $into_parts, $from_parts
        );
    };
    (@forward $layer:ident, $input:ty, $run:ident, $state:ty, $into_parts:expr, $from_parts:expr) => {
        /// From a state of zeros.
        impl Forward<$input, ($input, $state)> for $layer {
            fn compute(&self, input: &$input) -> ($input, $state) {
                let (outputs, last) = self.stack().$run(input, None);
                (outputs, $from_parts(&last))
            }
        }

        /// From an earlier state.
        impl Forward<($input, $state), ($input, $state)> for $layer {
            fn compute(&self, (input, state): &($input, $state)) -> ($input, $state) {
                let (outputs, last) = self.stack().$run(input, Some($into_parts(state)));
                (outputs, $from_parts(&last))
            }
        }
    };
}
pub(super) use recurrent_layer;
