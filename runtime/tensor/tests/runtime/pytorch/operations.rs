//! The twins of the cases in `tests/pytorch/operations.py`.

use oomph::prelude::*;

fn ids<const N: usize>(values: [i64; N]) -> Tensor {
    Tensor::from_slice(&values)
}

fn values_of((values, _indices): (Tensor, Tensor)) -> Tensor {
    values
}

/// A mask that hides two of five keys.
fn seen_keys() -> Tensor {
    ids([1, 0, 1, 1, 0]).gt(0)
}

/// A mask of this shape that starts with true.
fn every_other(shape: &[usize]) -> Tensor {
    let marks = (0..shape.iter().product()).map(|at: usize| at.is_multiple_of(2));
    Tensor::from_vec(marks.collect(), shape)
}

/// An operation on the inputs that PyTorch's case of the same name had.
pub struct Case {
    pub name: &'static str,
    pub operation: fn(&[Tensor]) -> Tensor,
}

/// Makes [`CASES`] of lines such as `add: |x, y| x + y;`.
macro_rules! cases {
    ($($name:ident: |$($input:ident),*| $result:expr;)*) => {
        pub const CASES: &[Case] = &[$(Case {
            name: stringify!($name),
            operation: |inputs| {
                let [$($input),*] = inputs else {
                    panic!("{} has other inputs in Python", stringify!($name))
                };
                $result
            },
        }),*];
    };
}

cases! {
    // Functions of one tensor.
    neg: |x| x.neg();
    abs: |x| x.abs();
    sign: |x| x.sign();
    exp: |x| x.exp();
    tanh: |x| x.tanh();
    sigmoid: |x| x.sigmoid();
    relu: |x| x.relu();
    sin: |x| x.sin();
    cos: |x| x.cos();
    erf: |x| x.erf();
    floor: |x| x.floor();
    round: |x| x.round();
    square: |x| x.square();
    log: |x| (x * x + 0.5).log();
    sqrt: |x| (x * x + 0.5).sqrt();
    rsqrt: |x| (x * x + 0.5).rsqrt();
    reciprocal: |x| (x * x + 0.5).reciprocal();
    log1p: |x| (x * x + 0.5).log1p();
    exp_: |x| x.copy().exp_();
    tanh_: |x| x.copy().tanh_();
    sigmoid_: |x| x.copy().sigmoid_();
    relu_: |x| x.copy().relu_();
    abs_: |x| x.copy().abs_();
    sin_: |x| x.copy().sin_();
    gelu: |x| (x * 3).gelu();
    silu: |x| (x * 3).silu();
    softplus: |x| (x * 3).softplus();
    relu6: |x| (x * 3).relu6();
    hardsigmoid: |x| (x * 3).hardsigmoid();
    hardswish: |x| (x * 3).hardswish();
    gelu_tanh: |x| (x * 3).gelu_tanh();
    elu: |x| x.elu(0.7);
    leaky_relu: |x| x.leaky_relu(0.2);
    leaky_relu_: |x| x.copy().leaky_relu_(0.2);
    silu_: |x| x.copy().silu_();
    hardtanh: |x| x.hardtanh(-0.5, 0.75);
    clamp: |x| x.clamp(-0.5, 0.75);
    clamp_one_side: |x| x.clamp_min(0) - x.clamp_max(0.5);
    pow_scalar: |x| x.pow(3);

    // Functions of two tensors, and masks.
    add: |x, y| x + y;
    sub: |x, y| x - y;
    mul: |x, y| x * y;
    div: |x, y| x / (y * y + 1);
    pow: |x, y| (x * x + 0.5).pow(y);
    maximum: |x, y| x.maximum(y) + x.maximum(x);
    minimum: |x, y| x.minimum(y);
    in_place: |x, y| x.copy().mul_(y).add_(y).sub_(1).div_(3);
    addcmul_: |x, y| x.copy().addcmul_(x, y, 0.3);
    addcdiv_: |x, y| x.copy().addcdiv_(x, &(y * y + 1), 2.0);
    lerp_: |x, y| x.copy().lerp_(y, 0.25);
    comparisons: |x, y| Tensor::stack(&[x.gt(y), x.ge(0), x.lt(y), x.le(x), x.eq(y), x.ne(y)], 0);
    logic: |x, y| {
        Tensor::stack(
            &[x.gt(0).logical_and(y.gt(0)), x.gt(0).logical_or(y.gt(0)), x.gt(0).logical_not()],
            0,
        )
    };
    finite: |x| Tensor::stack(&[x.log().isnan(), (x.relu() / 0).isfinite(), x.isfinite()], 0);
    any_all: |x| Tensor::stack(&[x.gt(0).any(), x.gt(0).all(), x.gt(9).any(), x.all()], 0);
    where_: |x, y| Tensor::where_(&x.gt(y), x, y);
    masked_fill: |x| x.masked_fill(&x.select(0, 0).gt(0), 2);
    masked_fill_: |x| x.copy().masked_fill_(&x.gt(0), 2);
    triangles: |x| x.tril(-1) + 2 * x.triu(1);

    // Reductions.
    sum: |x| x.sum();
    mean: |x| x.mean();
    max: |x| x.max();
    min: |x| x.min();
    var: |x| x.var();
    std: |x| x.std();
    norm: |x| x.norm();
    sum_dim: |x| x.sum_dim([0, 2], true);
    mean_dim: |x| x.mean_dim(1, false);
    max_dim: |x| values_of(x.max_dim(1, false));
    min_dim: |x| values_of(x.min_dim(-1, true));
    arg_extremes: |x| x.argmax(1) * 10 + x.argmin(1);
    var_dim: |x| x.var_dim([0, 2], 0, false);
    std_dim: |x| x.std_dim(1, 1, true);
    norm_dim: |x| x.norm_dim(1, false);
    softmax: |x| x.softmax(1);
    log_softmax: |x| x.log_softmax(-1);

    // Views, joins and indexing.
    views: |x| x.permute([2, 0, 1]).reshape([4, -1]).t().unsqueeze(0).expand([2, -1, -1]).tanh();
    slices: |x| x.slice(0, 1.., 1).slice(1, -7..-1, 2).tanh() * x.select(0, 0).narrow(0, 0, 3);
    unflatten: |x| x.unflatten(1, [2, -1]).transpose(1, 2).flatten(1);
    cat: |x, y| Tensor::cat(&[x, y, x], -1).tanh();
    stack: |x, y| Tensor::stack(&[x, y], 1).tanh();
    split: |x| {
        let parts = x.split(3, 1);
        &parts[0] * &parts[2]
    };
    chunk: |x| {
        let parts = x.chunk(2, 0);
        Tensor::cat(&[&parts[1], &parts[0]], 0).tanh()
    };
    unbind: |x| {
        let parts = x.unbind(1);
        &parts[0] * &parts[1]
    };
    pad: |x| x.pad([1, 2, 0, 1], 0.5).tanh();
    repeat: |x| x.repeat([2, 1, 3]).tanh();
    flip: |x| x.flip(1).tanh();
    eye: |x| x * Tensor::eye(3);
    embedding: |x| ids([0, 3, 3, 1]).view([2, 2]).embedding_with(x, Some(1)).tanh();
    index: |x| x.index(&ids([0, 3, 3, 1]).view([2, 2])).tanh();
    index_select: |x| x.index_select(1, &ids([2, 2, 0])).tanh();
    gather: |x| x.gather(1, &ids([1, 1, 4, 0]).view([2, 2])).tanh();
    scatter_add: |x, y| x.scatter_add(1, &ids([1, 1, 4, 0]).view([2, 2]), y).tanh();
    index_add: |x, y| x.index_add(0, &ids([2, 2]), y).tanh();

    // Products and convolutions.
    matmul: |x, y| x.matmul(y);
    matmul_vector: |x, y| x.matmul(y);
    matmul_batched: |x, y| x.matmul(y);
    matmul_folded: |x, y| x.matmul(y);
    linear: |x, y, z| x.linear(y, Some(z));
    conv1d: |x, y, z| x.conv1d(y, Some(z), ConvOptions::default().stride(2).padding(1));
    conv2d: |x, y, z| x.conv2d(y, Some(z), ConvOptions::default().padding(1));
    conv2d_general: |x, y| {
        let options =
            ConvOptions::default().stride([2, 1]).padding([1, 2]).dilation([1, 2]).groups(2);
        x.conv2d(y, None, options)
    };
    conv_transpose1d: |x, y, z| {
        let options = ConvOptions::default().stride(2).padding(1).output_padding(1);
        x.conv_transpose1d(y, Some(z), options)
    };
    conv_transpose2d: |x, y, z| {
        let options = ConvOptions::default()
            .stride([2, 1])
            .padding([1, 0])
            .output_padding(1)
            .groups(2)
            .dilation([1, 2]);
        x.conv_transpose2d(y, Some(z), options)
    };

    // Pooling and resampling.
    max_pool2d: |x| x.max_pool2d(PoolOptions::new(3).stride(2).padding(1)).tanh();
    max_pool2d_ceil: |x| {
        let options = PoolOptions::new([2, 3]).stride(2).padding([1, 0]).ceil_mode(true);
        x.max_pool2d(options)
    };
    avg_pool2d: |x| x.avg_pool2d(PoolOptions::new(3).stride(2).padding(1)).tanh();
    pool1d: |x| x.max_pool1d(3) * x.avg_pool1d(3);
    adaptive_avg_pool2d: |x| x.adaptive_avg_pool2d([3, 7]);
    global_avg_pool: |x| x.adaptive_avg_pool2d(1);
    upsample: |x| x.upsample(2, Interpolation::Nearest);
    nearest: |x| x.interpolate([7, 4], Interpolation::Nearest);
    bilinear: |x| x.interpolate([8, 4], Interpolation::Bilinear);
    bilinear_corners: |x| x.interpolate([1, 9], Interpolation::BilinearAlignCorners);

    // Norms.
    batch_norm: |x, y, z| x.batch_norm(None, Some(y), Some(z), true, 0.1, 1e-5);
    batch_norm_eval: |x, y, z| {
        x.batch_norm(
            Some((&z.detach(), &(y.detach().abs() + 1))),
            Some(y),
            Some(z),
            false,
            0.1,
            1e-5,
        )
    };
    instance_norm: |x, y, z| x.instance_norm(Some(y), Some(z), 1e-5);
    instance_norm_plain: |x| x.transpose(2, 3).instance_norm(None, None, 1e-5);
    group_norm: |x, y, z| x.group_norm(2, Some(y), Some(z), 1e-5);
    layer_norm: |x, y, z| x.layer_norm([3, 4], Some(y), Some(z), 1e-5);
    rms_norm: |x, y| x.rms_norm([4], Some(y), 1e-6);

    // Attention.
    attention: |query, key, value| {
        let options = AttentionOptions::default().scale(0.3);
        query.scaled_dot_product_attention(key, value, options)
    };
    attention_causal: |query, key, value| {
        let options = AttentionOptions::default().causal(true);
        query.scaled_dot_product_attention(key, value, options)
    };
    attention_masked: |query, key, value| {
        let options = AttentionOptions::default().mask(&seen_keys());
        query.scaled_dot_product_attention(key, value, options)
    };
    attention_written_out: |query, key, value| {
        let options = AttentionOptions::default().scale(0.3).written_out(true);
        query.scaled_dot_product_attention(key, value, options)
    };
    attention_causal_written_out: |query, key, value| {
        let options = AttentionOptions::default().causal(true).written_out(true);
        query.scaled_dot_product_attention(key, value, options)
    };
    attention_masked_written_out: |query, key, value| {
        let options = AttentionOptions::default().mask(&seen_keys()).written_out(true);
        query.scaled_dot_product_attention(key, value, options)
    };
    attention_biased: |query, key, value, bias| {
        let options = AttentionOptions::default().mask(&bias.detach());
        query.scaled_dot_product_attention(key, value, options)
    };

    // Losses.
    cross_entropy: |x| x.cross_entropy(&ids([2, -100, 0]));
    nll_loss: |x| x.nll_loss(&ids([2, -100, 0]));
    cross_entropy_pixels: |x| {
        let options = CrossEntropyOptions::default().ignore_index(2);
        x.cross_entropy_with(&ids([0, 2, 1, 1]).view([2, 2]), options)
    };
    cross_entropy_options: |x, y| {
        let options = CrossEntropyOptions::default().weight(&y.detach().abs()).label_smoothing(0.1);
        x.cross_entropy_with(&ids([2, -100, 0]), options)
    };
    cross_entropy_unreduced: |x| {
        let options = CrossEntropyOptions::default().reduction(Reduction::None);
        x.cross_entropy_with(&ids([2, -100, 0]), options)
    };
    mse_loss: |x, y| x.mse_loss(y);
    mse_loss_sum: |x, y| x.mse_loss_with(y, Reduction::Sum);
    l1_loss: |x, y| x.l1_loss(y);
    smooth_l1_loss: |x, y| x.smooth_l1_loss(y, 0.8);
    bce: |x, y| x.sigmoid().binary_cross_entropy(&y.sigmoid());
    bce_with_logits: |x, y| x.binary_cross_entropy_with_logits(y);
    bce_with_logits_unreduced: |x, y| x.binary_cross_entropy_with_logits_with(y, Reduction::None);

    // Rarer forms of the above.
    elu_: |x| x.copy().elu_(0.7);
    change_through_view: |x, y| {
        let whole = x.copy();
        whole.select(1, 1).mul_(y).tanh_();
        &whole * &whole
    };
    layer_norm_transposed: |x, y| {
        x.transpose(1, 2).layer_norm([4], Some(y), None, 1e-5).transpose(1, 2)
    };
    cross_entropy_soft: |x, y| {
        let options = CrossEntropyOptions::default().label_smoothing(0.1);
        x.cross_entropy_with(&y.softmax(1), options)
    };

    // Order, and Einstein's notation.
    sort: |x| values_of(x.sort(1, false)).tanh();
    sort_ties: |x| x.round().argsort(1, true);
    topk: |x| values_of(x.topk(3, -1)).tanh();
    topk_smallest: |x| x.topk_with(2, 0, false).1;
    cumsum: |x| x.cumsum(1).tanh();
    cumsum_mask: |x| x.gt(0).cumsum(-1);
    einsum: |x, y| Tensor::einsum("bqd,bkd->bqk", &[x, y]);
    einsum_implicit: |x, y| Tensor::einsum("...kj, ...ja", &[x, y]);
    einsum_three: |x, y, z| Tensor::einsum("bn,anm,bmc->ab", &[x, y, z]);
    einsum_diagonal: |x| {
        let trace = Tensor::einsum("ii", &[x.select(0, 0).select(0, 0)]);
        Tensor::einsum("ijii->ji", &[x]).tanh() * trace
    };

    // Repeating, selecting and overwriting entries.
    repeat_interleave: |x| x.repeat_interleave(3, 1).tanh();
    repeat_interleave_counts: |x| x.repeat_interleave_with(&ids([2, 0, 3]), 1, None).tanh();
    masked_select: |x| x.transpose(1, 2).masked_select(&every_other(&[5, 1])).tanh();
    index_mask: |x| x.index(&every_other(&[3, 3])).tanh();
    index_negative: |x| x.index(&ids([-1, 3, -4, 1])).tanh();
    index_copy_: |x, y| x.copy().index_copy_(1, &ids([4, 1]), y).tanh();

    // Padding, volumes and packed sequences.
    pad_reflect: |x| x.pad_with([3, 1, 2, 2], PaddingMode::Reflect).tanh();
    pad_replicate: |x| x.pad_with([3, 1, 0, 2, 1, 1], PaddingMode::Replicate).tanh();
    pad_circular: |x| x.pad_with([4, 1, 1, 2], PaddingMode::Circular).tanh();
    avg_pool2d_ceil: |x| {
        x.avg_pool2d(PoolOptions::new(3).stride(2).padding([1, 0]).ceil_mode(true)).tanh()
    };
    conv3d: |x, y, z| x.conv3d(y, Some(z), Conv3dOptions::default().padding(1));
    conv3d_general: |x, y| {
        let options = Conv3dOptions::default().stride([2, 1, 2]).padding([2, 1, 0]);
        x.conv3d(y, None, options.dilation([3, 1, 2]).groups(2))
    };
    conv_transpose3d: |x, y, z| {
        let options = Conv3dOptions::default().stride(2).padding([1, 0, 0]);
        x.conv_transpose3d(y, Some(z), options.output_padding([1, 0, 1]))
    };
    repacked: |x| {
        let packed = nn::pack_padded_sequence(x, &[2, 4, 1], true);
        let (padded, _lengths) = nn::pad_packed_sequence(&packed, false);
        Tensor::cat(&[packed.data().flatten(0), padded.flatten(0)], 0).tanh()
    };
    pack_sequence: |x, y| nn::pack_sequence(&[x, y]).data().tanh();
}
