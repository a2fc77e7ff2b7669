//! Giving a model another device or type.

use oomph::prelude::*;

use super::bits_of;
use crate::{added_peak, failure, mebibytes, simulated, tensor_bytes, with_values};

#[derive(Module)]
struct Tied {
    first: nn::Linear,
    norm: nn::BatchNorm1d,
    second: nn::Linear,
    #[module(skip)]
    shift: Tensor,
    #[module(keep_dtype)]
    scales: Vec<Tensor>,
}

impl Tied {
    fn new() -> Self {
        let first = nn::Linear::new(4, 4);
        Self {
            second: first.clone(),
            first,
            norm: nn::BatchNorm1d::new(4),
            shift: Tensor::ones([4]),
            scales: vec![Tensor::ones([1])],
        }
    }

    fn step(&self, optimizer: &mut dyn Optimizer) {
        optimizer.zero_grad();
        let x = Tensor::arange(0, 12).view([3, 4]).to(self.shift.device());
        let hidden = self.first.forward(&x.to_dtype(self.shift.dtype()).sin());
        (self.second.forward(&self.norm.forward(&hidden)) + &self.shift).square().mean().backward();
        optimizer.step();
    }
}

#[test]
fn a_model_that_moves_between_steps_trains_like_one_that_stays() {
    with_values(|| {
        let trained = |moves: bool| {
            manual_seed(1);
            let model = Tied::new();
            let mut optimizer = optim::Adam::new(model.parameters(), 0.1);
            model.step(&mut optimizer);
            if moves {
                let before = tensor_bytes();
                let elsewhere = Device::current().fresh();
                model.to(&elsewhere);
                assert_eq!(model.first.weight.grad().unwrap().device(), &elsewhere);
                assert_eq!(model.scales[0].device(), &elsewhere);
                assert!(tensor_bytes() < before);
            }
            model.step(&mut optimizer);
            model.to(&Device::current());
            model.step(&mut optimizer);
            assert!(model.first.weight.shares_storage(&model.second.weight));
            bits_of(&model)
        };
        assert_eq!(trained(true), trained(false));
    });
}

#[test]
fn only_floats_are_converted_and_an_earlier_optimizer_follows() {
    with_values(|| {
        let model = Tied::new();
        let mut optimizer = optim::Adagrad::new(model.parameters(), 0.1);
        let earlier = model.first.weight.detach();
        let pending = model.first.weight.sum();
        model.bfloat16();

        for (name, tensor) in model.state_dict() {
            let expected = match name.as_str() {
                "norm.num_batches_tracked" => DType::I64,
                "scales.0" => DType::F32,
                _ => DType::BF16,
            };
            assert_eq!(tensor.dtype(), expected, "{name}");
        }
        assert_eq!((model.shift.dtype(), earlier.dtype()), (DType::BF16, DType::F32));
        assert_eq!(model.first.weight.to_vec::<f32>(), earlier.bfloat16().to_vec::<f32>());
        pending.backward();
        assert_eq!(model.first.weight.grad().unwrap().dtype(), DType::BF16);

        model.step(&mut optimizer);
        assert_ne!(model.first.weight.to_vec::<f32>(), earlier.bfloat16().to_vec::<f32>());
        assert_eq!(optimizer.state_dict()["state.0.sum"].dtype(), DType::BF16);
        assert!(
            failure(ErrorKind::InvalidDType, || model.to_dtype(DType::I64)).contains("not i64")
        );
    });
}

#[test]
fn a_conversion_needs_room_for_one_tensor_and_can_be_finished_after_a_failure() {
    simulated("64MiB context=0", || {
        let model = [16, 8, 16].map(|size| mebibytes(size).requires_grad_(true));
        assert_eq!(added_peak(|| model.half()), 8 * MIB);
        assert_eq!(memory_summary().bytes_of(Role::Parameter), 20 * MIB);

        failure(ErrorKind::OutOfMemory, || model.double());
        model.cpu();
        assert_eq!(tensor_bytes(), 0);
        model.float();
        model.to(&Device::current());
        assert_eq!(memory_summary().bytes_of(Role::Parameter), 40 * MIB);
        assert_eq!(who!(model).holders[0].freed_if_dropped, 40 * MIB);
    });
}

#[test]
fn a_pointer_converts_as_what_it_points_to() {
    with_values(|| {
        let tensor = std::sync::Arc::new(Tensor::ones([2]));
        assert_eq!([tensor.half().dtype(), tensor.dtype()], [DType::F16, DType::F32]);
        let layers: Vec<Box<dyn Forward>> = vec![Box::new(nn::Linear::new(2, 2))];
        layers[0].half();
        assert_eq!(layers.parameters()[0].dtype(), DType::F16);
        layers.double();
        assert_eq!(layers.parameters()[0].dtype(), DType::F64);
    });
}
