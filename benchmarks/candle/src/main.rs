//! The models of the `cpu_step` example in candle, driven in the same way.

use std::time::Instant;

use candle_core::{D, DType, Device, Module, ModuleT, Result, Tensor};
use candle_nn::{self as nn, Optimizer, VarBuilder, VarMap};

type Layer = Box<dyn Fn(&Tensor) -> Result<Tensor>>;

fn chain(layers: Vec<Layer>) -> Layer {
    Box::new(move |x| layers.iter().try_fold(x.clone(), |x, layer| layer(&x)))
}

fn conv_and_norm([from, to, size, stride]: [usize; 4], vars: VarBuilder) -> Result<Layer> {
    let config = nn::Conv2dConfig { stride, padding: size / 2, ..Default::default() };
    let conv = nn::conv2d_no_bias(from, to, size, config, vars.pp("conv"))?;
    let norm = nn::batch_norm(to, 1e-5, vars.pp("norm"))?;
    Ok(Box::new(move |x| norm.forward_t(&conv.forward(x)?, true)))
}

fn resnet18(vars: VarBuilder) -> Result<Layer> {
    // candle has no gradient for pooling windows that overlap, so these are smaller.
    let mut layers: Vec<Layer> =
        vec![conv_and_norm([3, 64, 7, 2], vars.pp("stem"))?, Box::new(|x| x.relu()?.max_pool2d(2))];
    for (at, widths) in [64, 64, 64, 128, 128, 256, 256, 512, 512].windows(2).enumerate() {
        let (from, to, vars) = (widths[0], widths[1], vars.pp(at));
        let first = conv_and_norm([from, to, 3, to / from], vars.pp("first"))?;
        let second = conv_and_norm([to, to, 3, 1], vars.pp("second"))?;
        let shortcut = match from == to {
            true => chain(Vec::new()),
            false => conv_and_norm([from, to, 1, 2], vars.pp("shortcut"))?,
        };
        layers.push(Box::new(move |x| (second(&first(x)?.relu()?)? + shortcut(x)?)?.relu()));
    }
    let head = nn::linear(512, 1000, vars.pp("head"))?;
    layers.push(Box::new(move |x| head.forward(&x.flatten_from(2)?.mean(2)?)));
    Ok(chain(layers))
}

fn textcnn(vars: VarBuilder) -> Result<Layer> {
    let embedding = nn::embedding(302, 300, vars.pp("embedding"))?;
    let filters =
        [2, 3, 4].map(|size| nn::conv1d(300, 100, size, Default::default(), vars.pp(size)));
    let filters: Vec<_> = filters.into_iter().collect::<Result<_>>()?;
    let head = nn::linear(300, 16, vars.pp("head"))?;
    Ok(Box::new(move |ids| {
        let embedded = embedding.forward(ids)?.permute((1, 2, 0))?.contiguous()?;
        let strongest = filters.iter().map(|filter| filter.forward(&embedded)?.relu()?.max(2));
        let features = Tensor::cat(&strongest.collect::<Result<Vec<_>>>()?, 1)?;
        head.forward(&nn::ops::dropout(&features, 0.2)?)
    }))
}

/// The fused form has no gradient.
fn layer_norm(vars: VarBuilder) -> Result<Layer> {
    let weight = vars.get_with_hints(384, "weight", nn::init::ONE)?;
    let bias = vars.get(384, "bias")?;
    Ok(Box::new(move |x| nn::ops::layer_norm_slow(x, &weight, &bias, 1e-5)))
}

fn block(vars: VarBuilder) -> Result<Layer> {
    let (first, second) = (layer_norm(vars.pp("first"))?, layer_norm(vars.pp("second"))?);
    let linear = |from, to, name| nn::linear(from, to, vars.pp(name));
    let (project, merge) = (linear(384, 1152, "project")?, linear(384, 384, "merge")?);
    let (widen, narrow) = (linear(384, 1536, "widen")?, linear(1536, 384, "narrow")?);
    let hidden = Tensor::tril2(256, DType::F32, &Device::Cpu)?.log()?;
    Ok(Box::new(move |x| {
        let all = project.forward(&first(x)?)?.reshape((4, 256, 18, 64))?.transpose(1, 2)?;
        let part = |at: usize| all.narrow(1, 6 * at, 6)?.contiguous();
        let scores = (part(0)?.matmul(&part(1)?.t()?)? / 8.0)?.broadcast_add(&hidden)?;
        let heads = nn::ops::softmax(&scores, D::Minus1)?.matmul(&part(2)?)?;
        let x = (x + merge.forward(&heads.transpose(1, 2)?.flatten_from(2)?)?)?;
        &x + narrow.forward(&widen.forward(&second(&x)?)?.gelu()?)?
    }))
}

fn gpt2(vars: VarBuilder) -> Result<Layer> {
    let table = |rows, name| {
        vars.get_with_hints((rows, 384), name, nn::Init::Randn { mean: 0.0, stdev: 0.02 })
    };
    let (tokens, positions) = (table(8192, "tokens")?, table(256, "positions")?);
    let (embedding, head) =
        (nn::Embedding::new(tokens.clone(), 384), nn::Linear::new(tokens, None));
    let mut layers: Vec<Layer> =
        vec![Box::new(move |ids| embedding.forward(ids)?.broadcast_add(&positions))];
    for at in 0..4 {
        layers.push(block(vars.pp(at))?);
    }
    layers
        .extend([layer_norm(vars.pp("last"))?, Box::new(move |x| head.forward(&x.flatten_to(1)?))]);
    Ok(chain(layers))
}

fn main() -> Result<()> {
    let (weights, cpu) = (VarMap::new(), &Device::Cpu);
    let vars = VarBuilder::from_varmap(&weights, DType::F32, cpu);
    let ids =
        |below: f32, shape: &[usize]| Tensor::rand(0.0, below, shape, cpu)?.to_dtype(DType::U32);
    let (model, input, labels) = match std::env::args().nth(1).as_deref() {
        Some("resnet18") => {
            (resnet18(vars)?, Tensor::randn(0f32, 1.0, (16, 3, 224, 224), cpu)?, 16)
        }
        Some("textcnn") => (textcnn(vars)?, ids(301.0, &[400, 64])?, 64),
        Some("gpt2") => (gpt2(vars)?, ids(8191.0, &[4, 256])?, 1024),
        other => panic!("there is no model {other:?}"),
    };
    let (mut optimizer, labels) =
        (nn::AdamW::new_lr(weights.all_vars(), 1e-4)?, ids(15.0, &[labels])?);
    for _ in std::io::stdin().lines() {
        let start = Instant::now();
        optimizer.backward_step(&nn::loss::cross_entropy(&model(&input)?, &labels)?)?;
        println!("{}", start.elapsed().as_secs_f64() * 1e3);
    }
    Ok(())
}
