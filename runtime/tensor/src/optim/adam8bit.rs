//! Adam with its state in bytes, as bitsandbytes keeps it.

use oomph_diagnosis::OptimizerKind;
use oomph_kernels::DType;
use oomph_macros::Holds;

use super::adam::{Coefficients, Decay, adam_settings};
use super::common::{Common, Group, Recipe, Update, constructors, optimizer, settings};
use super::groups::{ParamGroup, Setting};
use super::slots::{Contents, Slot, State};
use super::state::as_state;
use crate::device::Device;
use crate::tensor::Tensor;

/// A parameter with fewer elements, such as a bias, keeps its state in `f32`.
const LEAST_CODED: usize = 4096;
/// The levels span this many powers of ten.
const DECADES: i32 = 7;

/// The means of the gradient and of its square, and then the scales of each.
const CODED: [Slot; 4] = [
    Slot::new("state1", Contents::Elements(DType::U8)),
    Slot::new("state2", Contents::Elements(DType::U8)),
    Slot::new("absmax1", Contents::Scales),
    Slot::new("absmax2", Contents::Scales),
];
const PLAIN: [Slot; 2] = [
    Slot::new("state1", Contents::Elements(DType::F32)),
    Slot::new("state2", Contents::Elements(DType::F32)),
];

fn is_coded(parameter: &Tensor) -> bool {
    parameter.numel() >= LEAST_CODED
}

fn slots(parameter: &Tensor) -> &'static [Slot] {
    if is_coded(parameter) { &CODED } else { &PLAIN }
}

/// The numbers that bytes stand for, on one device.
#[derive(Debug, Holds)]
struct Levels {
    /// For the mean of the gradient.
    signed: Tensor,
    /// For the mean of its square.
    unsigned: Tensor,
}

impl Levels {
    fn on(device: &Device) -> Self {
        let upload = |levels: Vec<f32>| as_state(device.scope(|| Tensor::from_slice(&levels)));
        Self { signed: upload(levels(&[1.0, -1.0])), unsigned: upload(levels(&[1.0])) }
    }
}

/// Dettmers's dynamic type: 0, 1, and for each decade below 1 the middles of equal stretches, half
/// as many as in the decade above. The `signs` share them.
fn levels(signs: &[f64]) -> Vec<f32> {
    let mut levels = vec![0.0, 1.0];
    for decade in 0..DECADES {
        let top = 10f64.powi(decade + 1 - DECADES);
        let stretches = (2 << decade) / signs.len();
        for stretch in 0..stretches {
            let middle = 0.1 + 0.9 * (stretch as f64 + 0.5) / stretches as f64;
            levels.extend(signs.iter().map(|sign| (sign * top * middle) as f32));
        }
    }
    levels.sort_by(f32::total_cmp);
    levels
}

/// The levels on a device, which are made when they are first needed there.
fn levels_on<'a>(known: &'a mut Vec<Levels>, device: &Device) -> &'a Levels {
    let position = known.iter().position(|levels| levels.signed.device() == device);
    let position = position.unwrap_or_else(|| {
        known.push(Levels::on(device));
        known.len() - 1
    });
    &known[position]
}

fn update_group(group: &Group<'_>, state: &mut [State], known_levels: &mut Vec<Levels>) {
    // All state exists before anything is updated, so that running out of memory leaves no half step.
    for Update { index, parameter, .. } in group.updates() {
        if is_coded(parameter) {
            levels_on(known_levels, parameter.device());
        }
        state[index].make(slots(parameter), parameter);
    }

    for Update { index, parameter, grad } in group.updates() {
        let state = &mut state[index];
        let kernel = Coefficients::advance(group, Decay::Apart, state).kernel();
        if is_coded(parameter) {
            let Levels { signed, unsigned } = levels_on(known_levels, parameter.device());
            let [mean, square, mean_scales, square_scales] = CODED.map(|slot| state.get(slot));
            kernel.run(
                parameter,
                &grad,
                &[mean, square, signed, mean_scales, unsigned, square_scales],
            );
        } else {
            kernel.run(parameter, &grad, &PLAIN.map(|slot| state.get(slot)));
        }
    }
}

/// Defines an optimizer, given its name and its default weight decay.
macro_rules! adam8bit {
    ($(#[$doc:meta])* $name:ident, $decay:literal) => {
        $(#[$doc])*
        /// It keeps two bytes for each element, and two `f32` for each 256 of them. A parameter of
        /// fewer than 4,096 elements has its state in `f32`. A step needs no temporary.
        #[derive(Debug)]
        pub struct $name {
            common: Common,
            levels: Vec<Levels>,
        }

        impl $name {
            adam_settings! {
                /// Shrinks each parameter by this multiple of the learning rate. As in bitsandbytes,
                /// the decay never enters the moments.
                $decay
            }

            #[track_caller]
            fn from_groups(groups: Vec<ParamGroup>, lr: f64) -> Self {
                // Advice has no leaner form to offer for it, as for a user's optimizer.
                let kind = OptimizerKind::Custom;
                let recipe = Recipe { name: stringify!($name), kind, defaults: Self::DEFAULTS, slots };
                Self { common: Common::new(recipe, groups, lr), levels: Vec::new() }
            }

            fn update(&mut self) {
                self.common.each_group(&mut |group, state| update_group(group, state, &mut self.levels));
            }
        }

        optimizer!($name, levels);
    };
}

adam8bit! {
    /// bitsandbytes' `Adam8bit`.
    Adam8bit, 0.0
}

adam8bit! {
    /// bitsandbytes' `AdamW8bit`.
    AdamW8bit, 0.01
}
