//! The launches over tensors of four dimensions: pooling, resampling and attention.

use super::arguments::{AttendArguments, Images, PoolArguments, ResampleArguments, THREADS, Teams};
use super::launch::{Queue, Queued, for_dtype};
use crate::{Attention, AttentionPass, DType, Reduction, Resampling, View, Window};

fn thread_for_each(out: &View<'_>) -> [u64; 2] {
    [(out.layout.numel() as u64).div_ceil(THREADS), 1]
}

impl Queue<'_> {
    fn images(&self, view: &View<'_>) -> Images {
        let [sizes, strides] = [&view.layout.shape, &view.layout.strides]
            .map(|dims| std::array::from_fn(|dim| dims[dim] as u64));
        Images { elements: self.elements(view), sizes, strides }
    }

    /// The maxima with their indices, or else the means.
    pub(super) fn pool(
        &self,
        window: &Window,
        input: &View<'_>,
        out: &View<'_>,
        indices: Option<&View<'_>>,
    ) -> Queued {
        let (reduction, name) = match indices {
            Some(_) => (Reduction::Max, for_dtype!("max_pool", out.dtype)),
            None => (Reduction::Mean, for_dtype!("avg_pool", out.dtype)),
        };
        // One thread for a whole image would leave the card idle.
        if window.size == input.layout.shape[2..]
            && window.padding == [0; 2]
            && window.dilation == [1; 2]
        {
            return self.reduce(reduction, input, 2, out, indices);
        }
        self.slide(name, window, input, out, indices)
    }

    pub(super) fn slide(
        &self,
        name: &'static str,
        window: &Window,
        input: &View<'_>,
        out: &View<'_>,
        indices: Option<&View<'_>>,
    ) -> Queued {
        let [size, stride, padding, dilation] =
            [window.size, window.stride, window.padding, window.dilation]
                .map(|pair| pair.map(|value| value as u64));
        assert!(indices.is_none_or(|indices| indices.layout.steps_like(&out.layout)));
        let indices = indices.map_or(0, |indices| self.cuda.address(indices));
        let (input, images) = (self.images(input), self.images(out));
        let arguments =
            PoolArguments { size, stride, padding, dilation, input, out: images, indices };
        self.launch(name, thread_for_each(out), &arguments)
    }

    pub(super) fn resample(&self, resampling: &Resampling<'_>) -> Queued {
        let Resampling { sampling, scale, transposed, original, resized } = resampling;
        let (input, out) = if *transposed { (resized, original) } else { (original, resized) };
        let arguments = ResampleArguments {
            sampling: *sampling as u64,
            transposed: (*transposed).into(),
            scale: *scale,
            input: self.images(input),
            out: self.images(out),
        };
        self.launch("resample", thread_for_each(out), &arguments)
    }

    pub(super) fn attend(&self, attention: &Attention<'_>) -> Queued {
        let [query, key, value, log_sums, out] = [
            &attention.query,
            &attention.key,
            &attention.value,
            &attention.log_sums,
            &attention.out,
        ]
        .map(|view| self.images(view));
        let [result, grad] = attention
            .result_and_grad
            .as_ref()
            .map(|views| views.each_ref().map(|view| self.images(view)))
            .unwrap_or_default();
        let dtype = attention.query.dtype;
        let (name, summed) = match attention.pass {
            AttentionPass::LogSums => (for_dtype!("attend_log_sums", dtype), key),
            AttentionPass::Result => (for_dtype!("attend", dtype), value),
            AttentionPass::QueryGrad => (for_dtype!("attend", dtype), key),
            AttentionPass::KeyGrad => (for_dtype!("attend", dtype), query),
            AttentionPass::ValueGrad => (for_dtype!("attend", dtype), grad),
        };
        let columns = out.sizes[3].next_power_of_two().min(THREADS);
        let arguments = AttendArguments {
            pass: attention.pass as u64,
            causal: attention.causal.into(),
            scale: attention.scale,
            kept_share: attention.kept_share,
            state: attention.state,
            bias: attention.bias.as_ref().map(|bias| self.images(bias)).unwrap_or_default(),
            teams: Teams { width: THREADS / columns, adjacent: 0 },
            query,
            key,
            value,
            log_sums,
            result,
            grad,
            summed,
            out,
        };
        self.launch(
            name,
            [out.sizes[..3].iter().product(), out.sizes[3].div_ceil(columns)],
            &arguments,
        )
    }
}
