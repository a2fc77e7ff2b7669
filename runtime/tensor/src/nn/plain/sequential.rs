//! A list of layers as one module.

use std::fmt;
use std::ops::Range;

use crate::checkpoint::checkpoint;
use crate::context;
use crate::holds::Holds;
use crate::nn::{Forward, Module, Visitor};
use crate::tensor::Tensor;
use crate::tracer::Tracer;

/// Layers that run one after another. [`sequential!`](crate::nn::sequential) makes one.
#[derive(Default)]
pub struct Sequential {
    layers: Vec<Box<dyn Forward + Send + Sync>>,
    /// The number of layers in each checkpoint, or 0 for none.
    checkpoint_every: usize,
}

impl Sequential {
    /// With one more layer at the end.
    pub fn then(mut self, layer: impl Forward + Send + Sync + 'static) -> Self {
        self.layers.push(Box::new(layer));
        self
    }

    /// Puts each run of so many layers into a [`checkpoint`](crate::checkpoint()). 0 is none.
    pub fn checkpoint_every(self, layers: usize) -> Self {
        Self { checkpoint_every: layers, ..self }
    }

    /// Runs some of the layers. It owns `x`, so that each result is freed once the next exists.
    fn run(&self, mut x: Tensor, layers: Range<usize>) -> Tensor {
        let own_path = context::read(|context| context.module.clone());
        for index in layers {
            // `forward` finds a module's name by its address. Layers without fields, such as
            // `ReLU`, have no address of their own, and so keep the name that is set here.
            let path = own_path.as_ref().map(|own_path| format!("{own_path}.{index}").into());
            let _module = context::set(|context| &mut context.module, path);
            x = self.layers[index].forward(&x);
        }
        x
    }
}

impl Forward for Sequential {
    fn compute(&self, input: &Tensor) -> Tensor {
        let count = self.layers.len();
        if self.checkpoint_every == 0 {
            return self.run(input.clone(), 0..count);
        }

        let mut x = input.clone();
        for start in (0..count).step_by(self.checkpoint_every) {
            let end = count.min(start.saturating_add(self.checkpoint_every));
            x = checkpoint(|| self.run(x, start..end));
        }
        x
    }
}

impl<L: Forward + Send + Sync + 'static> FromIterator<L> for Sequential {
    fn from_iter<I: IntoIterator<Item = L>>(layers: I) -> Self {
        layers.into_iter().fold(Self::default(), Self::then)
    }
}

impl Module for Sequential {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.layers.visit(visitor);
    }

    fn is_sequential(&self) -> bool {
        true
    }
}

impl Holds for Sequential {
    fn show_holdings(&self, tracer: &mut Tracer) {
        self.show_module(tracer);
    }
}

impl fmt::Debug for Sequential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut names = Vec::new();
        for layer in &self.layers {
            // This asks the layer itself, since its box is a module too.
            let type_name = layer.as_ref().module_identity().type_name;
            names.push(type_name.rsplit("::").next().unwrap_or_default());
        }
        write!(f, "Sequential({})", names.join(", "))
    }
}
