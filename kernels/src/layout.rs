//! Where a tensor's elements lie in its buffer.

use smallvec::SmallVec;

/// The most dimensions that a tensor can have.
pub const MAX_RANK: usize = 12;

/// One number for each dimension.
pub type Dims = SmallVec<[usize; 4]>;

/// A shape with its strides and offset, all counted in elements.
#[derive(Debug, PartialEq, Eq, Default)]
pub struct Layout {
    /// The size of each dimension.
    pub shape: Dims,
    /// The distance between neighbours in each dimension; 0 where it is broadcast.
    pub strides: Dims,
    /// The place of the first element.
    pub offset: usize,
}

impl Clone for Layout {
    /// A derived clone would push each number singly, and a simulated step makes thousands.
    fn clone(&self) -> Self {
        let Self { shape, strides, offset } = self;
        Self { shape: Dims::from_slice(shape), strides: Dims::from_slice(strides), offset: *offset }
    }
}

impl Layout {
    /// The row-major layout of a shape.
    pub fn contiguous(shape: &[usize]) -> Self {
        Self::in_order(shape, 0..shape.len())
    }

    /// A layout without gaps whose dimensions, outermost first, are `order`.
    pub fn in_order(shape: &[usize], order: impl DoubleEndedIterator<Item = usize>) -> Self {
        let mut strides = Dims::from_elem(0, shape.len());
        let mut stride = 1usize;
        for dim in order.rev() {
            strides[dim] = stride;
            stride = stride.saturating_mul(shape[dim].max(1));
        }
        Self { shape: Dims::from_slice(shape), strides, offset: 0 }
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn numel(&self) -> usize {
        self.shape.iter().fold(1, |count, &size| count.saturating_mul(size))
    }

    /// The distance from the first element to just past the last.
    pub fn span(&self) -> usize {
        if self.shape.contains(&0) {
            return 0;
        }
        let reach = |(size, stride): (usize, usize)| (size - 1).saturating_mul(stride);
        self.axes().map(reach).fold(1, usize::saturating_add)
    }

    /// The size and the stride of each dimension.
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// The dimensions, with the largest stride first.
    pub fn memory_order(&self) -> Dims {
        let mut order: Dims = (0..self.rank()).collect();
        order.sort_by_key(|&dim| std::cmp::Reverse(self.strides[dim]));
        order
    }

    /// Whether the elements are in row-major order without gaps.
    pub fn is_contiguous(&self) -> bool {
        let mut expected = 1usize;
        let has_no_gap = |(size, stride): (usize, usize)| {
            let is_right = size == 1 || stride == expected;
            expected = expected.saturating_mul(size);
            is_right
        };
        self.axes().rev().all(has_no_gap) || self.shape.contains(&0)
    }

    /// Whether the elements fill their span once each, in any order of dimensions.
    pub fn is_dense(&self) -> bool {
        self.is_contiguous() || self.permuted(&self.memory_order()).is_contiguous()
    }

    /// Whether several elements share one place, as after `expand`.
    pub fn is_broadcast(&self) -> bool {
        self.numel() > 0 && self.axes().any(|(size, stride)| size > 1 && stride == 0)
    }

    /// Whether `other`, of the same shape, has the same strides wherever they matter.
    pub fn steps_like(&self, other: &Self) -> bool {
        let mut pairs = self.axes().zip(&other.strides);
        self.numel() == 0 || pairs.all(|((size, ours), &theirs)| size == 1 || ours == theirs)
    }

    /// The dimensions in `order`. Leaving one out selects its first entry.
    pub fn permuted(&self, order: &[usize]) -> Self {
        Self {
            shape: order.iter().map(|&dim| self.shape[dim]).collect(),
            strides: order.iter().map(|&dim| self.strides[dim]).collect(),
            offset: self.offset,
        }
    }

    /// The same elements with `dims` as the last dimensions.
    pub fn with_last(&self, dims: &[usize]) -> Self {
        if dims.is_empty() {
            return self.clone();
        }
        let others = (0..self.rank()).filter(|dim| !dims.contains(dim));
        self.permuted(&others.chain(dims.iter().copied()).collect::<Dims>())
    }

    /// `length` entries of one dimension, from `start`.
    pub fn narrowed(&self, dim: usize, start: usize, length: usize) -> Self {
        let mut layout = self.clone();
        layout.shape[dim] = length;
        layout.offset += start * self.strides[dim];
        layout
    }

    /// The same elements with a new dimension of size 1.
    pub fn unsqueezed(&self, dim: usize) -> Self {
        let mut layout = self.clone();
        let stride = self.axes().nth(dim).map_or(1, |(size, stride)| size * stride);
        layout.shape.insert(dim, 1);
        layout.strides.insert(dim, stride);
        layout
    }

    /// The elements repeated to fill `shape`, if the rules of broadcasting allow it.
    pub fn broadcast_to(&self, shape: &[usize]) -> Option<Self> {
        let added = shape.len().checked_sub(self.rank())?;
        let mut strides = Dims::from_elem(0, shape.len());
        let wanted = shape.iter().zip(&mut strides).skip(added);
        for ((size, stride), (&wanted_size, new_stride)) in self.axes().zip(wanted) {
            if size == wanted_size {
                *new_stride = stride;
            } else if size != 1 {
                return None;
            }
        }
        Some(Self { shape: Dims::from_slice(shape), strides, offset: self.offset })
    }

    /// The same elements under a shape of as many, if that needs no copy.
    pub fn viewed_as(&self, shape: &[usize]) -> Option<Self> {
        let mut layout = Self { offset: self.offset, ..Self::contiguous(shape) };
        if self.is_contiguous() {
            return Some(layout);
        }

        // Each new dimension has to fit into a run of old ones that step evenly.
        let mut old_axes = self.axes().rev().filter(|&(size, _)| size != 1);
        // The part of the current run that no new dimension has taken yet.
        let mut run_size = 1;
        let mut run_stride = 1;
        for (dim, &size) in shape.iter().enumerate().rev() {
            while run_size % size != 0 {
                let (old_size, old_stride) = old_axes.next()?;
                if run_size == 1 {
                    run_stride = old_stride;
                } else if old_stride != run_size * run_stride {
                    return None;
                }
                run_size *= old_size;
            }
            layout.strides[dim] = run_stride;
            run_size /= size;
            run_stride *= size;
        }
        Some(layout)
    }

    /// The place of each element, in row-major order.
    pub fn offsets(&self) -> impl Iterator<Item = usize> {
        (0..self.numel()).map(|index| self.offset_of(index))
    }

    /// The place of the element that is number `index` in row-major order.
    pub fn offset_of(&self, mut index: usize) -> usize {
        let mut offset = self.offset;
        for (size, stride) in self.axes().rev() {
            offset += index % size * stride;
            index /= size;
        }
        offset
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_view_exists_exactly_where_strides_can_describe_it() {
        let whole = Layout::contiguous(&[4, 3, 4]);
        let sources = [
            whole.narrowed(0, 1, 2),
            whole.narrowed(2, 1, 2),
            whole.narrowed(0, 0, 2).permuted(&[2, 0, 1]),
            Layout::contiguous(&[3, 1]).broadcast_to(&[2, 3, 4]).unwrap(),
        ];
        let shapes: [&[usize]; 7] =
            [&[24], &[12, 2], &[2, 12], &[4, 6], &[6, 1, 4], &[2, 2, 3, 2], &[8, 3]];
        for source in &sources {
            let places: Vec<_> = source.offsets().collect();
            for shape in shapes {
                let mut only_candidate = Layout::contiguous(shape);
                only_candidate.offset = source.offset;
                for stride in &mut only_candidate.strides {
                    *stride = places.get(*stride).map_or(0, |place| place - source.offset);
                }
                let exists = only_candidate.offsets().eq(places.iter().copied());
                let expected = exists.then(|| places.clone());
                let found = source.viewed_as(shape).map(|view| view.offsets().collect());
                assert_eq!(found, expected, "{source:?} as {shape:?}");
            }
        }
    }
}
