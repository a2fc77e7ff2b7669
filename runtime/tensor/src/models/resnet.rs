//! Residual networks, as torchvision builds them.

use oomph_macros::Holds;

use crate::context;
use crate::nn::{BatchNorm2d, Conv2d, Forward, Linear, Module, Sequential, Visitor};
use crate::ops::PoolOptions;
use crate::tensor::Tensor;

/// The channels after the first convolution, and the width of the first stage. Each later stage
/// doubles the width, and halves the height and width of the images.
const BASE_WIDTH: usize = 64;

/// A bottleneck block's result has this many times the channels of its middle.
const BOTTLENECK_EXPANSION: usize = 4;

/// From images `[batch, 3, height, width]` to scores `[batch, classes]`. It has the names of
/// torchvision's and timm's weights.
#[derive(Debug, Module, Holds)]
#[non_exhaustive]
pub struct ResNet {
    /// The first convolution.
    pub conv1: Conv2d,
    /// The norm after the first convolution.
    pub bn1: BatchNorm2d,
    /// The first stage of blocks.
    pub layer1: Sequential,
    /// The second stage.
    pub layer2: Sequential,
    /// The third stage.
    pub layer3: Sequential,
    /// The fourth stage.
    pub layer4: Sequential,
    /// The classifier, which fine-tuning replaces.
    pub fc: Linear,
}

impl ResNet {
    /// 11.7 million parameters at 1,000 classes.
    #[track_caller]
    pub fn resnet18(classes: usize) -> Self {
        Self::new(BlockKind::Basic, [2, 2, 2, 2], classes)
    }

    /// 25.6 million parameters at 1,000 classes.
    #[track_caller]
    pub fn resnet50(classes: usize) -> Self {
        Self::new(BlockKind::Bottleneck, [3, 4, 6, 3], classes)
    }

    #[track_caller]
    fn new(kind: BlockKind, blocks_per_stage: [usize; 4], classes: usize) -> Self {
        context::note_caller();
        let stem =
            ConvNorm::new(ConvShape { channels: 3, filters: BASE_WIDTH, size: 7, stride: 2 });

        let mut channels = BASE_WIDTH;
        let mut build_stage = |stage: usize| {
            let width = BASE_WIDTH << stage;
            let mut blocks = Sequential::default();
            for block in 0..blocks_per_stage[stage] {
                // The first stage follows a pooling, which has halved the images already.
                let stride = if stage > 0 && block == 0 { 2 } else { 1 };
                blocks = blocks.then(Block::new(kind, channels, width, stride));
                channels = kind.result_channels(width);
            }
            blocks
        };
        Self {
            conv1: stem.conv,
            bn1: stem.norm,
            layer1: build_stage(0),
            layer2: build_stage(1),
            layer3: build_stage(2),
            layer4: build_stage(3),
            fc: Linear::new(channels, classes),
        }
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

/// A convolution with square filters, padded so that only its stride shrinks the images.
struct ConvShape {
    channels: usize,
    filters: usize,
    size: usize,
    stride: usize,
}

/// A convolution and the norm after it, whose bias makes one of the convolution needless.
struct ConvNorm {
    conv: Conv2d,
    norm: BatchNorm2d,
}

impl ConvNorm {
    fn new(ConvShape { channels, filters, size, stride }: ConvShape) -> Self {
        let conv =
            Conv2d::new(channels, filters, size).stride(stride).padding(size / 2).without_bias();
        // Kaiming's initialisation for a ReLU, which keeps the gradients' variance.
        let fan_out = filters * size * size;
        conv.weight.detach().normal_(0.0, (2.0 / fan_out as f64).sqrt());
        Self { conv, norm: BatchNorm2d::new(filters) }
    }
}

#[derive(Clone, Copy)]
enum BlockKind {
    /// Two convolutions of 3 by 3.
    Basic,
    /// One of 3 by 3, between two of 1 by 1 that narrow the channels and widen them again.
    Bottleneck,
}

impl BlockKind {
    fn result_channels(self, width: usize) -> usize {
        match self {
            Self::Basic => width,
            Self::Bottleneck => width * BOTTLENECK_EXPANSION,
        }
    }
}

/// Convolutions whose result is added to their input.
struct Block {
    layers: Vec<ConvNorm>,
    /// Brings the input to the shape of the result, where they differ.
    downsample: Option<Sequential>,
}

impl Block {
    fn new(kind: BlockKind, channels: usize, width: usize, stride: usize) -> Self {
        let filters = kind.result_channels(width);
        let shapes = match kind {
            BlockKind::Basic => vec![
                ConvShape { channels, filters: width, size: 3, stride },
                ConvShape { channels: width, filters, size: 3, stride: 1 },
            ],
            BlockKind::Bottleneck => vec![
                ConvShape { channels, filters: width, size: 1, stride: 1 },
                ConvShape { channels: width, filters: width, size: 3, stride },
                ConvShape { channels: width, filters, size: 1, stride: 1 },
            ],
        };
        let layers = shapes.into_iter().map(ConvNorm::new).collect();

        let changes_shape = stride != 1 || channels != filters;
        let downsample = changes_shape.then(|| {
            let shortcut = ConvNorm::new(ConvShape { channels, filters, size: 1, stride });
            Sequential::default().then(shortcut.conv).then(shortcut.norm)
        });
        Self { layers, downsample }
    }
}

/// The parts have torchvision's names: `conv1`, `bn1`, `conv2` and so on.
impl Module for Block {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        for (number, layer) in (1..).zip(&self.layers) {
            visitor.part(format!("conv{number}"), &layer.conv);
            visitor.part(format!("bn{number}"), &layer.norm);
        }
        visitor.part("downsample", &self.downsample);
    }
}

impl Forward for Block {
    /// As in torchvision, the ReLUs and the sum work in place, and so need no memory.
    fn compute(&self, input: &Tensor) -> Tensor {
        let mut x = input.clone();
        for (index, layer) in self.layers.iter().enumerate() {
            if index > 0 {
                x.relu_();
            }
            x = layer.conv.forward(&x);
            x = layer.norm.forward(&x);
        }

        let shortcut = match &self.downsample {
            Some(downsample) => downsample.forward(input),
            None => input.clone(),
        };
        x += shortcut;
        x.relu_()
    }
}
