//! Residual networks, as torchvision builds them.

use crate::nn::{BatchNorm2d, Conv2d, Forward, Linear, Module, Sequential, Visitor, sequential};
use crate::{PoolOptions, Tensor, context};

/// From images `[batch, 3, height, width]` to scores `[batch, classes]`. It has the names of
/// torchvision's and timm's weights.
#[derive(Debug, Module, crate::Holds)]
#[non_exhaustive]
pub struct ResNet {
    /// The first convolution.
    pub conv1: Conv2d,
    /// Its norm.
    pub bn1: BatchNorm2d,
    /// The first stage.
    pub layer1: Sequential,
    /// The second.
    pub layer2: Sequential,
    /// The third.
    pub layer3: Sequential,
    /// The fourth.
    pub layer4: Sequential,
    /// The classifier, which fine-tuning replaces.
    pub fc: Linear,
}

fn convolution(channels: usize, filters: usize, size: usize, stride: usize) -> Conv2d {
    let layer =
        Conv2d::new(channels, filters, size).stride(stride).padding(size / 2).without_bias();
    layer.weight.detach().normal_(0.0, (2.0 / (filters * size * size) as f64).sqrt());
    layer
}

struct Block {
    main: Vec<(Conv2d, BatchNorm2d)>,
    downsample: Option<Sequential>,
}

impl Block {
    fn new(channels: usize, width: usize, stride: usize, widening: usize) -> Self {
        let out = width * widening;
        let shapes = match widening {
            1 => vec![(channels, width, 3, stride), (width, width, 3, 1)],
            _ => vec![(channels, width, 1, 1), (width, width, 3, stride), (width, out, 1, 1)],
        };
        let layer =
            |(from, to, size, stride)| (convolution(from, to, size, stride), BatchNorm2d::new(to));
        let main = shapes.into_iter().map(layer).collect();
        let shortcut = (stride != 1 || channels != out).then(|| layer((channels, out, 1, stride)));
        Self { main, downsample: shortcut.map(|(conv, norm)| sequential![conv, norm]) }
    }
}

impl Module for Block {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        for (number, (conv, norm)) in (1..).zip(&self.main) {
            visitor.part(format!("conv{number}"), conv);
            visitor.part(format!("bn{number}"), norm);
        }
        visitor.part("downsample", &self.downsample);
    }
}

impl Forward for Block {
    fn compute(&self, input: &Tensor) -> Tensor {
        let mut x = input.clone();
        for (index, (conv, norm)) in self.main.iter().enumerate() {
            if index > 0 {
                x.relu_();
            }
            x = conv.forward(&x);
            x = norm.forward(&x);
        }
        x += self
            .downsample
            .as_ref()
            .map_or_else(|| input.clone(), |shortcut| shortcut.forward(input));
        x.relu_()
    }
}

impl ResNet {
    /// 11.7 million parameters at 1,000 classes.
    #[track_caller]
    pub fn resnet18(classes: usize) -> Self {
        Self::new([2, 2, 2, 2], 1, classes)
    }

    /// 25.6 million parameters at 1,000 classes.
    #[track_caller]
    pub fn resnet50(classes: usize) -> Self {
        Self::new([3, 4, 6, 3], 4, classes)
    }

    #[track_caller]
    fn new(depths: [usize; 4], widening: usize, classes: usize) -> Self {
        context::note_caller();
        let (conv1, bn1, mut channels) = (convolution(3, 64, 7, 2), BatchNorm2d::new(64), 64);
        let [layer1, layer2, layer3, layer4] = std::array::from_fn(|stage| {
            let block = |index| {
                let (width, stride) = (64 << stage, if stage > 0 && index == 0 { 2 } else { 1 });
                Block::new(
                    std::mem::replace(&mut channels, width * widening),
                    width,
                    stride,
                    widening,
                )
            };
            (0..depths[stage]).map(block).collect()
        });
        Self { conv1, bn1, layer1, layer2, layer3, layer4, fc: Linear::new(channels, classes) }
    }

    /// What the classifier reads: `[batch, 512]`, or in ResNet-50 `[batch, 2048]`.
    #[track_caller]
    pub fn features(&self, images: &Tensor) -> Tensor {
        context::note_caller();
        let mut x = self.conv1.forward(images);
        x = self.bn1.forward(&x).relu_();
        x = x.max_pool2d(PoolOptions::new(3).stride(2).padding(1));
        for stage in [&self.layer1, &self.layer2, &self.layer3, &self.layer4] {
            x = stage.forward(&x);
        }
        x.adaptive_avg_pool2d(1).flatten(1)
    }
}

impl Forward for ResNet {
    fn compute(&self, images: &Tensor) -> Tensor {
        self.fc.forward(&self.features(images))
    }
}
