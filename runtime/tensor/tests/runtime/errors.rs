//! Bad input fails with its cause and the caller's line, and leaves nothing behind.

use oomph::prelude::*;

use crate::{tensor_bytes, with_values};

fn ones<const N: usize>(shape: [usize; N]) -> Tensor {
    Tensor::ones(shape)
}

fn index(value: i64) -> Tensor {
    Tensor::full([1], value)
}

/// The error has to name the cause and this file, and no tensor may outlive it.
fn assert_fails(kind: ErrorKind, cause: &str, operation: impl FnOnce() -> Tensor) {
    with_values(|| {
        // Reading the result gives a device that works ahead the chance to report.
        let error = catch(|| operation().to_vec::<f32>()).expect_err(cause);
        let message = error.to_string();
        assert_eq!(error.kind(), kind, "{message}");
        assert!(message.contains(cause) && message.contains(file!()), "{message}");
        assert_eq!(tensor_bytes(), 0, "{message}");
    });
}

#[test]
fn shapes_that_do_not_go_together() {
    use ErrorKind::InvalidShape;
    assert_fails(InvalidShape, "`add` cannot broadcast [2, 3] with [4]", || {
        ones([2, 3]) + ones([4])
    });
    assert_fails(InvalidShape, "inner sizes 3 and 4", || ones([2, 3]).matmul(&ones([4, 5])));
    assert_fails(InvalidShape, "has 6 elements", || ones([6]).view([4, -1]));
    assert_fails(InvalidShape, "Use `reshape`", || ones([2, 3]).t().view([6]));
    assert_fails(InvalidShape, "nothing to choose", || ones([0]).max());
    assert_fails(InvalidShape, "[2, 3] and [2, 4]", || {
        Tensor::cat(&[ones([2, 3]), ones([2, 4])], 0)
    });
    assert_fails(InvalidShape, "with 5 values", || Tensor::from_vec(vec![1f32; 5], [2, 3]));
}

#[test]
fn layers_that_do_not_suit_their_input() {
    use ErrorKind::{InvalidInput, InvalidShape};
    assert_fails(InvalidShape, "last size is 3", || nn::Linear::new(3, 2).forward(&ones([2, 4])));
    assert_fails(InvalidShape, "needs 3 input channels", || {
        nn::Conv2d::new(3, 2, 3).forward(&ones([1, 2, 5, 5]))
    });
    assert_fails(InvalidShape, "window of [7, 7] into [5, 5]", || {
        nn::Conv2d::new(1, 2, 7).forward(&ones([1, 1, 5, 5]))
    });
    assert_fails(InvalidInput, "at least 1", || {
        nn::Conv1d::new(1, 2, 1).stride(0).forward(&ones([1, 5]))
    });
    assert_fails(InvalidShape, "padding", || {
        nn::Conv1d::new(1, 2, 1).padding(usize::MAX).forward(&ones([1, 5]))
    });
}

#[test]
fn sizes_beyond_all_limits() {
    use ErrorKind::{InvalidShape, OutOfMemory};
    assert_fails(InvalidShape, "overflows", || Tensor::zeros([usize::MAX, 2]));
    assert_fails(InvalidShape, "overflows", || Tensor::zeros([1 << 31, 1 << 31]));
    assert_fails(InvalidShape, "overflows", || Tensor::zeros([0, usize::MAX, 2]));
    assert_fails(InvalidShape, "overflows", || ones([1]).expand([usize::MAX, 2]));
    assert_fails(InvalidShape, "overflows", || Tensor::arange(i64::MIN, i64::MAX));
    assert_fails(InvalidShape, "has 4 elements", || ones([4]).view([usize::MAX, 2]));
    assert_fails(InvalidShape, "the limit is 12", || ones([1; 13]));
    assert_fails(OutOfMemory, "more than 1EB", || Tensor::zeros([1 << 59]));
}

#[test]
fn indices_out_of_range() {
    use ErrorKind::InvalidIndex;
    assert_fails(InvalidIndex, "cannot take 2 entries", || ones([3]).narrow(0, usize::MAX, 2));
    assert_fails(InvalidIndex, "no dimension 1 in [3]", || ones([3]).sum_dim(1, false));
    assert_fails(InvalidIndex, "index 3 is out of range", || ones([1, 3]).cross_entropy(&index(3)));
    assert_fails(InvalidIndex, "index -1 is out of range", || index(-1).embedding(&ones([5, 2])));
}

#[test]
fn wrong_types() {
    use ErrorKind::InvalidDType;
    assert_fails(InvalidDType, "cannot mix f32 and f16", || {
        ones([2, 2]).matmul(&ones([2, 2]).half())
    });
    assert_fails(InvalidDType, "cannot store f32", || index(1).div_(2));
    assert_fails(InvalidDType, "indices of i64", || ones([1, 3]).cross_entropy(&ones([1])));
}

#[test]
fn forbidden_changes_in_place() {
    assert_fails(ErrorKind::InvalidInput, "expanded", || ones([1]).expand([3]).add_(1));
    assert_fails(ErrorKind::Autograd, "no_grad", || {
        ones([2]).requires_grad_(true).view([2]).add_(1)
    });
}

#[test]
fn tensors_on_the_wrong_device() {
    let simulation = Device::new("sim t4").unwrap();
    assert_fails(ErrorKind::Device, "and sim t4", || ones([1]) + simulation.scope(|| ones([1])));
    assert_fails(ErrorKind::Device, "no values", || ones([1]).to(&simulation).to(&Device::cpu()));
}

#[test]
fn a_mistyped_device_suggests_the_nearest() {
    for (name, cause) in [
        ("sim v100-23", "Did you mean `v100-32`?"),
        ("cpy", "Did you mean `cpu`?"),
        ("T4", "Did you mean `sim t4`?"),
        ("sim", "needs a card"),
        ("sim t4 contxt=1GiB", "Did you mean `context`?"),
        ("sim t4 context=1TiB", "leaves no memory"),
    ] {
        let message = Device::new(name).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    assert_eq!(Device::new("SIM V100 32").unwrap().to_string(), "sim v100-32");
}

#[test]
#[should_panic(expected = "`view` cannot turn [2]")]
fn a_failure_that_nothing_catches_is_a_panic_with_its_message() {
    with_values(|| Tensor::ones([2]).view([3]));
}

#[test]
fn entries_that_cannot_be_taken_or_written() {
    use ErrorKind::{InvalidDType, InvalidIndex, InvalidInput, InvalidShape};
    assert_fails(InvalidIndex, "index -4 is out of range", || ones([3]).index(&index(-4)));
    assert_fails(InvalidIndex, "index -1 is out of range", || {
        ones([3]).index_select(0, &index(-1))
    });
    assert_fails(InvalidIndex, "cannot take 4 entries", || ones([3]).topk(4, 0).0);
    assert_fails(InvalidShape, "first sizes of [3, 2]", || ones([3, 2]).index(&ones([2]).gt(0)));
    assert_fails(InvalidDType, "mask of bool", || ones([3]).masked_select(&ones([3])));

    let copy_into_three = |at, source| ones([3]).index_copy_(0, &index(at), &source);
    assert_fails(InvalidIndex, "index 3 is out of range", || copy_into_three(3, ones([1])));
    assert_fails(InvalidShape, "a source of [1]", || copy_into_three(0, ones([2])));
    assert_fails(InvalidDType, "f16 into f32", || copy_into_three(0, ones([1]).half()));

    let repeat_three = |count, size| ones([3]).repeat_interleave_with(&index(count), 0, size);
    assert_fails(InvalidInput, "-1 times", || repeat_three(-1, None));
    assert_fails(InvalidShape, "makes 6 entries", || repeat_three(2, Some(5)));
    assert_fails(InvalidShape, "at most 2", || ones([3]).pad_with([0, 3], PaddingMode::Reflect));
    assert_fails(InvalidShape, "at most 3", || ones([3]).pad_with([4, 0], PaddingMode::Circular));
}

#[test]
fn equations_that_do_not_suit_their_operands() {
    use ErrorKind::{InvalidInput, InvalidShape};
    for (kind, equation, cause) in [
        (InvalidInput, "ij", "1 terms for 2 operands"),
        (InvalidInput, "i1,jk", "not '1'"),
        (InvalidInput, "ij,jk->x", "`x` in its result and in no operand"),
        (InvalidInput, "ij,jk->ii", "`i` twice"),
        (InvalidShape, "ijk,jk", "cannot label [2, 3] with `ijk`"),
        (InvalidShape, "ij,kj", "sizes 3 and 4 for `j`"),
    ] {
        assert_fails(kind, cause, || Tensor::einsum(equation, &[ones([2, 3]), ones([3, 4])]));
    }
}

#[test]
fn sequences_and_volumes_that_do_not_suit_their_layers() {
    use ErrorKind::{InvalidInput, InvalidShape};
    let pack = |lengths: &[usize]| nn::pack_padded_sequence(&ones([3, 2, 4]), lengths, false);
    assert_fails(InvalidInput, "from 1 to 3, not 4", || pack(&[4, 1]).data().clone());
    assert_fails(InvalidShape, "a length for each", || pack(&[1]).data().clone());
    assert_fails(InvalidShape, "[steps, 5]", || nn::GRU::new(5, 2, 1).forward(&pack(&[3, 1])).1);
    assert_fails(InvalidShape, "depth, height", || nn::Conv3d::new(1, 1, 1).forward(&ones([1, 2])));
    assert_fails(InvalidShape, "among 3 heads", || {
        nn::MultiheadAttention::new(4, 3).out_proj.weight
    });

    let attend = |key: Tensor, options| {
        nn::MultiheadAttention::new(4, 2).forward(&(ones([3, 2, 4]), key.clone(), key, options)).0
    };
    let options = nn::MultiheadOptions::default;
    assert_fails(InvalidShape, "with one batch", || attend(ones([3, 1, 4]), options()));
    assert_fails(InvalidShape, "`key_padding_mask` of [2, 5]", || {
        attend(ones([5, 2, 4]), options().key_padding_mask(&ones([5, 2])))
    });
}
