//! Sorting, running sums and selection: long rows, odd values, and sizes that depend on values.

use oomph::prelude::*;

use crate::{failure, simulated, with_values};

#[test]
fn rows_of_any_length_are_sorted_stably_with_nan_as_the_largest() {
    with_values(|| {
        for length in [1, 2, 7, 300] {
            // Many ties, and a NaN for each negative number. The rows are not contiguous.
            let rows = Tensor::randint(-2, 20, [length, 2]).float().sqrt().t();
            let keys = rows.masked_fill(&rows.isnan(), 99).square().round().to_vec::<i64>();
            for (largest, k) in [(true, length), (false, length / 2), (true, 1)] {
                let mut expected: Vec<i64> = Vec::new();
                for row in keys.chunks(length) {
                    let mut order: Vec<i64> = (0..length as i64).collect();
                    order.sort_by_key(|&at| row[at as usize] * if largest { -1 } else { 1 });
                    expected.extend(&order[..k]);
                }
                let (_, indices) = rows.topk_with(k, 1, largest);
                assert_eq!(indices.to_vec::<i64>(), expected, "{k} of {length}");
            }
        }
    });
}

#[test]
fn whole_numbers_keep_all_their_digits() {
    with_values(|| {
        let large = 1i64 << 60;
        let numbers = Tensor::from_slice(&[large + 1, large, 2]);
        assert_eq!(numbers.sort(0, false).0.to_vec::<i64>(), [2, large, large + 1]);
        assert_eq!(numbers.cumsum(0).to_vec::<i64>(), [large + 1, 2 * large + 1, 2 * large + 3]);
        numbers.index_copy_(0, &Tensor::from_slice(&[2i64, 1, 0]), &numbers);
        assert_eq!(numbers.to_vec::<i64>(), [2, large, large + 1]);
    });
}

#[test]
fn long_running_sums_and_their_gradients() {
    with_values(|| {
        let length = 1300;
        let counts: Vec<f32> = (1..=length).map(|count| count as f32).collect();
        let ones = Tensor::ones([length, 3]).requires_grad_(true);
        let sums = ones.cumsum(0);
        sums.sum().backward();
        assert_eq!(sums.select(1, 2).to_vec::<f32>(), counts);
        assert_eq!(ones.grad().unwrap().select(1, 1).flip(0).to_vec::<f32>(), counts);

        // A sum that was kept in half precision would stop at 256.
        let halves = Tensor::ones([1024]).bfloat16();
        assert_eq!(halves.cumsum(0).select(0, -1).item(), 1024.0);
        assert_eq!(autocast(DType::BF16, || halves.cumsum(0)).dtype(), DType::F32);
    });
}

#[test]
fn empty_tensors_and_single_numbers() {
    with_values(|| {
        let empty = Tensor::zeros([2, 0]);
        assert_eq!(empty.sort(1, false).1.shape(), [2, 0]);
        assert_eq!(empty.cumsum(1).shape(), [2, 0]);
        assert_eq!(Tensor::einsum("ij,kj->ik", &[&empty, &empty]).to_vec::<f32>(), [0.0; 4]);

        let x = Tensor::ones([2, 3]).requires_grad_(true);
        let nothing = x.index(&x.lt(0));
        assert_eq!(nothing.shape(), [0]);
        nothing.sum().backward();
        assert_eq!(x.grad().unwrap().to_vec::<f32>(), [0.0; 6]);

        let single = x.sum();
        assert_eq!(single.cumsum(0).topk(1, -1).0.masked_select(&single.gt(0)).item(), 6.0);
    });
}

#[test]
fn a_simulated_card_names_a_size_that_depends_on_values() {
    simulated("t4", || {
        let x = Tensor::ones([4, 3]);
        let counts = Tensor::full([4], 2);
        let refusals = [
            (failure(ErrorKind::Device, || x.masked_select(&x.gt(0))), "`masked_fill`"),
            (failure(ErrorKind::Device, || x.index(&counts.gt(0))), "`masked_fill`"),
            (
                failure(ErrorKind::Device, || x.repeat_interleave_with(&counts, 0, None)),
                "`output_size`",
            ),
        ];
        for (message, way_out) in refusals {
            let words = ["depends on values", way_out, file!()];
            assert!(words.iter().all(|word| message.contains(word)), "{message}");
        }

        assert_eq!(x.repeat_interleave_with(&counts, 0, Some(8)).shape(), [8, 3]);
        let packed = nn::pack_padded_sequence(&x.unsqueeze(2), &[1, 4, 2], false);
        assert_eq!(nn::GRU::new(1, 5, 1).forward(&packed).0.data().shape(), [7, 5]);
    });
}
