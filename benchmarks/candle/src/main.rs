//! The models of the `cpu_step` example in candle, driven in the same way.
//!
//! candle's Adam updates one tensor at a time in plain operations, which is the single-tensor form.

use std::time::Instant;

use candle_core::{D, DType, Device, Module, ModuleT, Result, Tensor};
use candle_nn::{self as nn, Optimizer, VarBuilder, VarMap};

// The sizes of GPT-2.
const WORDS: usize = 8192;
const LENGTH: usize = 256;
const BATCH: usize = 4;
const WIDTH: usize = 384;
const HEADS: usize = 6;
const HEAD_WIDTH: usize = WIDTH / HEADS;

type Layer = Box<dyn Fn(&Tensor) -> Result<Tensor>>;

fn chain(layers: Vec<Layer>) -> Layer {
    Box::new(move |x| layers.iter().try_fold(x.clone(), |x, layer| layer(&x)))
}

struct Convolution {
    from: usize,
    to: usize,
    size: usize,
    stride: usize,
}

fn conv_and_norm(convolution: Convolution, vars: VarBuilder) -> Result<Layer> {
    let Convolution { from, to, size, stride } = convolution;
    let config = nn::Conv2dConfig { stride, padding: size / 2, ..Default::default() };
    let conv = nn::conv2d_no_bias(from, to, size, config, vars.pp("conv"))?;
    let norm = nn::batch_norm(to, 1e-5, vars.pp("norm"))?;
    Ok(Box::new(move |x| norm.forward_t(&conv.forward(x)?, true)))
}

/// A block that widens also halves the image.
fn residual_block(from: usize, to: usize, vars: VarBuilder) -> Result<Layer> {
    let stride = to / from;
    let first = conv_and_norm(Convolution { from, to, size: 3, stride }, vars.pp("first"))?;
    let second =
        conv_and_norm(Convolution { from: to, to, size: 3, stride: 1 }, vars.pp("second"))?;
    let shortcut = if from == to {
        chain(Vec::new())
    } else {
        conv_and_norm(Convolution { from, to, size: 1, stride }, vars.pp("shortcut"))?
    };
    Ok(Box::new(move |x| (second(&first(x)?.relu()?)? + shortcut(x)?)?.relu()))
}

fn resnet18(vars: VarBuilder) -> Result<Layer> {
    let stem = conv_and_norm(Convolution { from: 3, to: 64, size: 7, stride: 2 }, vars.pp("stem"))?;
    // candle has no gradient for pooling windows that overlap, so these are smaller.
    let pool: Layer = Box::new(|x| x.relu()?.max_pool2d(2));
    let mut layers = vec![stem, pool];

    let mut from = 64;
    for (position, to) in [64, 64, 128, 128, 256, 256, 512, 512].into_iter().enumerate() {
        layers.push(residual_block(from, to, vars.pp(position))?);
        from = to;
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

/// candle's fused layer norm has no gradient.
fn layer_norm(vars: VarBuilder) -> Result<Layer> {
    let weight = vars.get_with_hints(WIDTH, "weight", nn::init::ONE)?;
    let bias = vars.get(WIDTH, "bias")?;
    Ok(Box::new(move |x| nn::ops::layer_norm_slow(x, &weight, &bias, 1e-5)))
}

fn attention(vars: VarBuilder) -> Result<Layer> {
    let project = nn::linear(WIDTH, 3 * WIDTH, vars.pp("project"))?;
    let merge = nn::linear(WIDTH, WIDTH, vars.pp("merge"))?;
    let causal_bias = Tensor::tril2(LENGTH, DType::F32, &Device::Cpu)?.log()?;
    Ok(Box::new(move |x| {
        let heads = project.forward(x)?.reshape((BATCH, LENGTH, 3 * HEADS, HEAD_WIDTH))?;
        let heads = heads.transpose(1, 2)?;
        let third = |position: usize| heads.narrow(1, HEADS * position, HEADS)?.contiguous();
        let query = third(0)?;
        let key = third(1)?;
        let value = third(2)?;

        let scores = (query.matmul(&key.t()?)? / (HEAD_WIDTH as f64).sqrt())?;
        let weights = nn::ops::softmax(&scores.broadcast_add(&causal_bias)?, D::Minus1)?;
        merge.forward(&weights.matmul(&value)?.transpose(1, 2)?.flatten_from(2)?)
    }))
}

fn transformer_block(vars: VarBuilder) -> Result<Layer> {
    let first_norm = layer_norm(vars.pp("first"))?;
    let attend = attention(vars.pp("attention"))?;
    let second_norm = layer_norm(vars.pp("second"))?;
    let widen = nn::linear(WIDTH, 4 * WIDTH, vars.pp("widen"))?;
    let narrow = nn::linear(4 * WIDTH, WIDTH, vars.pp("narrow"))?;
    Ok(Box::new(move |x| {
        let x = (x + attend(&first_norm(x)?)?)?;
        &x + narrow.forward(&widen.forward(&second_norm(&x)?)?.gelu()?)?
    }))
}

fn gpt2(vars: VarBuilder) -> Result<Layer> {
    let init = nn::Init::Randn { mean: 0.0, stdev: 0.02 };
    let tokens = vars.get_with_hints((WORDS, WIDTH), "tokens", init)?;
    let positions = vars.get_with_hints((LENGTH, WIDTH), "positions", init)?;
    let embedding = nn::Embedding::new(tokens.clone(), WIDTH);
    let head = nn::Linear::new(tokens, None);

    let mut layers: Vec<Layer> = Vec::new();
    layers.push(Box::new(move |ids| embedding.forward(ids)?.broadcast_add(&positions)));
    for position in 0..4 {
        layers.push(transformer_block(vars.pp(position))?);
    }
    layers.push(layer_norm(vars.pp("last"))?);
    layers.push(Box::new(move |x| head.forward(&x.flatten_to(1)?)));
    Ok(chain(layers))
}

/// Random whole numbers below a limit.
fn ids(limit: usize, shape: &[usize]) -> Result<Tensor> {
    Tensor::rand(0.0, (limit - 1) as f32, shape, &Device::Cpu)?.to_dtype(DType::U32)
}

struct Workload {
    model: Layer,
    input: Tensor,
    labels: usize,
}

fn workload(name: &str, vars: VarBuilder) -> Result<Workload> {
    Ok(match name {
        "resnet18" => {
            let images = Tensor::randn(0f32, 1.0, (16, 3, 224, 224), &Device::Cpu)?;
            Workload { model: resnet18(vars)?, input: images, labels: 16 }
        }
        "textcnn" => Workload { model: textcnn(vars)?, input: ids(302, &[400, 64])?, labels: 64 },
        "gpt2" => {
            let input = ids(WORDS, &[BATCH, LENGTH])?;
            Workload { model: gpt2(vars)?, input, labels: BATCH * LENGTH }
        }
        other => panic!("there is no model {other}"),
    })
}

fn main() -> Result<()> {
    let name = std::env::args().nth(1).expect("name a model");
    let weights = VarMap::new();
    let vars = VarBuilder::from_varmap(&weights, DType::F32, &Device::Cpu);
    let Workload { model, input, labels } = workload(&name, vars)?;
    let labels = ids(16, &[labels])?;

    // Without weight decay, AdamW is Adam.
    let settings = nn::ParamsAdamW { lr: 1e-4, weight_decay: 0.0, ..Default::default() };
    let mut optimizer = nn::AdamW::new(weights.all_vars(), settings)?;
    for _ in std::io::stdin().lines() {
        let start = Instant::now();
        optimizer.backward_step(&nn::loss::cross_entropy(&model(&input)?, &labels)?)?;
        println!("{}", start.elapsed().as_secs_f64() * 1e3);
    }
    Ok(())
}
