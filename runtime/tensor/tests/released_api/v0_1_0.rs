//! All that `oomph-runtime` documented in one release. `tests/compatibility/record_api.py` wrote
//! this file, which must not be edited.
//!
//! Each function stands for the item of its name and has its signature, with `this` for `self`.
//! A type that has no path under `oomph` is left out of a signature.

mod in_oomph {
    mod names {
        use oomph::{
            AllocatorConfig, AttentionOptions, Axes, Card, ConvOptions, CrossEntropyOptions, DType,
            Device, DriverMemory, Element, Error, ErrorKind, Holds, HostMemory, Interpolation,
            MemoryStats, Operand, Origin, Phase, Policy, PoolOptions, PoolStats, Progress,
            Reduction, Refusal, Role, Scalar, Site, Size, Size2, Stat, Tensor, Tracer, advise,
            assert_no_leak, autocast, autograd, catch, checkpoint, data, display, empty_cache,
            enable_grad, fit, half, host_memory, is_grad_enabled, leak_check, leak_check_with,
            manual_seed, mark, max_memory_allocated, max_memory_reserved, memory_allocated,
            memory_reserved, memory_stats, memory_summary, models, ndarray, nn, no_grad, optim,
            peak, prelude, progress, report, reset_peak, save_on_cpu, segments, set_allocator,
            set_device, since_mark, snapshot, timeline, timeline_since_mark, units, who, why,
        };
    }

    mod allocator_config {
        fn from_env() {
            let _ = oomph::AllocatorConfig::from_env();
        }
        fn with_tie_break() {
            let _ = oomph::AllocatorConfig::with_tie_break;
        }
        fn policy(this: &oomph::AllocatorConfig) -> oomph::Policy {
            oomph::AllocatorConfig::policy(this)
        }
        implements!(oomph::AllocatorConfig: Clone + Default + PartialEq + Send + Sync +
            std::fmt::Debug + std::fmt::Display + std::str::FromStr);
    }

    mod attention_options {
        fn causal(this: oomph::AttentionOptions, causal: bool) -> oomph::AttentionOptions {
            oomph::AttentionOptions::causal(this, causal)
        }
        fn mask(this: oomph::AttentionOptions, mask: &oomph::Tensor) -> oomph::AttentionOptions {
            oomph::AttentionOptions::mask(this, mask)
        }
        fn dropout(this: oomph::AttentionOptions, dropout: f64) -> oomph::AttentionOptions {
            oomph::AttentionOptions::dropout(this, dropout)
        }
        fn scale(this: oomph::AttentionOptions, scale: f64) -> oomph::AttentionOptions {
            oomph::AttentionOptions::scale(this, scale)
        }
        fn written_out(
            this: oomph::AttentionOptions,
            written_out: bool,
        ) -> oomph::AttentionOptions {
            oomph::AttentionOptions::written_out(this, written_out)
        }
        implements!(oomph::AttentionOptions: Clone + Default + Send + Sync + std::fmt::Debug);
    }

    mod axes {
        implements!(oomph::Axes: Clone + Send + Sync + std::fmt::Debug);
        implements!(for ['any] oomph::Axes: From<&'any [isize]>);
        implements!(for [const N: usize] oomph::Axes: From<[isize; N]>);
        implements!(oomph::Axes: From<isize>);
    }

    mod card {
        fn its_fields(this: &oomph::Card) {
            let oomph::Card { name, capacity, context, workspace, .. } = this;
            let _: &String = name;
            let _: &u64 = capacity;
            let _: &u64 = context;
            let _: &u64 = workspace;
        }
        fn all() -> impl Iterator<Item = oomph::Card> {
            oomph::Card::all()
        }
        fn workspace_for(hopper: bool) -> u64 {
            oomph::Card::workspace_for(hopper)
        }
        fn has_bf16(this: &oomph::Card) -> bool {
            oomph::Card::has_bf16(this)
        }
        fn is_named(this: &oomph::Card) -> bool {
            oomph::Card::is_named(this)
        }
        implements!(oomph::Card: Clone + Eq + PartialEq + Send + Sync + std::fmt::Debug +
            std::str::FromStr);
    }

    mod conv_options {
        fn stride(this: oomph::ConvOptions, stride: impl Into<oomph::Size2>) -> oomph::ConvOptions {
            oomph::ConvOptions::stride(this, stride)
        }
        fn padding(
            this: oomph::ConvOptions,
            padding: impl Into<oomph::Size2>,
        ) -> oomph::ConvOptions {
            oomph::ConvOptions::padding(this, padding)
        }
        fn dilation(
            this: oomph::ConvOptions,
            dilation: impl Into<oomph::Size2>,
        ) -> oomph::ConvOptions {
            oomph::ConvOptions::dilation(this, dilation)
        }
        fn groups(this: oomph::ConvOptions, groups: usize) -> oomph::ConvOptions {
            oomph::ConvOptions::groups(this, groups)
        }
        fn output_padding(
            this: oomph::ConvOptions,
            padding: impl Into<oomph::Size2>,
        ) -> oomph::ConvOptions {
            oomph::ConvOptions::output_padding(this, padding)
        }
        implements!(oomph::ConvOptions: Clone + Copy + Default + Eq + PartialEq + Send + Sync +
            std::fmt::Debug);
    }

    mod cross_entropy_options {
        fn reduction(
            this: oomph::CrossEntropyOptions,
            reduction: oomph::Reduction,
        ) -> oomph::CrossEntropyOptions {
            oomph::CrossEntropyOptions::reduction(this, reduction)
        }
        fn ignore_index(
            this: oomph::CrossEntropyOptions,
            ignore_index: i64,
        ) -> oomph::CrossEntropyOptions {
            oomph::CrossEntropyOptions::ignore_index(this, ignore_index)
        }
        fn label_smoothing(
            this: oomph::CrossEntropyOptions,
            label_smoothing: f64,
        ) -> oomph::CrossEntropyOptions {
            oomph::CrossEntropyOptions::label_smoothing(this, label_smoothing)
        }
        fn weight(
            this: oomph::CrossEntropyOptions,
            weight: &oomph::Tensor,
        ) -> oomph::CrossEntropyOptions {
            oomph::CrossEntropyOptions::weight(this, weight)
        }
        implements!(oomph::CrossEntropyOptions: Clone + Default + Send + Sync +
            std::fmt::Debug);
    }

    mod dtype {
        fn its_variants(this: &oomph::DType) {
            match this {
                oomph::DType::Bool => {}
                oomph::DType::U8 => {}
                oomph::DType::I64 => {}
                oomph::DType::F16 => {}
                oomph::DType::BF16 => {}
                oomph::DType::F32 => {}
                oomph::DType::F64 => {}
                _ => {}
            }
        }
        fn size(this: oomph::DType) -> usize {
            oomph::DType::size(this)
        }
        fn name(this: oomph::DType) -> &'static str {
            oomph::DType::name(this)
        }
        fn is_floating_point(this: oomph::DType) -> bool {
            oomph::DType::is_floating_point(this)
        }
        fn promote(this: oomph::DType, other: oomph::DType) -> oomph::DType {
            oomph::DType::promote(this, other)
        }
        implements!(oomph::DType: Clone + Copy + Eq + PartialEq + Send + Sync + std::fmt::Debug
            + std::fmt::Display + std::hash::Hash);
    }

    mod device {
        fn new(name: &str) -> Result<oomph::Device, oomph::Error> {
            oomph::Device::new(name)
        }
        fn fresh(this: &oomph::Device) -> oomph::Device {
            oomph::Device::fresh(this)
        }
        fn shared(name: &str) -> Result<oomph::Device, oomph::Error> {
            oomph::Device::shared(name)
        }
        fn cpu() -> oomph::Device {
            oomph::Device::cpu()
        }
        fn host(this: &oomph::Device) -> oomph::Device {
            oomph::Device::host(this)
        }
        fn current() -> oomph::Device {
            oomph::Device::current()
        }
        fn synchronize(this: &oomph::Device) {
            oomph::Device::synchronize(this)
        }
        fn gpu_name<'this>(this: &'this oomph::Device) -> Option<&'this str> {
            oomph::Device::gpu_name(this)
        }
        fn scope<T>(this: &oomph::Device, body: impl FnOnce() -> T) -> T {
            oomph::Device::scope::<T>(this, body)
        }
        fn card<'this>(this: &'this oomph::Device) -> Option<&'this oomph::Card> {
            oomph::Device::card(this)
        }
        fn is_simulated(this: &oomph::Device) -> bool {
            oomph::Device::is_simulated(this)
        }
        fn allocator(this: &oomph::Device) -> oomph::AllocatorConfig {
            oomph::Device::allocator(this)
        }
        implements!(oomph::Device: Clone + Eq + PartialEq + Send + Sync + oomph::Holds +
            std::fmt::Debug + std::fmt::Display);
    }

    mod driver_memory {
        fn its_fields(this: &oomph::DriverMemory) {
            let oomph::DriverMemory { capacity, free } = this;
            let _: &u64 = capacity;
            let _: &u64 = free;
        }
        fn room(this: &oomph::DriverMemory, reserved: u64) -> u64 {
            oomph::DriverMemory::room(this, reserved)
        }
        fn outside(this: &oomph::DriverMemory, reserved: u64) -> u64 {
            oomph::DriverMemory::outside(this, reserved)
        }
        implements!(oomph::DriverMemory: Clone + Copy + Eq + PartialEq + Send + Sync +
            serde::Serialize + std::fmt::Debug);
    }

    mod element {
        fn dtype<This: oomph::Element>() -> oomph::DType {
            <This as oomph::Element>::DTYPE
        }
        fn supertrait_1<This: oomph::Element>(this: This) -> impl Copy {
            this
        }
        implements!(u8: oomph::Element);
        implements!(i64: oomph::Element);
        implements!(oomph::half::f16: oomph::Element);
        implements!(oomph::half::bf16: oomph::Element);
        implements!(f32: oomph::Element);
        implements!(f64: oomph::Element);
        implements!(bool: oomph::Element);
    }

    mod error {
        fn kind(this: &oomph::Error) -> oomph::ErrorKind {
            oomph::Error::kind(this)
        }
        fn site<'this>(this: &'this oomph::Error) -> Option<&'this oomph::Site> {
            oomph::Error::site(this)
        }
        fn out_of_memory<'this>(
            this: &'this oomph::Error,
        ) -> Option<&'this oomph::report::OutOfMemory> {
            oomph::Error::out_of_memory(this)
        }
        implements!(oomph::Error: Clone + Send + Sync + oomph::Holds + oomph::report::Report +
            serde::Serialize + std::error::Error + std::fmt::Debug + std::fmt::Display);
        implements!(oomph::Error: From<Box<oomph::report::OutOfMemory>>);
    }

    mod error_kind {
        fn its_variants(this: &oomph::ErrorKind) {
            match this {
                oomph::ErrorKind::OutOfMemory => {}
                oomph::ErrorKind::MemoryLeak => {}
                oomph::ErrorKind::InvalidShape => {}
                oomph::ErrorKind::InvalidDType => {}
                oomph::ErrorKind::InvalidIndex => {}
                oomph::ErrorKind::InvalidInput => {}
                oomph::ErrorKind::Device => {}
                oomph::ErrorKind::Autograd => {}
                oomph::ErrorKind::File => {}
                oomph::ErrorKind::Interrupted => {}
                _ => {}
            }
        }
        implements!(oomph::ErrorKind: Clone + Copy + Eq + PartialEq + Send + Sync +
            serde::Serialize + std::fmt::Debug);
    }

    mod holds {
        fn show_holdings<This: oomph::Holds>(this: &This, tracer: &mut oomph::Tracer) {
            <This as oomph::Holds>::show_holdings(this, tracer)
        }
        fn as_object(_: &dyn oomph::Holds) {}
        implements!(dyn oomph::nn::Module: oomph::Holds);
        implements!(dyn oomph::nn::Module + Send + Sync: oomph::Holds);
        implements!(for [I: ?Sized, O] dyn oomph::nn::Forward<I, O>: oomph::Holds);
        implements!(for [I: ?Sized, O] dyn oomph::nn::Forward<I, O> + Send + Sync:
            oomph::Holds);
        implements!(dyn oomph::optim::Optimizer: oomph::Holds);
        implements!(dyn oomph::optim::Optimizer + Send: oomph::Holds);
        implements!(for [T: oomph::Holds, const N: usize] [T; N]: oomph::Holds);
        implements!(for [T: oomph::Holds] [T]: oomph::Holds);
        implements!(for [T: oomph::Holds] Vec<T>: oomph::Holds);
        implements!(for [T: oomph::Holds] std::collections::VecDeque<T>: oomph::Holds);
        implements!(for [T: oomph::Holds] std::collections::BinaryHeap<T>: oomph::Holds);
        implements!(for [T: oomph::Holds, S] std::collections::HashSet<T, S>: oomph::Holds);
        implements!(for [T: oomph::Holds] std::collections::LinkedList<T>: oomph::Holds);
        implements!(for [T: oomph::Holds] std::collections::BTreeSet<T>: oomph::Holds);
        implements!(for [T: oomph::Holds, D: oomph::ndarray::Dimension] oomph::ndarray::Array<T,
            D>: oomph::Holds);
        implements!(for [K: oomph::Holds, V: oomph::Holds, S] std::collections::HashMap<K, V,
            S>: oomph::Holds);
        implements!(for [K: oomph::Holds, V: oomph::Holds] std::collections::BTreeMap<K, V>:
            oomph::Holds);
        implements!(for [T: oomph::Holds] Option<T>: oomph::Holds);
        implements!(for [T: oomph::Holds, E] Result<T, E>: oomph::Holds);
        implements!(for [T: oomph::Holds] std::cell::OnceCell<T>: oomph::Holds);
        implements!(for [T: oomph::Holds] std::sync::OnceLock<T>: oomph::Holds);
        implements!(for [T: oomph::Holds + ?Sized] Box<T>: oomph::Holds);
        implements!(for [T: oomph::Holds + ?Sized] std::sync::Arc<T>: oomph::Holds);
        implements!(for [T: oomph::Holds + ?Sized] std::rc::Rc<T>: oomph::Holds);
        implements!(for [T: oomph::Holds + ?Sized] std::cell::RefCell<T>: oomph::Holds);
        implements!(for [T: oomph::Holds + ?Sized] std::sync::Mutex<T>: oomph::Holds);
        implements!(for [T: oomph::Holds + ?Sized] std::sync::RwLock<T>: oomph::Holds);
        implements!(for [T] std::cell::Cell<T>: oomph::Holds);
        implements!(for [T] std::sync::mpsc::Receiver<T>: oomph::Holds);
        implements!(for [T] std::thread::JoinHandle<T>: oomph::Holds);
        implements!(std::path::PathBuf: oomph::Holds);
        implements!(std::ffi::OsString: oomph::Holds);
        implements!(for [T: ?Sized] std::rc::Weak<T>: oomph::Holds);
        implements!(for [T: ?Sized] std::sync::Weak<T>: oomph::Holds);
        implements!(for [T: ?Sized] std::marker::PhantomData<T>: oomph::Holds);
        implements!(for [T] std::sync::mpsc::Sender<T>: oomph::Holds);
        implements!(for [T] std::sync::mpsc::SyncSender<T>: oomph::Holds);
        implements!(for [T] std::ops::Range<T>: oomph::Holds);
        implements!(for [T] std::ops::RangeInclusive<T>: oomph::Holds);
        implements!((): oomph::Holds);
        implements!(f32: oomph::Holds);
        implements!(f64: oomph::Holds);
        implements!(oomph::half::f16: oomph::Holds);
        implements!(oomph::half::bf16: oomph::Holds);
        implements!(std::time::Duration: oomph::Holds);
        implements!(std::time::Instant: oomph::Holds);
        implements!(std::time::SystemTime: oomph::Holds);
        implements!(std::path::Path: oomph::Holds);
        implements!(std::cmp::Ordering: oomph::Holds);
        implements!(std::fs::File: oomph::Holds);
        implements!(std::sync::atomic::AtomicBool: oomph::Holds);
        implements!(std::sync::atomic::AtomicUsize: oomph::Holds);
        implements!(std::sync::atomic::AtomicU64: oomph::Holds);
        implements!(oomph::DType: oomph::Holds);
        implements!(oomph::Role: oomph::Holds);
        implements!(bool: oomph::Holds);
        implements!(char: oomph::Holds);
        implements!(str: oomph::Holds);
        implements!(u8: oomph::Holds);
        implements!(u16: oomph::Holds);
        implements!(u32: oomph::Holds);
        implements!(u64: oomph::Holds);
        implements!(u128: oomph::Holds);
        implements!(usize: oomph::Holds);
        implements!(i8: oomph::Holds);
        implements!(i16: oomph::Holds);
        implements!(i32: oomph::Holds);
        implements!(i64: oomph::Holds);
        implements!(i128: oomph::Holds);
        implements!(isize: oomph::Holds);
        implements!(String: oomph::Holds);
        implements!(for ['any, T: oomph::Holds + ?Sized] &'any T: oomph::Holds);
        implements!(for [A: oomph::Holds] (A,): oomph::Holds);
        implements!(for [A: oomph::Holds, B: oomph::Holds] (A, B,): oomph::Holds);
        implements!(for [A: oomph::Holds, B: oomph::Holds, C: oomph::Holds] (A, B, C,):
            oomph::Holds);
        implements!(for [A: oomph::Holds, B: oomph::Holds, C: oomph::Holds, D: oomph::Holds] (A,
            B, C, D,): oomph::Holds);
        implements!(for [A: oomph::Holds, B: oomph::Holds, C: oomph::Holds, D: oomph::Holds, E:
            oomph::Holds] (A, B, C, D, E,): oomph::Holds);
        implements!(for [A: oomph::Holds, B: oomph::Holds, C: oomph::Holds, D: oomph::Holds, E:
            oomph::Holds, F: oomph::Holds] (A, B, C, D, E, F,): oomph::Holds);
        implements!(for [A: oomph::Holds, B: oomph::Holds, C: oomph::Holds, D: oomph::Holds, E:
            oomph::Holds, F: oomph::Holds, G: oomph::Holds] (A, B, C, D, E, F, G,):
            oomph::Holds);
        implements!(for [A: oomph::Holds, B: oomph::Holds, C: oomph::Holds, D: oomph::Holds, E:
            oomph::Holds, F: oomph::Holds, G: oomph::Holds, H: oomph::Holds] (A, B, C,
            D, E, F, G, H,): oomph::Holds);
    }

    mod host_memory {
        fn its_fields(this: &oomph::HostMemory) {
            let oomph::HostMemory { heap_bytes, resident_bytes, tensor_bytes, .. } = this;
            let _: &Option<u64> = heap_bytes;
            let _: &Option<u64> = resident_bytes;
            let _: &u64 = tensor_bytes;
        }
        fn in_use(this: &oomph::HostMemory) -> u64 {
            oomph::HostMemory::in_use(this)
        }
        implements!(oomph::HostMemory: Clone + Copy + Default + Eq + PartialEq + Send + Sync +
            serde::Serialize + std::fmt::Debug);
    }

    mod interpolation {
        fn its_variants(this: &oomph::Interpolation) {
            match this {
                oomph::Interpolation::Nearest => {}
                oomph::Interpolation::Bilinear => {}
                oomph::Interpolation::BilinearAlignCorners => {}
                _ => {}
            }
        }
        implements!(oomph::Interpolation: Clone + Copy + Eq + PartialEq + Send + Sync +
            std::fmt::Debug);
    }

    mod memory_stats {
        fn its_fields(this: &oomph::MemoryStats) {
            let oomph::MemoryStats {
                allocated_bytes,
                active_bytes,
                requested_bytes,
                reserved_bytes,
                inactive_split_bytes,
                allocation,
                active,
                segment,
                inactive_split,
                oversize_allocations,
                oversize_segments,
                num_alloc_retries,
                num_ooms,
                num_sync_all_streams,
                num_device_alloc,
                num_device_free,
                max_split_size,
                ..
            } = this;
            let _: &oomph::PoolStats = allocated_bytes;
            let _: &oomph::PoolStats = active_bytes;
            let _: &oomph::PoolStats = requested_bytes;
            let _: &oomph::PoolStats = reserved_bytes;
            let _: &oomph::PoolStats = inactive_split_bytes;
            let _: &oomph::PoolStats = allocation;
            let _: &oomph::PoolStats = active;
            let _: &oomph::PoolStats = segment;
            let _: &oomph::PoolStats = inactive_split;
            let _: &oomph::Stat = oversize_allocations;
            let _: &oomph::Stat = oversize_segments;
            let _: &u64 = num_alloc_retries;
            let _: &u64 = num_ooms;
            let _: &u64 = num_sync_all_streams;
            let _: &u64 = num_device_alloc;
            let _: &u64 = num_device_free;
            let _: &Option<u64> = max_split_size;
        }
        fn to_map(this: &oomph::MemoryStats) -> std::collections::BTreeMap<String, i64> {
            oomph::MemoryStats::to_map(this)
        }
        implements!(oomph::MemoryStats: Clone + Default + Eq + PartialEq + Send + Sync +
            serde::Serialize + std::fmt::Debug);
    }

    mod operand {
        implements!(oomph::Operand: Clone + Send + Sync + std::fmt::Debug);
        implements!(for ['any] oomph::Operand: From<&'any &'any oomph::Tensor>);
        implements!(for ['any] oomph::Operand: From<&'any oomph::Tensor>);
        implements!(for [T: Into<oomph::Scalar>] oomph::Operand: From<T>);
        implements!(oomph::Operand: From<oomph::Tensor>);
    }

    mod origin {
        fn its_fields(this: &oomph::Origin) {
            let oomph::Origin {
                shape,
                dtype,
                role,
                operation,
                phase,
                module,
                site,
                broadcast_from,
                ..
            } = this;
            let _: &Vec<usize> = shape;
            let _: &&'static str = dtype;
            let _: &oomph::Role = role;
            let _: &&'static str = operation;
            let _: &oomph::Phase = phase;
            let _: &Option<std::sync::Arc<str>> = module;
            let _: &Option<oomph::Site> = site;
            let _: &Vec<Vec<usize>> = broadcast_from;
        }
        fn tensor(this: &oomph::Origin) -> String {
            oomph::Origin::tensor(this)
        }
        implements!(oomph::Origin: Clone + Default + Eq + PartialEq + Send + Sync +
            serde::Serialize + std::fmt::Debug + std::hash::Hash);
    }

    mod phase {
        fn its_variants(this: &oomph::Phase) {
            match this {
                oomph::Phase::Forward => {}
                oomph::Phase::Backward => {}
                oomph::Phase::Optimizer => {}
                _ => {}
            }
        }
        implements!(oomph::Phase: Clone + Copy + Default + Eq + Ord + PartialEq + PartialOrd +
            Send + Sync + serde::Serialize + std::fmt::Debug + std::hash::Hash);
    }

    mod policy {
        fn its_variants(this: &oomph::Policy) {
            match this {
                oomph::Policy::Native => {}
                oomph::Policy::Exact => {}
                oomph::Policy::None => {}
                _ => {}
            }
        }
        implements!(oomph::Policy: Clone + Copy + Default + Eq + PartialEq + Send + Sync +
            std::fmt::Debug);
    }

    mod pool_options {
        fn new(size: impl Into<oomph::Size2>) -> oomph::PoolOptions {
            oomph::PoolOptions::new(size)
        }
        fn stride(this: oomph::PoolOptions, stride: impl Into<oomph::Size2>) -> oomph::PoolOptions {
            oomph::PoolOptions::stride(this, stride)
        }
        fn padding(
            this: oomph::PoolOptions,
            padding: impl Into<oomph::Size2>,
        ) -> oomph::PoolOptions {
            oomph::PoolOptions::padding(this, padding)
        }
        fn dilation(
            this: oomph::PoolOptions,
            dilation: impl Into<oomph::Size2>,
        ) -> oomph::PoolOptions {
            oomph::PoolOptions::dilation(this, dilation)
        }
        fn ceil_mode(this: oomph::PoolOptions, ceil_mode: bool) -> oomph::PoolOptions {
            oomph::PoolOptions::ceil_mode(this, ceil_mode)
        }
        implements!(oomph::PoolOptions: Clone + Copy + Eq + PartialEq + Send + Sync +
            std::fmt::Debug);
        implements!(for [T: Into<oomph::Size2>] oomph::PoolOptions: From<T>);
    }

    mod pool_stats {
        fn its_fields(this: &oomph::PoolStats) {
            let oomph::PoolStats { all, large_pool, small_pool } = this;
            let _: &oomph::Stat = all;
            let _: &oomph::Stat = large_pool;
            let _: &oomph::Stat = small_pool;
        }
        implements!(oomph::PoolStats: Clone + Copy + Default + Eq + PartialEq + Send + Sync +
            std::fmt::Debug);
    }

    mod progress {
        fn set_message<I>(this: &oomph::Progress<I>, message: impl Into<String>) {
            oomph::Progress::<I>::set_message(this, message)
        }
        fn with_message<I>(
            this: oomph::Progress<I>,
            message: impl Into<String>,
        ) -> oomph::Progress<I> {
            oomph::Progress::<I>::with_message(this, message)
        }
        implements!(for [I] where [I: Send] oomph::Progress<I>: Send);
        implements!(for [I] where [I: Sync] oomph::Progress<I>: Sync);
        implements!(for [I: Iterator] oomph::Progress<I>: Iterator<Item = I::Item>);
    }

    mod reduction {
        fn its_variants(this: &oomph::Reduction) {
            match this {
                oomph::Reduction::Mean => {}
                oomph::Reduction::Sum => {}
                oomph::Reduction::None => {}
                _ => {}
            }
        }
        implements!(oomph::Reduction: Clone + Copy + Eq + PartialEq + Send + Sync +
            std::fmt::Debug);
    }

    mod refusal {
        fn its_fields(this: &oomph::Refusal) {
            let oomph::Refusal { tried, driver, allowed, allocated, reserved, .. } = this;
            let _: &Option<u64> = tried;
            let _: &oomph::DriverMemory = driver;
            let _: &Option<u64> = allowed;
            let _: &u64 = allocated;
            let _: &u64 = reserved;
        }
        fn outside(this: &oomph::Refusal) -> u64 {
            oomph::Refusal::outside(this)
        }
        fn cached(this: &oomph::Refusal) -> u64 {
            oomph::Refusal::cached(this)
        }
        implements!(oomph::Refusal: Clone + Copy + Eq + PartialEq + Send + Sync +
            serde::Serialize + std::fmt::Debug);
    }

    mod role {
        fn its_variants(this: &oomph::Role) {
            match this {
                oomph::Role::Parameter => {}
                oomph::Role::Gradient => {}
                oomph::Role::OptimizerState => {}
                oomph::Role::Activation => {}
                oomph::Role::Workspace => {}
                oomph::Role::Other => {}
                _ => {}
            }
        }
        fn all() -> &'static [oomph::Role] {
            oomph::Role::ALL
        }
        implements!(oomph::Role: Clone + Copy + Default + Eq + Ord + PartialEq + PartialOrd +
            Send + Sync + serde::Serialize + std::fmt::Debug + std::fmt::Display +
            std::hash::Hash);
    }

    mod scalar {
        fn its_variants(this: &oomph::Scalar) {
            match this {
                oomph::Scalar::Bool { 0: field_0 } => {
                    let _: &bool = field_0;
                }
                oomph::Scalar::Int { 0: field_0 } => {
                    let _: &i64 = field_0;
                }
                oomph::Scalar::Float { 0: field_0 } => {
                    let _: &f64 = field_0;
                }
            }
        }
        fn to_f64(this: oomph::Scalar) -> f64 {
            oomph::Scalar::to_f64(this)
        }
        fn to_i64(this: oomph::Scalar) -> i64 {
            oomph::Scalar::to_i64(this)
        }
        fn dtype(this: oomph::Scalar) -> oomph::DType {
            oomph::Scalar::dtype(this)
        }
        implements!(oomph::Scalar: Clone + Copy + PartialEq + Send + Sync + std::fmt::Debug);
        implements!(oomph::Scalar: From<bool>);
        implements!(oomph::Scalar: From<f32>);
        implements!(oomph::Scalar: From<f64>);
        implements!(oomph::Scalar: From<i32>);
        implements!(oomph::Scalar: From<i64>);
        implements!(oomph::Scalar: From<oomph::half::bf16>);
        implements!(oomph::Scalar: From<oomph::half::f16>);
        implements!(oomph::Scalar: From<u32>);
        implements!(oomph::Scalar: From<u8>);
        implements!(oomph::Scalar: From<usize>);
    }

    mod site {
        fn its_variants(this: &oomph::Site) {
            match this {
                oomph::Site::File { path, line } => {
                    let _: &std::sync::Arc<str> = path;
                    let _: &u32 = line;
                }
                oomph::Site::Cell { cell, line, code } => {
                    let _: &u32 = cell;
                    let _: &u32 = line;
                    let _: &std::sync::Arc<str> = code;
                }
                _ => {}
            }
        }
        fn code<'this>(this: &'this oomph::Site) -> Option<&'this str> {
            oomph::Site::code(this)
        }
        implements!(oomph::Site: Clone + Eq + Ord + PartialEq + PartialOrd + Send + Sync +
            serde::Serialize + std::fmt::Debug + std::fmt::Display + std::hash::Hash);
    }

    mod size {
        fn supertrait_1<This: oomph::Size>(this: This) -> impl Copy {
            this
        }
        fn supertrait_2<This: oomph::Size>(this: This) -> impl std::fmt::Debug {
            this
        }
        fn supertrait_3<This: oomph::Size>(this: This) -> impl std::convert::TryInto<i128> {
            this
        }
        implements!(for [T: Copy + std::fmt::Debug + std::convert::TryInto<i128>] T:
            oomph::Size);
    }

    mod size2 {
        implements!(oomph::Size2: Clone + Copy + Eq + PartialEq + Send + Sync +
            std::fmt::Debug);
        implements!(oomph::Size2: From<(usize, usize,)>);
        implements!(oomph::Size2: From<[usize; 2]>);
        implements!(oomph::Size2: From<usize>);
    }

    mod stat {
        fn its_fields(this: &oomph::Stat) {
            let oomph::Stat { current, peak, allocated, freed } = this;
            let _: &u64 = current;
            let _: &u64 = peak;
            let _: &u64 = allocated;
            let _: &u64 = freed;
        }
        implements!(oomph::Stat: Clone + Copy + Default + Eq + PartialEq + Send + Sync +
            std::fmt::Debug);
    }

    mod tensor {
        fn requires_grad_(this: &oomph::Tensor, requires_grad: bool) -> oomph::Tensor {
            oomph::Tensor::requires_grad_(this, requires_grad)
        }
        fn requires_grad(this: &oomph::Tensor) -> bool {
            oomph::Tensor::requires_grad(this)
        }
        fn is_leaf(this: &oomph::Tensor) -> bool {
            oomph::Tensor::is_leaf(this)
        }
        fn grad_fn(this: &oomph::Tensor) -> Option<&'static str> {
            oomph::Tensor::grad_fn(this)
        }
        fn grad(this: &oomph::Tensor) -> Option<oomph::Tensor> {
            oomph::Tensor::grad(this)
        }
        fn set_grad(this: &oomph::Tensor, grad: Option<oomph::Tensor>) {
            oomph::Tensor::set_grad(this, grad)
        }
        fn detach(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::detach(this)
        }
        fn backward(this: &oomph::Tensor) {
            oomph::Tensor::backward(this)
        }
        fn backward_with(
            this: &oomph::Tensor,
            gradient: Option<&oomph::Tensor>,
            retain_graph: bool,
        ) {
            oomph::Tensor::backward_with(this, gradient, retain_graph)
        }
        fn leaky_relu(this: &oomph::Tensor, slope: f64) -> oomph::Tensor {
            oomph::Tensor::leaky_relu(this, slope)
        }
        fn leaky_relu_(this: &oomph::Tensor, slope: f64) -> oomph::Tensor {
            oomph::Tensor::leaky_relu_(this, slope)
        }
        fn hardtanh(this: &oomph::Tensor, min: f64, max: f64) -> oomph::Tensor {
            oomph::Tensor::hardtanh(this, min, max)
        }
        fn hardtanh_(this: &oomph::Tensor, min: f64, max: f64) -> oomph::Tensor {
            oomph::Tensor::hardtanh_(this, min, max)
        }
        fn relu6(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::relu6(this)
        }
        fn relu6_(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::relu6_(this)
        }
        fn elu(this: &oomph::Tensor, alpha: f64) -> oomph::Tensor {
            oomph::Tensor::elu(this, alpha)
        }
        fn elu_(this: &oomph::Tensor, alpha: f64) -> oomph::Tensor {
            oomph::Tensor::elu_(this, alpha)
        }
        fn gelu(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::gelu(this)
        }
        fn gelu_(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::gelu_(this)
        }
        fn gelu_tanh(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::gelu_tanh(this)
        }
        fn gelu_tanh_(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::gelu_tanh_(this)
        }
        fn silu(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::silu(this)
        }
        fn silu_(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::silu_(this)
        }
        fn softplus(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::softplus(this)
        }
        fn softplus_(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::softplus_(this)
        }
        fn hardsigmoid(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::hardsigmoid(this)
        }
        fn hardsigmoid_(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::hardsigmoid_(this)
        }
        fn hardswish(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::hardswish(this)
        }
        fn hardswish_(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::hardswish_(this)
        }
        fn neg(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::neg(this)
        }
        fn neg_(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::neg_(this)
        }
        fn abs(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::abs(this)
        }
        fn abs_(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::abs_(this)
        }
        fn sign(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::sign(this)
        }
        fn sign_(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::sign_(this)
        }
        fn exp(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::exp(this)
        }
        fn exp_(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::exp_(this)
        }
        fn log(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::log(this)
        }
        fn log_(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::log_(this)
        }
        fn sqrt(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::sqrt(this)
        }
        fn sqrt_(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::sqrt_(this)
        }
        fn tanh(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::tanh(this)
        }
        fn tanh_(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::tanh_(this)
        }
        fn sigmoid(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::sigmoid(this)
        }
        fn sigmoid_(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::sigmoid_(this)
        }
        fn relu(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::relu(this)
        }
        fn relu_(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::relu_(this)
        }
        fn reciprocal(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::reciprocal(this)
        }
        fn reciprocal_(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::reciprocal_(this)
        }
        fn rsqrt(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::rsqrt(this)
        }
        fn rsqrt_(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::rsqrt_(this)
        }
        fn log1p(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::log1p(this)
        }
        fn log1p_(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::log1p_(this)
        }
        fn sin(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::sin(this)
        }
        fn sin_(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::sin_(this)
        }
        fn cos(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::cos(this)
        }
        fn cos_(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::cos_(this)
        }
        fn erf(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::erf(this)
        }
        fn erf_(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::erf_(this)
        }
        fn floor(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::floor(this)
        }
        fn floor_(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::floor_(this)
        }
        fn round(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::round(this)
        }
        fn round_(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::round_(this)
        }
        fn add(this: &oomph::Tensor, other: impl Into<oomph::Operand>) -> oomph::Tensor {
            oomph::Tensor::add(this, other)
        }
        fn add_(this: &oomph::Tensor, other: impl Into<oomph::Operand>) -> oomph::Tensor {
            oomph::Tensor::add_(this, other)
        }
        fn sub(this: &oomph::Tensor, other: impl Into<oomph::Operand>) -> oomph::Tensor {
            oomph::Tensor::sub(this, other)
        }
        fn sub_(this: &oomph::Tensor, other: impl Into<oomph::Operand>) -> oomph::Tensor {
            oomph::Tensor::sub_(this, other)
        }
        fn mul(this: &oomph::Tensor, other: impl Into<oomph::Operand>) -> oomph::Tensor {
            oomph::Tensor::mul(this, other)
        }
        fn mul_(this: &oomph::Tensor, other: impl Into<oomph::Operand>) -> oomph::Tensor {
            oomph::Tensor::mul_(this, other)
        }
        fn div(this: &oomph::Tensor, other: impl Into<oomph::Operand>) -> oomph::Tensor {
            oomph::Tensor::div(this, other)
        }
        fn div_(this: &oomph::Tensor, other: impl Into<oomph::Operand>) -> oomph::Tensor {
            oomph::Tensor::div_(this, other)
        }
        fn pow(this: &oomph::Tensor, other: impl Into<oomph::Operand>) -> oomph::Tensor {
            oomph::Tensor::pow(this, other)
        }
        fn pow_(this: &oomph::Tensor, other: impl Into<oomph::Operand>) -> oomph::Tensor {
            oomph::Tensor::pow_(this, other)
        }
        fn eq(this: &oomph::Tensor, other: impl Into<oomph::Operand>) -> oomph::Tensor {
            oomph::Tensor::eq(this, other)
        }
        fn ne(this: &oomph::Tensor, other: impl Into<oomph::Operand>) -> oomph::Tensor {
            oomph::Tensor::ne(this, other)
        }
        fn lt(this: &oomph::Tensor, other: impl Into<oomph::Operand>) -> oomph::Tensor {
            oomph::Tensor::lt(this, other)
        }
        fn le(this: &oomph::Tensor, other: impl Into<oomph::Operand>) -> oomph::Tensor {
            oomph::Tensor::le(this, other)
        }
        fn gt(this: &oomph::Tensor, other: impl Into<oomph::Operand>) -> oomph::Tensor {
            oomph::Tensor::gt(this, other)
        }
        fn ge(this: &oomph::Tensor, other: impl Into<oomph::Operand>) -> oomph::Tensor {
            oomph::Tensor::ge(this, other)
        }
        fn maximum(this: &oomph::Tensor, other: impl Into<oomph::Operand>) -> oomph::Tensor {
            oomph::Tensor::maximum(this, other)
        }
        fn minimum(this: &oomph::Tensor, other: impl Into<oomph::Operand>) -> oomph::Tensor {
            oomph::Tensor::minimum(this, other)
        }
        fn logical_and(this: &oomph::Tensor, other: impl Into<oomph::Operand>) -> oomph::Tensor {
            oomph::Tensor::logical_and(this, other)
        }
        fn logical_or(this: &oomph::Tensor, other: impl Into<oomph::Operand>) -> oomph::Tensor {
            oomph::Tensor::logical_or(this, other)
        }
        fn logical_not(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::logical_not(this)
        }
        fn isnan(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::isnan(this)
        }
        fn isfinite(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::isfinite(this)
        }
        fn clamp(
            this: &oomph::Tensor,
            min: impl Into<oomph::Scalar>,
            max: impl Into<oomph::Scalar>,
        ) -> oomph::Tensor {
            oomph::Tensor::clamp(this, min, max)
        }
        fn clamp_(
            this: &oomph::Tensor,
            min: impl Into<oomph::Scalar>,
            max: impl Into<oomph::Scalar>,
        ) -> oomph::Tensor {
            oomph::Tensor::clamp_(this, min, max)
        }
        fn clamp_min(this: &oomph::Tensor, min: impl Into<oomph::Scalar>) -> oomph::Tensor {
            oomph::Tensor::clamp_min(this, min)
        }
        fn clamp_max(this: &oomph::Tensor, max: impl Into<oomph::Scalar>) -> oomph::Tensor {
            oomph::Tensor::clamp_max(this, max)
        }
        fn square(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::square(this)
        }
        fn where_(
            condition: &oomph::Tensor,
            chosen: impl Into<oomph::Operand>,
            otherwise: impl Into<oomph::Operand>,
        ) -> oomph::Tensor {
            oomph::Tensor::where_(condition, chosen, otherwise)
        }
        fn lerp_(this: &oomph::Tensor, end: &oomph::Tensor, weight: f64) -> oomph::Tensor {
            oomph::Tensor::lerp_(this, end, weight)
        }
        fn addcmul_(
            this: &oomph::Tensor,
            a: &oomph::Tensor,
            b: impl Into<oomph::Operand>,
            value: f64,
        ) -> oomph::Tensor {
            oomph::Tensor::addcmul_(this, a, b, value)
        }
        fn addcdiv_(
            this: &oomph::Tensor,
            a: &oomph::Tensor,
            b: &oomph::Tensor,
            value: f64,
        ) -> oomph::Tensor {
            oomph::Tensor::addcdiv_(this, a, b, value)
        }
        fn scaled_dot_product_attention(
            this: &oomph::Tensor,
            key: &oomph::Tensor,
            value: &oomph::Tensor,
            options: oomph::AttentionOptions,
        ) -> oomph::Tensor {
            oomph::Tensor::scaled_dot_product_attention(this, key, value, options)
        }
        fn pad(
            this: &oomph::Tensor,
            amounts: impl AsRef<[usize]>,
            value: impl Into<oomph::Scalar>,
        ) -> oomph::Tensor {
            oomph::Tensor::pad(this, amounts, value)
        }
        fn repeat(this: &oomph::Tensor, counts: impl AsRef<[usize]>) -> oomph::Tensor {
            oomph::Tensor::repeat(this, counts)
        }
        fn cat(parts: &[impl std::borrow::Borrow<oomph::Tensor>], dim: isize) -> oomph::Tensor {
            oomph::Tensor::cat(parts, dim)
        }
        fn stack(parts: &[impl std::borrow::Borrow<oomph::Tensor>], dim: isize) -> oomph::Tensor {
            oomph::Tensor::stack(parts, dim)
        }
        fn nll_loss(this: &oomph::Tensor, labels: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::nll_loss(this, labels)
        }
        fn cross_entropy(this: &oomph::Tensor, labels: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::cross_entropy(this, labels)
        }
        fn cross_entropy_with(
            this: &oomph::Tensor,
            labels: &oomph::Tensor,
            options: oomph::CrossEntropyOptions,
        ) -> oomph::Tensor {
            oomph::Tensor::cross_entropy_with(this, labels, options)
        }
        fn conv1d(
            this: &oomph::Tensor,
            weight: &oomph::Tensor,
            bias: Option<&oomph::Tensor>,
            options: oomph::ConvOptions,
        ) -> oomph::Tensor {
            oomph::Tensor::conv1d(this, weight, bias, options)
        }
        fn conv2d(
            this: &oomph::Tensor,
            weight: &oomph::Tensor,
            bias: Option<&oomph::Tensor>,
            options: oomph::ConvOptions,
        ) -> oomph::Tensor {
            oomph::Tensor::conv2d(this, weight, bias, options)
        }
        fn conv_transpose1d(
            this: &oomph::Tensor,
            weight: &oomph::Tensor,
            bias: Option<&oomph::Tensor>,
            options: oomph::ConvOptions,
        ) -> oomph::Tensor {
            oomph::Tensor::conv_transpose1d(this, weight, bias, options)
        }
        fn conv_transpose2d(
            this: &oomph::Tensor,
            weight: &oomph::Tensor,
            bias: Option<&oomph::Tensor>,
            options: oomph::ConvOptions,
        ) -> oomph::Tensor {
            oomph::Tensor::conv_transpose2d(this, weight, bias, options)
        }
        fn copy(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::copy(this)
        }
        fn contiguous(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::contiguous(this)
        }
        fn to_dtype(this: &oomph::Tensor, dtype: oomph::DType) -> oomph::Tensor {
            oomph::Tensor::to_dtype(this, dtype)
        }
        fn float(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::float(this)
        }
        fn double(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::double(this)
        }
        fn half(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::half(this)
        }
        fn bfloat16(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::bfloat16(this)
        }
        fn long(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::long(this)
        }
        fn to(this: &oomph::Tensor, device: &oomph::Device) -> oomph::Tensor {
            oomph::Tensor::to(this, device)
        }
        fn cpu(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::cpu(this)
        }
        fn copy_(this: &oomph::Tensor, source: impl Into<oomph::Operand>) -> oomph::Tensor {
            oomph::Tensor::copy_(this, source)
        }
        fn fill_(this: &oomph::Tensor, value: impl Into<oomph::Scalar>) -> oomph::Tensor {
            oomph::Tensor::fill_(this, value)
        }
        fn zero_(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::zero_(this)
        }
        fn zeros(shape: impl AsRef<[usize]>) -> oomph::Tensor {
            oomph::Tensor::zeros(shape)
        }
        fn ones(shape: impl AsRef<[usize]>) -> oomph::Tensor {
            oomph::Tensor::ones(shape)
        }
        fn full(shape: impl AsRef<[usize]>, value: impl Into<oomph::Scalar>) -> oomph::Tensor {
            oomph::Tensor::full(shape, value)
        }
        fn zeros_of(shape: impl AsRef<[usize]>, dtype: oomph::DType) -> oomph::Tensor {
            oomph::Tensor::zeros_of(shape, dtype)
        }
        fn rand(shape: impl AsRef<[usize]>) -> oomph::Tensor {
            oomph::Tensor::rand(shape)
        }
        fn randn(shape: impl AsRef<[usize]>) -> oomph::Tensor {
            oomph::Tensor::randn(shape)
        }
        fn randint(low: i64, high: i64, shape: impl AsRef<[usize]>) -> oomph::Tensor {
            oomph::Tensor::randint(low, high, shape)
        }
        fn arange<T: Into<oomph::Scalar>>(start: T, end: T) -> oomph::Tensor {
            oomph::Tensor::arange::<T>(start, end)
        }
        fn eye(size: usize) -> oomph::Tensor {
            oomph::Tensor::eye(size)
        }
        fn zeros_like(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::zeros_like(this)
        }
        fn ones_like(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::ones_like(this)
        }
        fn randn_like(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::randn_like(this)
        }
        fn uniform_(this: &oomph::Tensor, low: f64, high: f64) -> oomph::Tensor {
            oomph::Tensor::uniform_(this, low, high)
        }
        fn normal_(this: &oomph::Tensor, mean: f64, std: f64) -> oomph::Tensor {
            oomph::Tensor::normal_(this, mean, std)
        }
        fn dropout(this: &oomph::Tensor, p: f64, training: bool) -> oomph::Tensor {
            oomph::Tensor::dropout(this, p, training)
        }
        fn embedding(this: &oomph::Tensor, weight: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::embedding(this, weight)
        }
        fn embedding_with(
            this: &oomph::Tensor,
            weight: &oomph::Tensor,
            padding_idx: Option<usize>,
        ) -> oomph::Tensor {
            oomph::Tensor::embedding_with(this, weight, padding_idx)
        }
        fn gather(this: &oomph::Tensor, dim: isize, index: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::gather(this, dim, index)
        }
        fn scatter_add(
            this: &oomph::Tensor,
            dim: isize,
            index: &oomph::Tensor,
            values: &oomph::Tensor,
        ) -> oomph::Tensor {
            oomph::Tensor::scatter_add(this, dim, index, values)
        }
        fn index_select(this: &oomph::Tensor, dim: isize, index: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::index_select(this, dim, index)
        }
        fn index_add(
            this: &oomph::Tensor,
            dim: isize,
            index: &oomph::Tensor,
            values: &oomph::Tensor,
        ) -> oomph::Tensor {
            oomph::Tensor::index_add(this, dim, index, values)
        }
        fn index(this: &oomph::Tensor, ids: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::index(this, ids)
        }
        fn flip(this: &oomph::Tensor, dim: isize) -> oomph::Tensor {
            oomph::Tensor::flip(this, dim)
        }
        fn mse_loss(this: &oomph::Tensor, target: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::mse_loss(this, target)
        }
        fn mse_loss_with(
            this: &oomph::Tensor,
            target: &oomph::Tensor,
            reduction: oomph::Reduction,
        ) -> oomph::Tensor {
            oomph::Tensor::mse_loss_with(this, target, reduction)
        }
        fn l1_loss(this: &oomph::Tensor, target: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::l1_loss(this, target)
        }
        fn l1_loss_with(
            this: &oomph::Tensor,
            target: &oomph::Tensor,
            reduction: oomph::Reduction,
        ) -> oomph::Tensor {
            oomph::Tensor::l1_loss_with(this, target, reduction)
        }
        fn smooth_l1_loss(
            this: &oomph::Tensor,
            target: &oomph::Tensor,
            beta: f64,
        ) -> oomph::Tensor {
            oomph::Tensor::smooth_l1_loss(this, target, beta)
        }
        fn smooth_l1_loss_with(
            this: &oomph::Tensor,
            target: &oomph::Tensor,
            beta: f64,
            reduction: oomph::Reduction,
        ) -> oomph::Tensor {
            oomph::Tensor::smooth_l1_loss_with(this, target, beta, reduction)
        }
        fn binary_cross_entropy(this: &oomph::Tensor, target: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::binary_cross_entropy(this, target)
        }
        fn binary_cross_entropy_with(
            this: &oomph::Tensor,
            target: &oomph::Tensor,
            reduction: oomph::Reduction,
        ) -> oomph::Tensor {
            oomph::Tensor::binary_cross_entropy_with(this, target, reduction)
        }
        fn binary_cross_entropy_with_logits(
            this: &oomph::Tensor,
            target: &oomph::Tensor,
        ) -> oomph::Tensor {
            oomph::Tensor::binary_cross_entropy_with_logits(this, target)
        }
        fn binary_cross_entropy_with_logits_with(
            this: &oomph::Tensor,
            target: &oomph::Tensor,
            reduction: oomph::Reduction,
        ) -> oomph::Tensor {
            oomph::Tensor::binary_cross_entropy_with_logits_with(this, target, reduction)
        }
        fn masked_fill(
            this: &oomph::Tensor,
            mask: &oomph::Tensor,
            value: impl Into<oomph::Scalar>,
        ) -> oomph::Tensor {
            oomph::Tensor::masked_fill(this, mask, value)
        }
        fn masked_fill_(
            this: &oomph::Tensor,
            mask: &oomph::Tensor,
            value: impl Into<oomph::Scalar>,
        ) -> oomph::Tensor {
            oomph::Tensor::masked_fill_(this, mask, value)
        }
        fn tril(this: &oomph::Tensor, diagonal: i64) -> oomph::Tensor {
            oomph::Tensor::tril(this, diagonal)
        }
        fn triu(this: &oomph::Tensor, diagonal: i64) -> oomph::Tensor {
            oomph::Tensor::triu(this, diagonal)
        }
        fn matmul(this: &oomph::Tensor, other: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::matmul(this, other)
        }
        fn linear(
            this: &oomph::Tensor,
            weight: &oomph::Tensor,
            bias: Option<&oomph::Tensor>,
        ) -> oomph::Tensor {
            oomph::Tensor::linear(this, weight, bias)
        }
        fn batch_norm(
            this: &oomph::Tensor,
            running: Option<(&oomph::Tensor, &oomph::Tensor)>,
            weight: Option<&oomph::Tensor>,
            bias: Option<&oomph::Tensor>,
            training: bool,
            momentum: f64,
            eps: f64,
        ) -> oomph::Tensor {
            oomph::Tensor::batch_norm(this, running, weight, bias, training, momentum, eps)
        }
        fn instance_norm(
            this: &oomph::Tensor,
            weight: Option<&oomph::Tensor>,
            bias: Option<&oomph::Tensor>,
            eps: f64,
        ) -> oomph::Tensor {
            oomph::Tensor::instance_norm(this, weight, bias, eps)
        }
        fn group_norm(
            this: &oomph::Tensor,
            groups: usize,
            weight: Option<&oomph::Tensor>,
            bias: Option<&oomph::Tensor>,
            eps: f64,
        ) -> oomph::Tensor {
            oomph::Tensor::group_norm(this, groups, weight, bias, eps)
        }
        fn layer_norm(
            this: &oomph::Tensor,
            shape: impl AsRef<[usize]>,
            weight: Option<&oomph::Tensor>,
            bias: Option<&oomph::Tensor>,
            eps: f64,
        ) -> oomph::Tensor {
            oomph::Tensor::layer_norm(this, shape, weight, bias, eps)
        }
        fn rms_norm(
            this: &oomph::Tensor,
            shape: impl AsRef<[usize]>,
            weight: Option<&oomph::Tensor>,
            eps: f64,
        ) -> oomph::Tensor {
            oomph::Tensor::rms_norm(this, shape, weight, eps)
        }
        fn max_pool2d(
            this: &oomph::Tensor,
            window: impl Into<oomph::PoolOptions>,
        ) -> oomph::Tensor {
            oomph::Tensor::max_pool2d(this, window)
        }
        fn max_pool1d(
            this: &oomph::Tensor,
            window: impl Into<oomph::PoolOptions>,
        ) -> oomph::Tensor {
            oomph::Tensor::max_pool1d(this, window)
        }
        fn avg_pool2d(
            this: &oomph::Tensor,
            window: impl Into<oomph::PoolOptions>,
        ) -> oomph::Tensor {
            oomph::Tensor::avg_pool2d(this, window)
        }
        fn avg_pool1d(
            this: &oomph::Tensor,
            window: impl Into<oomph::PoolOptions>,
        ) -> oomph::Tensor {
            oomph::Tensor::avg_pool1d(this, window)
        }
        fn sum(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::sum(this)
        }
        fn mean(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::mean(this)
        }
        fn max(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::max(this)
        }
        fn min(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::min(this)
        }
        fn sum_dim(
            this: &oomph::Tensor,
            dims: impl Into<oomph::Axes>,
            keepdim: bool,
        ) -> oomph::Tensor {
            oomph::Tensor::sum_dim(this, dims, keepdim)
        }
        fn mean_dim(
            this: &oomph::Tensor,
            dims: impl Into<oomph::Axes>,
            keepdim: bool,
        ) -> oomph::Tensor {
            oomph::Tensor::mean_dim(this, dims, keepdim)
        }
        fn max_dim(
            this: &oomph::Tensor,
            dim: isize,
            keepdim: bool,
        ) -> (oomph::Tensor, oomph::Tensor) {
            oomph::Tensor::max_dim(this, dim, keepdim)
        }
        fn min_dim(
            this: &oomph::Tensor,
            dim: isize,
            keepdim: bool,
        ) -> (oomph::Tensor, oomph::Tensor) {
            oomph::Tensor::min_dim(this, dim, keepdim)
        }
        fn argmax(this: &oomph::Tensor, dim: isize) -> oomph::Tensor {
            oomph::Tensor::argmax(this, dim)
        }
        fn argmin(this: &oomph::Tensor, dim: isize) -> oomph::Tensor {
            oomph::Tensor::argmin(this, dim)
        }
        fn any(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::any(this)
        }
        fn all(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::all(this)
        }
        fn interpolate(
            this: &oomph::Tensor,
            size: impl Into<oomph::Size2>,
            mode: oomph::Interpolation,
        ) -> oomph::Tensor {
            oomph::Tensor::interpolate(this, size, mode)
        }
        fn upsample(
            this: &oomph::Tensor,
            factor: usize,
            mode: oomph::Interpolation,
        ) -> oomph::Tensor {
            oomph::Tensor::upsample(this, factor, mode)
        }
        fn adaptive_avg_pool2d(
            this: &oomph::Tensor,
            size: impl Into<oomph::Size2>,
        ) -> oomph::Tensor {
            oomph::Tensor::adaptive_avg_pool2d(this, size)
        }
        fn softmax(this: &oomph::Tensor, dim: isize) -> oomph::Tensor {
            oomph::Tensor::softmax(this, dim)
        }
        fn log_softmax(this: &oomph::Tensor, dim: isize) -> oomph::Tensor {
            oomph::Tensor::log_softmax(this, dim)
        }
        fn split_with_sizes(
            this: &oomph::Tensor,
            sizes: impl AsRef<[usize]>,
            dim: isize,
        ) -> Vec<oomph::Tensor> {
            oomph::Tensor::split_with_sizes(this, sizes, dim)
        }
        fn split(this: &oomph::Tensor, size: usize, dim: isize) -> Vec<oomph::Tensor> {
            oomph::Tensor::split(this, size, dim)
        }
        fn chunk(this: &oomph::Tensor, count: usize, dim: isize) -> Vec<oomph::Tensor> {
            oomph::Tensor::chunk(this, count, dim)
        }
        fn unbind(this: &oomph::Tensor, dim: isize) -> Vec<oomph::Tensor> {
            oomph::Tensor::unbind(this, dim)
        }
        fn var(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::var(this)
        }
        fn std(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::std(this)
        }
        fn var_dim(
            this: &oomph::Tensor,
            dims: impl Into<oomph::Axes>,
            correction: usize,
            keepdim: bool,
        ) -> oomph::Tensor {
            oomph::Tensor::var_dim(this, dims, correction, keepdim)
        }
        fn std_dim(
            this: &oomph::Tensor,
            dims: impl Into<oomph::Axes>,
            correction: usize,
            keepdim: bool,
        ) -> oomph::Tensor {
            oomph::Tensor::std_dim(this, dims, correction, keepdim)
        }
        fn norm(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::norm(this)
        }
        fn norm_dim(
            this: &oomph::Tensor,
            dims: impl Into<oomph::Axes>,
            keepdim: bool,
        ) -> oomph::Tensor {
            oomph::Tensor::norm_dim(this, dims, keepdim)
        }
        fn view<S: oomph::Size>(this: &oomph::Tensor, shape: impl AsRef<[S]>) -> oomph::Tensor {
            oomph::Tensor::view::<S>(this, shape)
        }
        fn reshape<S: oomph::Size>(this: &oomph::Tensor, shape: impl AsRef<[S]>) -> oomph::Tensor {
            oomph::Tensor::reshape::<S>(this, shape)
        }
        fn flatten(this: &oomph::Tensor, start: isize) -> oomph::Tensor {
            oomph::Tensor::flatten(this, start)
        }
        fn unflatten<S: oomph::Size>(
            this: &oomph::Tensor,
            dim: isize,
            sizes: impl AsRef<[S]>,
        ) -> oomph::Tensor {
            oomph::Tensor::unflatten::<S>(this, dim, sizes)
        }
        fn expand<S: oomph::Size>(this: &oomph::Tensor, shape: impl AsRef<[S]>) -> oomph::Tensor {
            oomph::Tensor::expand::<S>(this, shape)
        }
        fn permute(this: &oomph::Tensor, order: impl AsRef<[isize]>) -> oomph::Tensor {
            oomph::Tensor::permute(this, order)
        }
        fn transpose(this: &oomph::Tensor, first: isize, second: isize) -> oomph::Tensor {
            oomph::Tensor::transpose(this, first, second)
        }
        fn t(this: &oomph::Tensor) -> oomph::Tensor {
            oomph::Tensor::t(this)
        }
        fn narrow(this: &oomph::Tensor, dim: isize, start: usize, length: usize) -> oomph::Tensor {
            oomph::Tensor::narrow(this, dim, start, length)
        }
        fn slice(
            this: &oomph::Tensor,
            dim: isize,
            range: impl std::ops::RangeBounds<isize>,
            step: usize,
        ) -> oomph::Tensor {
            oomph::Tensor::slice(this, dim, range, step)
        }
        fn select(this: &oomph::Tensor, dim: isize, index: impl oomph::Size) -> oomph::Tensor {
            oomph::Tensor::select(this, dim, index)
        }
        fn unsqueeze(this: &oomph::Tensor, dim: isize) -> oomph::Tensor {
            oomph::Tensor::unsqueeze(this, dim)
        }
        fn squeeze(this: &oomph::Tensor, dim: isize) -> oomph::Tensor {
            oomph::Tensor::squeeze(this, dim)
        }
        fn from_vec<T: oomph::Element>(
            values: Vec<T>,
            shape: impl AsRef<[usize]>,
        ) -> oomph::Tensor {
            oomph::Tensor::from_vec::<T>(values, shape)
        }
        fn from_slice<T: oomph::Element>(values: &[T]) -> oomph::Tensor {
            oomph::Tensor::from_slice::<T>(values)
        }
        fn from_ndarray<
            T: oomph::Element,
            S: oomph::ndarray::Data<Elem = T>,
            D: oomph::ndarray::Dimension,
        >(
            array: &oomph::ndarray::ArrayBase<S, D>,
        ) -> oomph::Tensor {
            oomph::Tensor::from_ndarray::<T, S, D>(array)
        }
        fn to_vec<T: oomph::Element>(this: &oomph::Tensor) -> Vec<T> {
            oomph::Tensor::to_vec::<T>(this)
        }
        fn to_ndarray<T: oomph::Element>(this: &oomph::Tensor) -> oomph::ndarray::ArrayD<T> {
            oomph::Tensor::to_ndarray::<T>(this)
        }
        fn item(this: &oomph::Tensor) -> f64 {
            oomph::Tensor::item(this)
        }
        fn shape<'this>(this: &'this oomph::Tensor) -> &'this [usize] {
            oomph::Tensor::shape(this)
        }
        fn size(this: &oomph::Tensor, dim: isize) -> usize {
            oomph::Tensor::size(this, dim)
        }
        fn dim(this: &oomph::Tensor) -> usize {
            oomph::Tensor::dim(this)
        }
        fn numel(this: &oomph::Tensor) -> usize {
            oomph::Tensor::numel(this)
        }
        fn nbytes(this: &oomph::Tensor) -> usize {
            oomph::Tensor::nbytes(this)
        }
        fn dtype(this: &oomph::Tensor) -> oomph::DType {
            oomph::Tensor::dtype(this)
        }
        fn device<'this>(this: &'this oomph::Tensor) -> &'this oomph::Device {
            oomph::Tensor::device(this)
        }
        fn stride<'this>(this: &'this oomph::Tensor) -> &'this [usize] {
            oomph::Tensor::stride(this)
        }
        fn is_contiguous(this: &oomph::Tensor) -> bool {
            oomph::Tensor::is_contiguous(this)
        }
        fn shares_storage(this: &oomph::Tensor, other: &oomph::Tensor) -> bool {
            oomph::Tensor::shares_storage(this, other)
        }
        implements!(oomph::Tensor: Clone + Send + Sync + oomph::Holds + oomph::nn::Module +
            std::fmt::Debug + std::fmt::Display);
        implements!(f64: std::ops::Add<oomph::Tensor, Output = oomph::Tensor>);
        implements!(f64: std::ops::Div<oomph::Tensor, Output = oomph::Tensor>);
        implements!(f64: std::ops::Mul<oomph::Tensor, Output = oomph::Tensor>);
        implements!(f64: std::ops::Sub<oomph::Tensor, Output = oomph::Tensor>);
        implements!(for ['any, T: Into<oomph::Operand>] &'any oomph::Tensor: std::ops::Add<T,
            Output = oomph::Tensor>);
        implements!(for ['any, T: Into<oomph::Operand>] &'any oomph::Tensor: std::ops::Div<T,
            Output = oomph::Tensor>);
        implements!(for ['any, T: Into<oomph::Operand>] &'any oomph::Tensor: std::ops::Mul<T,
            Output = oomph::Tensor>);
        implements!(for ['any, T: Into<oomph::Operand>] &'any oomph::Tensor: std::ops::Sub<T,
            Output = oomph::Tensor>);
        implements!(for ['any] &'any oomph::Tensor: std::ops::Neg<Output = oomph::Tensor>);
        implements!(for ['any] f64: std::ops::Add<&'any oomph::Tensor, Output = oomph::Tensor>);
        implements!(for ['any] f64: std::ops::Div<&'any oomph::Tensor, Output = oomph::Tensor>);
        implements!(for ['any] f64: std::ops::Mul<&'any oomph::Tensor, Output = oomph::Tensor>);
        implements!(for ['any] f64: std::ops::Sub<&'any oomph::Tensor, Output = oomph::Tensor>);
        implements!(for ['any] i64: std::ops::Add<&'any oomph::Tensor, Output = oomph::Tensor>);
        implements!(for ['any] i64: std::ops::Div<&'any oomph::Tensor, Output = oomph::Tensor>);
        implements!(for ['any] i64: std::ops::Mul<&'any oomph::Tensor, Output = oomph::Tensor>);
        implements!(for ['any] i64: std::ops::Sub<&'any oomph::Tensor, Output = oomph::Tensor>);
        implements!(for ['any] oomph::Operand: From<&'any &'any oomph::Tensor>);
        implements!(for ['any] oomph::Operand: From<&'any oomph::Tensor>);
        implements!(for [T: Into<oomph::Operand>] oomph::Tensor: std::ops::Add<T, Output =
            oomph::Tensor>);
        implements!(for [T: Into<oomph::Operand>] oomph::Tensor: std::ops::AddAssign<T>);
        implements!(for [T: Into<oomph::Operand>] oomph::Tensor: std::ops::Div<T, Output =
            oomph::Tensor>);
        implements!(for [T: Into<oomph::Operand>] oomph::Tensor: std::ops::DivAssign<T>);
        implements!(for [T: Into<oomph::Operand>] oomph::Tensor: std::ops::Mul<T, Output =
            oomph::Tensor>);
        implements!(for [T: Into<oomph::Operand>] oomph::Tensor: std::ops::MulAssign<T>);
        implements!(for [T: Into<oomph::Operand>] oomph::Tensor: std::ops::Sub<T, Output =
            oomph::Tensor>);
        implements!(for [T: Into<oomph::Operand>] oomph::Tensor: std::ops::SubAssign<T>);
        implements!(for [T: oomph::Element, S: oomph::ndarray::Data<Elem = T>, D:
            oomph::ndarray::Dimension] oomph::Tensor: From<oomph::ndarray::ArrayBase<S,
            D>>);
        implements!(i64: std::ops::Add<oomph::Tensor, Output = oomph::Tensor>);
        implements!(i64: std::ops::Div<oomph::Tensor, Output = oomph::Tensor>);
        implements!(i64: std::ops::Mul<oomph::Tensor, Output = oomph::Tensor>);
        implements!(i64: std::ops::Sub<oomph::Tensor, Output = oomph::Tensor>);
        implements!(oomph::Operand: From<oomph::Tensor>);
        implements!(oomph::Tensor: oomph::data::Collate<Batch = oomph::Tensor>);
        implements!(oomph::Tensor: std::ops::Neg<Output = oomph::Tensor>);
        implements!(oomph::nn::LSTM: oomph::nn::Forward<oomph::Tensor, (oomph::Tensor,
            (oomph::Tensor, oomph::Tensor,),)>);
    }

    mod tracer {
        fn part(
            this: &mut oomph::Tracer,
            name: impl Into<String>,
            part: &(impl oomph::Holds + ?Sized),
        ) {
            oomph::Tracer::part(this, name, part)
        }
        fn heap(this: &mut oomph::Tracer, bytes: usize) {
            oomph::Tracer::heap(this, bytes)
        }
        implements!(oomph::Tracer: Send + Sync);
    }

    fn advise<T>(job: impl Fn(usize) -> T, argument: usize) -> oomph::report::Advice {
        oomph::advise::<T>(job, argument)
    }
    fn assert_no_leak<T>(steps: usize, step: impl FnMut() -> T) -> oomph::report::LeakReport {
        oomph::assert_no_leak::<T>(steps, step)
    }
    fn autocast<T>(dtype: oomph::DType, body: impl FnOnce() -> T) -> T {
        oomph::autocast::<T>(dtype, body)
    }
    fn catch<T>(body: impl FnOnce() -> T) -> Result<T, oomph::Error> {
        oomph::catch::<T>(body)
    }
    fn display(report: &impl oomph::report::Report) {
        oomph::display(report)
    }
    fn empty_cache() -> oomph::report::CacheRelease {
        oomph::empty_cache()
    }
    fn enable_grad<T>(body: impl FnOnce() -> T) -> T {
        oomph::enable_grad::<T>(body)
    }
    fn fit<T>(job: impl Fn(usize) -> T) -> oomph::report::Fit {
        oomph::fit::<T>(job)
    }
    fn host_memory() -> oomph::HostMemory {
        oomph::host_memory()
    }
    fn is_grad_enabled() -> bool {
        oomph::is_grad_enabled()
    }
    fn leak_check<T>(steps: usize, step: impl FnMut() -> T) -> oomph::report::LeakReport {
        oomph::leak_check::<T>(steps, step)
    }
    fn leak_check_with<S: oomph::Holds + ?Sized, T>(
        steps: usize,
        state: &mut S,
        step: impl FnMut(&mut S) -> T,
    ) -> oomph::report::LeakReport {
        oomph::leak_check_with::<S, T>(steps, state, step)
    }
    fn manual_seed(seed: u64) {
        oomph::manual_seed(seed)
    }
    fn mark() {
        oomph::mark()
    }
    fn max_memory_allocated() -> u64 {
        oomph::max_memory_allocated()
    }
    fn max_memory_reserved() -> u64 {
        oomph::max_memory_reserved()
    }
    fn memory_allocated() -> u64 {
        oomph::memory_allocated()
    }
    fn memory_reserved() -> u64 {
        oomph::memory_reserved()
    }
    fn memory_stats() -> oomph::MemoryStats {
        oomph::memory_stats()
    }
    fn memory_summary() -> oomph::report::MemorySummary {
        oomph::memory_summary()
    }
    fn no_grad<T>(body: impl FnOnce() -> T) -> T {
        oomph::no_grad::<T>(body)
    }
    fn peak() -> oomph::report::Peak {
        oomph::peak()
    }
    fn progress<I: IntoIterator>(items: I) -> oomph::Progress<I::IntoIter> {
        oomph::progress::<I>(items)
    }
    fn reset_peak() {
        oomph::reset_peak()
    }
    fn segments() -> oomph::report::Segments {
        oomph::segments()
    }
    fn set_allocator(options: &str) {
        oomph::set_allocator(options)
    }
    fn set_device(name: &str) -> oomph::Device {
        oomph::set_device(name)
    }
    fn since_mark() -> oomph::report::SinceMark {
        oomph::since_mark()
    }
    fn snapshot(file: impl AsRef<std::path::Path>) -> oomph::report::SavedSnapshot {
        oomph::snapshot(file)
    }
    fn timeline() -> oomph::report::Timeline {
        oomph::timeline()
    }
    fn timeline_since_mark() -> oomph::report::Timeline {
        oomph::timeline_since_mark()
    }
    fn why() -> oomph::report::Why {
        oomph::why()
    }
}

mod in_autograd {
    mod names {
        use oomph::autograd::{checkpoint, grad, save_on_cpu};
    }

    fn checkpoint<T>(body: impl FnOnce() -> T) -> T {
        oomph::autograd::checkpoint::<T>(body)
    }
    fn grad(
        output: &oomph::Tensor,
        inputs: &[&oomph::Tensor],
        create_graph: bool,
    ) -> Vec<oomph::Tensor> {
        oomph::autograd::grad(output, inputs, create_graph)
    }
    fn save_on_cpu<T>(body: impl FnOnce() -> T) -> T {
        oomph::autograd::save_on_cpu::<T>(body)
    }
}

mod in_data {
    mod names {
        use oomph::data::{
            Batches, Collate, DataLoader, Dataset, Image, ImageFolder, pad_sequences,
        };
    }

    mod batches {
        implements!(for ['a, D] where [D: Sync] oomph::data::Batches<'a, D>: Send + Sync);
        implements!(for ['any, D: oomph::data::Dataset<Item: oomph::data::Collate>]
            oomph::data::Batches<'any, D>: ExactSizeIterator);
        implements!(for ['any, D: oomph::data::Dataset<Item: oomph::data::Collate>]
            oomph::data::Batches<'any, D>: Iterator<Item = <D::Item as
            oomph::data::Collate>::Batch>);
    }

    mod collate {
        fn collate<This: oomph::data::Collate>(
            samples: Vec<This>,
        ) -> <This as oomph::data::Collate>::Batch {
            <This as oomph::data::Collate>::collate(samples)
        }
        fn supertrait_1<This: oomph::data::Collate>(this: This) -> impl Sized {
            this
        }
        implements!(for [A: oomph::data::Collate, B: oomph::data::Collate, C:
            oomph::data::Collate, D: oomph::data::Collate] (A, B, C, D,):
            oomph::data::Collate<Batch = (A::Batch, B::Batch, C::Batch, D::Batch,)>);
        implements!(for [A: oomph::data::Collate, B: oomph::data::Collate, C:
            oomph::data::Collate] (A, B, C,): oomph::data::Collate<Batch = (A::Batch,
            B::Batch, C::Batch,)>);
        implements!(for [A: oomph::data::Collate, B: oomph::data::Collate] (A, B,):
            oomph::data::Collate<Batch = (A::Batch, B::Batch,)>);
        implements!(for [T: oomph::Element + Default] Vec<T>: oomph::data::Collate<Batch =
            oomph::Tensor>);
        implements!(for [T: oomph::Element] T: oomph::data::Collate<Batch = oomph::Tensor>);
    }

    mod data_loader {
        fn new<D: oomph::data::Dataset>(
            dataset: D,
            batch_size: usize,
        ) -> oomph::data::DataLoader<D> {
            oomph::data::DataLoader::<D>::new(dataset, batch_size)
        }
        fn shuffle<D: oomph::data::Dataset>(
            this: oomph::data::DataLoader<D>,
            shuffle: bool,
        ) -> oomph::data::DataLoader<D> {
            oomph::data::DataLoader::<D>::shuffle(this, shuffle)
        }
        fn drop_last<D: oomph::data::Dataset>(
            this: oomph::data::DataLoader<D>,
            drop_last: bool,
        ) -> oomph::data::DataLoader<D> {
            oomph::data::DataLoader::<D>::drop_last(this, drop_last)
        }
        fn bucket_by<D: oomph::data::Dataset>(
            this: oomph::data::DataLoader<D>,
            lengths: impl IntoIterator<Item = usize>,
        ) -> oomph::data::DataLoader<D> {
            oomph::data::DataLoader::<D>::bucket_by(this, lengths)
        }
        fn dataset<'this, D: oomph::data::Dataset>(
            this: &'this oomph::data::DataLoader<D>,
        ) -> &'this D {
            oomph::data::DataLoader::<D>::dataset(this)
        }
        fn len<D: oomph::data::Dataset>(this: &oomph::data::DataLoader<D>) -> usize {
            oomph::data::DataLoader::<D>::len(this)
        }
        fn is_empty<D: oomph::data::Dataset>(this: &oomph::data::DataLoader<D>) -> bool {
            oomph::data::DataLoader::<D>::is_empty(this)
        }
        fn iter<'this, D: oomph::data::Dataset>(
            this: &'this oomph::data::DataLoader<D>,
        ) -> oomph::data::Batches<'this, D>
        where
            D::Item: oomph::data::Collate,
        {
            oomph::data::DataLoader::<D>::iter(this)
        }
        fn samples<D: oomph::data::Dataset>(
            this: &oomph::data::DataLoader<D>,
        ) -> impl ExactSizeIterator<Item = Vec<D::Item>> {
            oomph::data::DataLoader::<D>::samples(this)
        }
        implements!(for [D] where [D: Send] oomph::data::DataLoader<D>: Send);
        implements!(for [D] where [D: Sync] oomph::data::DataLoader<D>: Sync);
        implements!(for [D: std::fmt::Debug] oomph::data::DataLoader<D>: std::fmt::Debug);
        implements!(for [D: Clone] oomph::data::DataLoader<D>: Clone);
        implements!(for [D: oomph::Holds] oomph::data::DataLoader<D>: oomph::Holds);
        implements!(for ['a, D: oomph::data::Dataset<Item: oomph::data::Collate>] &'a
            oomph::data::DataLoader<D>: IntoIterator<Item = <D::Item as
            oomph::data::Collate>::Batch, IntoIter = oomph::data::Batches<'a, D>>);
    }

    mod dataset {
        fn len<This: oomph::data::Dataset>(this: &This) -> usize {
            <This as oomph::data::Dataset>::len(this)
        }
        fn sample<This: oomph::data::Dataset>(
            this: &This,
            index: usize,
        ) -> <This as oomph::data::Dataset>::Item {
            <This as oomph::data::Dataset>::sample(this, index)
        }
        fn is_empty<This: oomph::data::Dataset>(this: &This) -> bool {
            <This as oomph::data::Dataset>::is_empty(this)
        }
        implements!(for ['any, D: oomph::data::Dataset + ?Sized] &'any D:
            oomph::data::Dataset<Item = D::Item>);
        implements!(for [D: oomph::data::Dataset + ?Sized] std::sync::Arc<D>:
            oomph::data::Dataset<Item = D::Item>);
        implements!(for [T: Clone] Vec<T>: oomph::data::Dataset<Item = T>);
    }

    mod image {
        fn open(path: impl AsRef<std::path::Path>) -> oomph::data::Image {
            oomph::data::Image::open(path)
        }
        fn from_fn(
            size: impl Into<oomph::Size2>,
            pixel: impl FnMut(usize, usize) -> [u8; 3],
        ) -> oomph::data::Image {
            oomph::data::Image::from_fn(size, pixel)
        }
        fn save(this: &oomph::data::Image, path: impl AsRef<std::path::Path>) {
            oomph::data::Image::save(this, path)
        }
        fn size(this: &oomph::data::Image) -> [usize; 2] {
            oomph::data::Image::size(this)
        }
        fn pixels<'this>(this: &'this oomph::data::Image) -> &'this [u8] {
            oomph::data::Image::pixels(this)
        }
        fn resize(this: &oomph::data::Image, size: impl Into<oomph::Size2>) -> oomph::data::Image {
            oomph::data::Image::resize(this, size)
        }
        fn to_tensor(this: &oomph::data::Image) -> oomph::Tensor {
            oomph::data::Image::to_tensor(this)
        }
        implements!(oomph::data::Image: Clone + Eq + PartialEq + Send + Sync + oomph::Holds +
            std::fmt::Debug);
        implements!(oomph::data::Image: oomph::data::Collate<Batch = oomph::Tensor>);
    }

    mod image_folder {
        fn new(root: impl AsRef<std::path::Path>) -> oomph::data::ImageFolder {
            oomph::data::ImageFolder::new(root)
        }
        fn resize(
            this: oomph::data::ImageFolder,
            size: impl Into<oomph::Size2>,
        ) -> oomph::data::ImageFolder {
            oomph::data::ImageFolder::resize(this, size)
        }
        fn classes<'this>(this: &'this oomph::data::ImageFolder) -> &'this [String] {
            oomph::data::ImageFolder::classes(this)
        }
        fn samples<'this>(
            this: &'this oomph::data::ImageFolder,
        ) -> &'this [(std::path::PathBuf, i64)] {
            oomph::data::ImageFolder::samples(this)
        }
        implements!(oomph::data::ImageFolder: Clone + Send + Sync + oomph::Holds +
            std::fmt::Debug);
        implements!(oomph::data::ImageFolder: oomph::data::Dataset<Item = (oomph::data::Image,
            i64,)>);
    }

    fn pad_sequences<T: oomph::Element>(rows: &[impl AsRef<[T]>], padding: T) -> oomph::Tensor {
        oomph::data::pad_sequences::<T>(rows, padding)
    }
}

mod in_models {
    mod names {
        use oomph::models::{Gpt2, Gpt2Config, ResNet, TextCnn};
    }

    mod gpt2 {
        fn new(config: oomph::models::Gpt2Config) -> oomph::models::Gpt2 {
            oomph::models::Gpt2::new(config)
        }
        implements!(oomph::models::Gpt2: Clone + Send + Sync + oomph::Holds + oomph::nn::Forward
            + oomph::nn::Module + std::fmt::Debug);
    }

    mod gpt2_config {
        fn vocabulary(
            this: oomph::models::Gpt2Config,
            vocabulary: usize,
        ) -> oomph::models::Gpt2Config {
            oomph::models::Gpt2Config::vocabulary(this, vocabulary)
        }
        fn positions(
            this: oomph::models::Gpt2Config,
            positions: usize,
        ) -> oomph::models::Gpt2Config {
            oomph::models::Gpt2Config::positions(this, positions)
        }
        fn width(this: oomph::models::Gpt2Config, width: usize) -> oomph::models::Gpt2Config {
            oomph::models::Gpt2Config::width(this, width)
        }
        fn heads(this: oomph::models::Gpt2Config, heads: usize) -> oomph::models::Gpt2Config {
            oomph::models::Gpt2Config::heads(this, heads)
        }
        fn layers(this: oomph::models::Gpt2Config, layers: usize) -> oomph::models::Gpt2Config {
            oomph::models::Gpt2Config::layers(this, layers)
        }
        fn dropout(this: oomph::models::Gpt2Config, dropout: f64) -> oomph::models::Gpt2Config {
            oomph::models::Gpt2Config::dropout(this, dropout)
        }
        fn written_out(
            this: oomph::models::Gpt2Config,
            written_out: bool,
        ) -> oomph::models::Gpt2Config {
            oomph::models::Gpt2Config::written_out(this, written_out)
        }
        implements!(oomph::models::Gpt2Config: Clone + Copy + Default + PartialEq + Send + Sync
            + oomph::Holds + std::fmt::Debug);
    }

    mod res_net {
        fn its_fields(this: &oomph::models::ResNet) {
            let oomph::models::ResNet { conv1, bn1, layer1, layer2, layer3, layer4, fc, .. } = this;
            let _: &oomph::nn::Conv2d = conv1;
            let _: &oomph::nn::BatchNorm2d = bn1;
            let _: &oomph::nn::Sequential = layer1;
            let _: &oomph::nn::Sequential = layer2;
            let _: &oomph::nn::Sequential = layer3;
            let _: &oomph::nn::Sequential = layer4;
            let _: &oomph::nn::Linear = fc;
        }
        fn resnet18(classes: usize) -> oomph::models::ResNet {
            oomph::models::ResNet::resnet18(classes)
        }
        fn resnet50(classes: usize) -> oomph::models::ResNet {
            oomph::models::ResNet::resnet50(classes)
        }
        fn features(this: &oomph::models::ResNet, images: &oomph::Tensor) -> oomph::Tensor {
            oomph::models::ResNet::features(this, images)
        }
        implements!(oomph::models::ResNet: Send + Sync + oomph::Holds + oomph::nn::Forward +
            oomph::nn::Module + std::fmt::Debug);
    }

    mod text_cnn {
        fn new(words: usize, classes: usize) -> oomph::models::TextCnn {
            oomph::models::TextCnn::new(words, classes)
        }
        fn merged(this: oomph::models::TextCnn, merged: bool) -> oomph::models::TextCnn {
            oomph::models::TextCnn::merged(this, merged)
        }
        implements!(oomph::models::TextCnn: Clone + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }
}

mod in_nn {
    mod names {
        use oomph::nn::{
            AdaptiveAvgPool2d, AvgPool1d, AvgPool2d, BatchNorm1d, BatchNorm2d, Conv1d, Conv2d,
            ConvTranspose1d, ConvTranspose2d, Dropout, ELU, Embedding, Flatten, Forward, GELU,
            GroupNorm, Hardsigmoid, Hardswish, Identity, InstanceNorm2d, LSTM, LSTMCell, LSTMState,
            LayerNorm, LeakyReLU, Linear, LoadReport, LogSoftmax, MaxPool1d, MaxPool2d, Mode,
            Module, RMSNorm, ReLU, ReLU6, ReLUInPlace, Sequential, SiLU, Sigmoid, Softmax,
            Softplus, StateDict, Tanh, Upsample, Visitor, clip_grad_norm_, clip_grad_value_, load,
            save,
        };
    }

    mod adaptive_avg_pool2d {
        fn new(size: impl Into<oomph::Size2>) -> oomph::nn::AdaptiveAvgPool2d {
            oomph::nn::AdaptiveAvgPool2d::new(size)
        }
        implements!(oomph::nn::AdaptiveAvgPool2d: Clone + Copy + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod avg_pool1d {
        fn new(window: impl Into<oomph::PoolOptions>) -> oomph::nn::AvgPool1d {
            oomph::nn::AvgPool1d::new(window)
        }
        implements!(oomph::nn::AvgPool1d: Clone + Copy + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod avg_pool2d {
        fn new(window: impl Into<oomph::PoolOptions>) -> oomph::nn::AvgPool2d {
            oomph::nn::AvgPool2d::new(window)
        }
        implements!(oomph::nn::AvgPool2d: Clone + Copy + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod batch_norm1d {
        fn its_fields(this: &oomph::nn::BatchNorm1d) {
            let oomph::nn::BatchNorm1d {
                weight,
                bias,
                running_mean,
                running_var,
                num_batches_tracked,
                ..
            } = this;
            let _: &Option<oomph::Tensor> = weight;
            let _: &Option<oomph::Tensor> = bias;
            let _: &oomph::Tensor = running_mean;
            let _: &oomph::Tensor = running_var;
            let _: &oomph::Tensor = num_batches_tracked;
        }
        fn eps(this: oomph::nn::BatchNorm1d, eps: f64) -> oomph::nn::BatchNorm1d {
            oomph::nn::BatchNorm1d::eps(this, eps)
        }
        fn affine(this: oomph::nn::BatchNorm1d, affine: bool) -> oomph::nn::BatchNorm1d {
            oomph::nn::BatchNorm1d::affine(this, affine)
        }
        fn new(channels: usize) -> oomph::nn::BatchNorm1d {
            oomph::nn::BatchNorm1d::new(channels)
        }
        fn momentum(this: oomph::nn::BatchNorm1d, momentum: f64) -> oomph::nn::BatchNorm1d {
            oomph::nn::BatchNorm1d::momentum(this, momentum)
        }
        implements!(oomph::nn::BatchNorm1d: Clone + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod batch_norm2d {
        fn its_fields(this: &oomph::nn::BatchNorm2d) {
            let oomph::nn::BatchNorm2d {
                weight,
                bias,
                running_mean,
                running_var,
                num_batches_tracked,
                ..
            } = this;
            let _: &Option<oomph::Tensor> = weight;
            let _: &Option<oomph::Tensor> = bias;
            let _: &oomph::Tensor = running_mean;
            let _: &oomph::Tensor = running_var;
            let _: &oomph::Tensor = num_batches_tracked;
        }
        fn eps(this: oomph::nn::BatchNorm2d, eps: f64) -> oomph::nn::BatchNorm2d {
            oomph::nn::BatchNorm2d::eps(this, eps)
        }
        fn affine(this: oomph::nn::BatchNorm2d, affine: bool) -> oomph::nn::BatchNorm2d {
            oomph::nn::BatchNorm2d::affine(this, affine)
        }
        fn new(channels: usize) -> oomph::nn::BatchNorm2d {
            oomph::nn::BatchNorm2d::new(channels)
        }
        fn momentum(this: oomph::nn::BatchNorm2d, momentum: f64) -> oomph::nn::BatchNorm2d {
            oomph::nn::BatchNorm2d::momentum(this, momentum)
        }
        implements!(oomph::nn::BatchNorm2d: Clone + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod conv1d {
        fn its_fields(this: &oomph::nn::Conv1d) {
            let oomph::nn::Conv1d { weight, bias, .. } = this;
            let _: &oomph::Tensor = weight;
            let _: &Option<oomph::Tensor> = bias;
        }
        fn new(
            channels: usize,
            filters: usize,
            size: impl Into<oomph::Size2>,
        ) -> oomph::nn::Conv1d {
            oomph::nn::Conv1d::new(channels, filters, size)
        }
        fn grouped(
            channels: usize,
            filters: usize,
            size: impl Into<oomph::Size2>,
            groups: usize,
        ) -> oomph::nn::Conv1d {
            oomph::nn::Conv1d::grouped(channels, filters, size, groups)
        }
        fn stride(this: oomph::nn::Conv1d, stride: impl Into<oomph::Size2>) -> oomph::nn::Conv1d {
            oomph::nn::Conv1d::stride(this, stride)
        }
        fn padding(this: oomph::nn::Conv1d, padding: impl Into<oomph::Size2>) -> oomph::nn::Conv1d {
            oomph::nn::Conv1d::padding(this, padding)
        }
        fn dilation(
            this: oomph::nn::Conv1d,
            dilation: impl Into<oomph::Size2>,
        ) -> oomph::nn::Conv1d {
            oomph::nn::Conv1d::dilation(this, dilation)
        }
        fn without_bias(this: oomph::nn::Conv1d) -> oomph::nn::Conv1d {
            oomph::nn::Conv1d::without_bias(this)
        }
        implements!(oomph::nn::Conv1d: Clone + Send + Sync + oomph::Holds + oomph::nn::Forward +
            oomph::nn::Module + std::fmt::Debug);
    }

    mod conv2d {
        fn its_fields(this: &oomph::nn::Conv2d) {
            let oomph::nn::Conv2d { weight, bias, .. } = this;
            let _: &oomph::Tensor = weight;
            let _: &Option<oomph::Tensor> = bias;
        }
        fn new(
            channels: usize,
            filters: usize,
            size: impl Into<oomph::Size2>,
        ) -> oomph::nn::Conv2d {
            oomph::nn::Conv2d::new(channels, filters, size)
        }
        fn grouped(
            channels: usize,
            filters: usize,
            size: impl Into<oomph::Size2>,
            groups: usize,
        ) -> oomph::nn::Conv2d {
            oomph::nn::Conv2d::grouped(channels, filters, size, groups)
        }
        fn stride(this: oomph::nn::Conv2d, stride: impl Into<oomph::Size2>) -> oomph::nn::Conv2d {
            oomph::nn::Conv2d::stride(this, stride)
        }
        fn padding(this: oomph::nn::Conv2d, padding: impl Into<oomph::Size2>) -> oomph::nn::Conv2d {
            oomph::nn::Conv2d::padding(this, padding)
        }
        fn dilation(
            this: oomph::nn::Conv2d,
            dilation: impl Into<oomph::Size2>,
        ) -> oomph::nn::Conv2d {
            oomph::nn::Conv2d::dilation(this, dilation)
        }
        fn without_bias(this: oomph::nn::Conv2d) -> oomph::nn::Conv2d {
            oomph::nn::Conv2d::without_bias(this)
        }
        implements!(oomph::nn::Conv2d: Clone + Send + Sync + oomph::Holds + oomph::nn::Forward +
            oomph::nn::Module + std::fmt::Debug);
    }

    mod conv_transpose1d {
        fn its_fields(this: &oomph::nn::ConvTranspose1d) {
            let oomph::nn::ConvTranspose1d { weight, bias, .. } = this;
            let _: &oomph::Tensor = weight;
            let _: &Option<oomph::Tensor> = bias;
        }
        fn new(
            channels: usize,
            filters: usize,
            size: impl Into<oomph::Size2>,
        ) -> oomph::nn::ConvTranspose1d {
            oomph::nn::ConvTranspose1d::new(channels, filters, size)
        }
        fn grouped(
            channels: usize,
            filters: usize,
            size: impl Into<oomph::Size2>,
            groups: usize,
        ) -> oomph::nn::ConvTranspose1d {
            oomph::nn::ConvTranspose1d::grouped(channels, filters, size, groups)
        }
        fn stride(
            this: oomph::nn::ConvTranspose1d,
            stride: impl Into<oomph::Size2>,
        ) -> oomph::nn::ConvTranspose1d {
            oomph::nn::ConvTranspose1d::stride(this, stride)
        }
        fn padding(
            this: oomph::nn::ConvTranspose1d,
            padding: impl Into<oomph::Size2>,
        ) -> oomph::nn::ConvTranspose1d {
            oomph::nn::ConvTranspose1d::padding(this, padding)
        }
        fn dilation(
            this: oomph::nn::ConvTranspose1d,
            dilation: impl Into<oomph::Size2>,
        ) -> oomph::nn::ConvTranspose1d {
            oomph::nn::ConvTranspose1d::dilation(this, dilation)
        }
        fn without_bias(this: oomph::nn::ConvTranspose1d) -> oomph::nn::ConvTranspose1d {
            oomph::nn::ConvTranspose1d::without_bias(this)
        }
        fn output_padding(
            this: oomph::nn::ConvTranspose1d,
            padding: impl Into<oomph::Size2>,
        ) -> oomph::nn::ConvTranspose1d {
            oomph::nn::ConvTranspose1d::output_padding(this, padding)
        }
        implements!(oomph::nn::ConvTranspose1d: Clone + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod conv_transpose2d {
        fn its_fields(this: &oomph::nn::ConvTranspose2d) {
            let oomph::nn::ConvTranspose2d { weight, bias, .. } = this;
            let _: &oomph::Tensor = weight;
            let _: &Option<oomph::Tensor> = bias;
        }
        fn new(
            channels: usize,
            filters: usize,
            size: impl Into<oomph::Size2>,
        ) -> oomph::nn::ConvTranspose2d {
            oomph::nn::ConvTranspose2d::new(channels, filters, size)
        }
        fn grouped(
            channels: usize,
            filters: usize,
            size: impl Into<oomph::Size2>,
            groups: usize,
        ) -> oomph::nn::ConvTranspose2d {
            oomph::nn::ConvTranspose2d::grouped(channels, filters, size, groups)
        }
        fn stride(
            this: oomph::nn::ConvTranspose2d,
            stride: impl Into<oomph::Size2>,
        ) -> oomph::nn::ConvTranspose2d {
            oomph::nn::ConvTranspose2d::stride(this, stride)
        }
        fn padding(
            this: oomph::nn::ConvTranspose2d,
            padding: impl Into<oomph::Size2>,
        ) -> oomph::nn::ConvTranspose2d {
            oomph::nn::ConvTranspose2d::padding(this, padding)
        }
        fn dilation(
            this: oomph::nn::ConvTranspose2d,
            dilation: impl Into<oomph::Size2>,
        ) -> oomph::nn::ConvTranspose2d {
            oomph::nn::ConvTranspose2d::dilation(this, dilation)
        }
        fn without_bias(this: oomph::nn::ConvTranspose2d) -> oomph::nn::ConvTranspose2d {
            oomph::nn::ConvTranspose2d::without_bias(this)
        }
        fn output_padding(
            this: oomph::nn::ConvTranspose2d,
            padding: impl Into<oomph::Size2>,
        ) -> oomph::nn::ConvTranspose2d {
            oomph::nn::ConvTranspose2d::output_padding(this, padding)
        }
        implements!(oomph::nn::ConvTranspose2d: Clone + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod dropout {
        fn new(p: f64) -> oomph::nn::Dropout {
            oomph::nn::Dropout::new(p)
        }
        fn current_p(this: &oomph::nn::Dropout) -> f64 {
            oomph::nn::Dropout::current_p(this)
        }
        implements!(oomph::nn::Dropout: Clone + Send + Sync + oomph::Holds + oomph::nn::Forward
            + oomph::nn::Module + std::fmt::Debug);
    }

    mod elu {
        fn new(alpha: f64) -> oomph::nn::ELU {
            oomph::nn::ELU::new(alpha)
        }
        implements!(oomph::nn::ELU: Clone + Copy + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod embedding {
        fn its_fields(this: &oomph::nn::Embedding) {
            let oomph::nn::Embedding { weight, .. } = this;
            let _: &oomph::Tensor = weight;
        }
        fn new(words: usize, width: usize) -> oomph::nn::Embedding {
            oomph::nn::Embedding::new(words, width)
        }
        fn padding_idx(this: oomph::nn::Embedding, id: usize) -> oomph::nn::Embedding {
            oomph::nn::Embedding::padding_idx(this, id)
        }
        implements!(oomph::nn::Embedding: Clone + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod flatten {
        fn its_fields(this: &oomph::nn::Flatten) {
            let oomph::nn::Flatten = this;
        }
        implements!(oomph::nn::Flatten: Clone + Copy + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod forward {
        fn compute<This: oomph::nn::Forward<Input, Output>, Input: ?Sized, Output>(
            this: &This,
            input: &Input,
        ) -> Output {
            <This as oomph::nn::Forward<Input, Output>>::compute(this, input)
        }
        fn forward<This: oomph::nn::Forward<Input, Output>, Input: ?Sized, Output>(
            this: &This,
            input: &Input,
        ) -> Output {
            <This as oomph::nn::Forward<Input, Output>>::forward(this, input)
        }
        fn supertrait_1<This: oomph::nn::Forward<Input, Output>, Input: ?Sized, Output>(
            this: This,
        ) -> impl oomph::nn::Module {
            this
        }
        fn as_object<Input: ?Sized, Output>(_: &dyn oomph::nn::Forward<Input, Output>) {}
    }

    mod gelu {
        fn its_fields(this: &oomph::nn::GELU) {
            let oomph::nn::GELU = this;
        }
        implements!(oomph::nn::GELU: Clone + Copy + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod group_norm {
        fn its_fields(this: &oomph::nn::GroupNorm) {
            let oomph::nn::GroupNorm { weight, bias, .. } = this;
            let _: &Option<oomph::Tensor> = weight;
            let _: &Option<oomph::Tensor> = bias;
        }
        fn eps(this: oomph::nn::GroupNorm, eps: f64) -> oomph::nn::GroupNorm {
            oomph::nn::GroupNorm::eps(this, eps)
        }
        fn affine(this: oomph::nn::GroupNorm, affine: bool) -> oomph::nn::GroupNorm {
            oomph::nn::GroupNorm::affine(this, affine)
        }
        fn new(groups: usize, channels: usize) -> oomph::nn::GroupNorm {
            oomph::nn::GroupNorm::new(groups, channels)
        }
        implements!(oomph::nn::GroupNorm: Clone + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod hardsigmoid {
        fn its_fields(this: &oomph::nn::Hardsigmoid) {
            let oomph::nn::Hardsigmoid = this;
        }
        implements!(oomph::nn::Hardsigmoid: Clone + Copy + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod hardswish {
        fn its_fields(this: &oomph::nn::Hardswish) {
            let oomph::nn::Hardswish = this;
        }
        implements!(oomph::nn::Hardswish: Clone + Copy + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod identity {
        fn its_fields(this: &oomph::nn::Identity) {
            let oomph::nn::Identity = this;
        }
        implements!(oomph::nn::Identity: Clone + Copy + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod instance_norm2d {
        fn its_fields(this: &oomph::nn::InstanceNorm2d) {
            let oomph::nn::InstanceNorm2d { weight, bias, .. } = this;
            let _: &Option<oomph::Tensor> = weight;
            let _: &Option<oomph::Tensor> = bias;
        }
        fn eps(this: oomph::nn::InstanceNorm2d, eps: f64) -> oomph::nn::InstanceNorm2d {
            oomph::nn::InstanceNorm2d::eps(this, eps)
        }
        fn affine(this: oomph::nn::InstanceNorm2d, affine: bool) -> oomph::nn::InstanceNorm2d {
            oomph::nn::InstanceNorm2d::affine(this, affine)
        }
        fn new(channels: usize) -> oomph::nn::InstanceNorm2d {
            oomph::nn::InstanceNorm2d::new(channels)
        }
        implements!(oomph::nn::InstanceNorm2d: Clone + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod lstm {
        fn new(inputs: usize, hidden: usize, layers: usize) -> oomph::nn::LSTM {
            oomph::nn::LSTM::new(inputs, hidden, layers)
        }
        fn bidirectional(inputs: usize, hidden: usize, layers: usize) -> oomph::nn::LSTM {
            oomph::nn::LSTM::bidirectional(inputs, hidden, layers)
        }
        fn batch_first(this: oomph::nn::LSTM, batch_first: bool) -> oomph::nn::LSTM {
            oomph::nn::LSTM::batch_first(this, batch_first)
        }
        fn dropout(this: oomph::nn::LSTM, p: f64) -> oomph::nn::LSTM {
            oomph::nn::LSTM::dropout(this, p)
        }
        implements!(oomph::nn::LSTM: Clone + Send + Sync + oomph::Holds + oomph::nn::Module +
            std::fmt::Debug);
        implements!(oomph::nn::LSTM: oomph::nn::Forward<(oomph::Tensor, (oomph::Tensor,
            oomph::Tensor,),), (oomph::Tensor, (oomph::Tensor, oomph::Tensor,),)>);
        implements!(oomph::nn::LSTM: oomph::nn::Forward<oomph::Tensor, (oomph::Tensor,
            (oomph::Tensor, oomph::Tensor,),)>);
    }

    mod lstmcell {
        fn its_fields(this: &oomph::nn::LSTMCell) {
            let oomph::nn::LSTMCell { weight_ih, weight_hh, bias_ih, bias_hh, .. } = this;
            let _: &oomph::Tensor = weight_ih;
            let _: &oomph::Tensor = weight_hh;
            let _: &oomph::Tensor = bias_ih;
            let _: &oomph::Tensor = bias_hh;
        }
        fn new(inputs: usize, hidden: usize) -> oomph::nn::LSTMCell {
            oomph::nn::LSTMCell::new(inputs, hidden)
        }
        implements!(oomph::nn::LSTMCell: Clone + Send + Sync + oomph::Holds + oomph::nn::Module
            + std::fmt::Debug);
        implements!(oomph::nn::LSTMCell: oomph::nn::Forward<(oomph::Tensor,
            Option<(oomph::Tensor, oomph::Tensor,)>,), (oomph::Tensor,
            oomph::Tensor,)>);
    }

    mod lstmstate {
        fn alias(this: oomph::nn::LSTMState) -> (oomph::Tensor, oomph::Tensor) {
            this
        }
    }

    mod layer_norm {
        fn its_fields(this: &oomph::nn::LayerNorm) {
            let oomph::nn::LayerNorm { weight, bias, .. } = this;
            let _: &Option<oomph::Tensor> = weight;
            let _: &Option<oomph::Tensor> = bias;
        }
        fn eps(this: oomph::nn::LayerNorm, eps: f64) -> oomph::nn::LayerNorm {
            oomph::nn::LayerNorm::eps(this, eps)
        }
        fn affine(this: oomph::nn::LayerNorm, affine: bool) -> oomph::nn::LayerNorm {
            oomph::nn::LayerNorm::affine(this, affine)
        }
        fn new(width: usize) -> oomph::nn::LayerNorm {
            oomph::nn::LayerNorm::new(width)
        }
        implements!(oomph::nn::LayerNorm: Clone + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod leaky_re_lu {
        fn new(slope: f64) -> oomph::nn::LeakyReLU {
            oomph::nn::LeakyReLU::new(slope)
        }
        implements!(oomph::nn::LeakyReLU: Clone + Copy + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod linear {
        fn its_fields(this: &oomph::nn::Linear) {
            let oomph::nn::Linear { weight, bias, .. } = this;
            let _: &oomph::Tensor = weight;
            let _: &Option<oomph::Tensor> = bias;
        }
        fn new(inputs: usize, outputs: usize) -> oomph::nn::Linear {
            oomph::nn::Linear::new(inputs, outputs)
        }
        fn without_bias(this: oomph::nn::Linear) -> oomph::nn::Linear {
            oomph::nn::Linear::without_bias(this)
        }
        implements!(oomph::nn::Linear: Clone + Send + Sync + oomph::Holds + oomph::nn::Forward +
            oomph::nn::Module + std::fmt::Debug);
    }

    mod load_report {
        fn its_fields(this: &oomph::nn::LoadReport) {
            let oomph::nn::LoadReport { missing, unexpected, .. } = this;
            let _: &Vec<String> = missing;
            let _: &Vec<String> = unexpected;
        }
        implements!(oomph::nn::LoadReport: Clone + Default + Eq + PartialEq + Send + Sync +
            std::fmt::Debug);
    }

    mod log_softmax {
        fn new(dim: isize) -> oomph::nn::LogSoftmax {
            oomph::nn::LogSoftmax::new(dim)
        }
        implements!(oomph::nn::LogSoftmax: Clone + Copy + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod max_pool1d {
        fn new(window: impl Into<oomph::PoolOptions>) -> oomph::nn::MaxPool1d {
            oomph::nn::MaxPool1d::new(window)
        }
        implements!(oomph::nn::MaxPool1d: Clone + Copy + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod max_pool2d {
        fn new(window: impl Into<oomph::PoolOptions>) -> oomph::nn::MaxPool2d {
            oomph::nn::MaxPool2d::new(window)
        }
        implements!(oomph::nn::MaxPool2d: Clone + Copy + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod mode {
        fn is_training(this: &oomph::nn::Mode) -> bool {
            oomph::nn::Mode::is_training(this)
        }
        implements!(oomph::nn::Mode: Clone + Default + Send + Sync + oomph::Holds +
            oomph::nn::Module + std::fmt::Debug);
    }

    mod module {
        fn visit<This: oomph::nn::Module>(this: &This, visitor: &mut oomph::nn::Visitor<'_>) {
            <This as oomph::nn::Module>::visit(this, visitor)
        }
        fn named_parameters<This: oomph::nn::Module>(this: &This) -> Vec<(String, oomph::Tensor)> {
            <This as oomph::nn::Module>::named_parameters(this)
        }
        fn parameters<This: oomph::nn::Module>(this: &This) -> Vec<oomph::Tensor> {
            <This as oomph::nn::Module>::parameters(this)
        }
        fn num_parameters<This: oomph::nn::Module>(this: &This) -> usize {
            <This as oomph::nn::Module>::num_parameters(this)
        }
        fn state_dict<This: oomph::nn::Module>(this: &This) -> oomph::nn::StateDict {
            <This as oomph::nn::Module>::state_dict(this)
        }
        fn load_state_dict<This: oomph::nn::Module>(this: &This, state: &oomph::nn::StateDict) {
            <This as oomph::nn::Module>::load_state_dict(this, state)
        }
        fn save_weights<This: oomph::nn::Module>(this: &This, path: impl AsRef<std::path::Path>)
        where
            This: Sized,
        {
            <This as oomph::nn::Module>::save_weights(this, path)
        }
        fn load_weights<This: oomph::nn::Module>(this: &This, path: impl AsRef<std::path::Path>)
        where
            This: Sized,
        {
            <This as oomph::nn::Module>::load_weights(this, path)
        }
        fn load_matching_weights<This: oomph::nn::Module>(
            this: &This,
            path: impl AsRef<std::path::Path>,
        ) -> oomph::nn::LoadReport
        where
            This: Sized,
        {
            <This as oomph::nn::Module>::load_matching_weights(this, path)
        }
        fn requires_grad_<This: oomph::nn::Module>(this: &This, requires_grad: bool) {
            <This as oomph::nn::Module>::requires_grad_(this, requires_grad)
        }
        fn train<This: oomph::nn::Module>(this: &This) {
            <This as oomph::nn::Module>::train(this)
        }
        fn eval<This: oomph::nn::Module>(this: &This) {
            <This as oomph::nn::Module>::eval(this)
        }
        fn as_object(_: &dyn oomph::nn::Module) {}
        implements!(for [M: oomph::nn::Module] [M]: oomph::nn::Module);
        implements!(for [M: oomph::nn::Module, const N: usize] [M; N]: oomph::nn::Module);
        implements!(for [M: oomph::nn::Module] Vec<M>: oomph::nn::Module);
        implements!(for [M: oomph::nn::Module] Option<M>: oomph::nn::Module);
        implements!(for [K: std::fmt::Display, M: oomph::nn::Module]
            std::collections::BTreeMap<K, M>: oomph::nn::Module);
        implements!(for [K: std::fmt::Display, M: oomph::nn::Module, S]
            std::collections::HashMap<K, M, S>: oomph::nn::Module);
        implements!(for [M: oomph::nn::Module + ?Sized] Box<M>: oomph::nn::Module);
        implements!(for [M: oomph::nn::Module + ?Sized] std::rc::Rc<M>: oomph::nn::Module);
        implements!(for [M: oomph::nn::Module + ?Sized] std::sync::Arc<M>: oomph::nn::Module);
        implements!(for [A: oomph::nn::Module, B: oomph::nn::Module] (A, B,):
            oomph::nn::Module);
        implements!(for [A: oomph::nn::Module, B: oomph::nn::Module, C: oomph::nn::Module] (A,
            B, C,): oomph::nn::Module);
        implements!(for [A: oomph::nn::Module, B: oomph::nn::Module, C: oomph::nn::Module, D:
            oomph::nn::Module] (A, B, C, D,): oomph::nn::Module);
    }

    mod rmsnorm {
        fn its_fields(this: &oomph::nn::RMSNorm) {
            let oomph::nn::RMSNorm { weight, .. } = this;
            let _: &Option<oomph::Tensor> = weight;
        }
        fn eps(this: oomph::nn::RMSNorm, eps: f64) -> oomph::nn::RMSNorm {
            oomph::nn::RMSNorm::eps(this, eps)
        }
        fn affine(this: oomph::nn::RMSNorm, affine: bool) -> oomph::nn::RMSNorm {
            oomph::nn::RMSNorm::affine(this, affine)
        }
        fn new(width: usize) -> oomph::nn::RMSNorm {
            oomph::nn::RMSNorm::new(width)
        }
        implements!(oomph::nn::RMSNorm: Clone + Send + Sync + oomph::Holds + oomph::nn::Forward
            + oomph::nn::Module + std::fmt::Debug);
    }

    mod re_lu {
        fn its_fields(this: &oomph::nn::ReLU) {
            let oomph::nn::ReLU = this;
        }
        implements!(oomph::nn::ReLU: Clone + Copy + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod re_lu6 {
        fn its_fields(this: &oomph::nn::ReLU6) {
            let oomph::nn::ReLU6 = this;
        }
        implements!(oomph::nn::ReLU6: Clone + Copy + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod re_luin_place {
        fn its_fields(this: &oomph::nn::ReLUInPlace) {
            let oomph::nn::ReLUInPlace = this;
        }
        implements!(oomph::nn::ReLUInPlace: Clone + Copy + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod sequential {
        fn then(
            this: oomph::nn::Sequential,
            layer: impl oomph::nn::Forward + Send + Sync + 'static,
        ) -> oomph::nn::Sequential {
            oomph::nn::Sequential::then(this, layer)
        }
        fn checkpoint_every(this: oomph::nn::Sequential, layers: usize) -> oomph::nn::Sequential {
            oomph::nn::Sequential::checkpoint_every(this, layers)
        }
        implements!(oomph::nn::Sequential: Default + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
        implements!(for [L: oomph::nn::Forward + Send + Sync + 'static] oomph::nn::Sequential:
            FromIterator<L>);
    }

    mod si_lu {
        fn its_fields(this: &oomph::nn::SiLU) {
            let oomph::nn::SiLU = this;
        }
        implements!(oomph::nn::SiLU: Clone + Copy + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod sigmoid {
        fn its_fields(this: &oomph::nn::Sigmoid) {
            let oomph::nn::Sigmoid = this;
        }
        implements!(oomph::nn::Sigmoid: Clone + Copy + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod softmax {
        fn new(dim: isize) -> oomph::nn::Softmax {
            oomph::nn::Softmax::new(dim)
        }
        implements!(oomph::nn::Softmax: Clone + Copy + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod softplus {
        fn its_fields(this: &oomph::nn::Softplus) {
            let oomph::nn::Softplus = this;
        }
        implements!(oomph::nn::Softplus: Clone + Copy + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod state_dict {
        fn alias(this: oomph::nn::StateDict) -> std::collections::BTreeMap<String, oomph::Tensor> {
            this
        }
    }

    mod tanh {
        fn its_fields(this: &oomph::nn::Tanh) {
            let oomph::nn::Tanh = this;
        }
        implements!(oomph::nn::Tanh: Clone + Copy + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod upsample {
        fn new(factor: usize, mode: oomph::Interpolation) -> oomph::nn::Upsample {
            oomph::nn::Upsample::new(factor, mode)
        }
        implements!(oomph::nn::Upsample: Clone + Copy + Send + Sync + oomph::Holds +
            oomph::nn::Forward + oomph::nn::Module + std::fmt::Debug);
    }

    mod visitor {
        fn part(
            this: &mut oomph::nn::Visitor<'_>,
            name: impl std::fmt::Display,
            part: &(impl oomph::nn::Module + ?Sized),
        ) {
            oomph::nn::Visitor::<'_>::part(this, name, part)
        }
    }

    fn clip_grad_norm_(parameters: &[oomph::Tensor], max_norm: f64) -> oomph::Tensor {
        oomph::nn::clip_grad_norm_(parameters, max_norm)
    }
    fn clip_grad_value_(parameters: &[oomph::Tensor], limit: f64) {
        oomph::nn::clip_grad_value_(parameters, limit)
    }
    fn load(path: impl AsRef<std::path::Path>) -> oomph::nn::StateDict {
        oomph::nn::load(path)
    }
    fn save(state: &oomph::nn::StateDict, path: impl AsRef<std::path::Path>) {
        oomph::nn::save(state, path)
    }
}

mod in_optim {
    mod names {
        use oomph::optim::{
            Adagrad, Adam, AdamW, GradScaler, Optimizer, RMSprop, SGD, UnfusedNesterov,
        };
    }

    mod adagrad {
        fn new(
            parameters: impl IntoIterator<Item = oomph::Tensor>,
            lr: f64,
        ) -> oomph::optim::Adagrad {
            oomph::optim::Adagrad::new(parameters, lr)
        }
        fn eps(this: oomph::optim::Adagrad, eps: f64) -> oomph::optim::Adagrad {
            oomph::optim::Adagrad::eps(this, eps)
        }
        fn weight_decay(this: oomph::optim::Adagrad, weight_decay: f64) -> oomph::optim::Adagrad {
            oomph::optim::Adagrad::weight_decay(this, weight_decay)
        }
        fn foreach(this: oomph::optim::Adagrad, foreach: bool) -> oomph::optim::Adagrad {
            oomph::optim::Adagrad::foreach(this, foreach)
        }
        fn fused(this: oomph::optim::Adagrad, fused: bool) -> oomph::optim::Adagrad {
            oomph::optim::Adagrad::fused(this, fused)
        }
        implements!(oomph::optim::Adagrad: Send + Sync + oomph::Holds + oomph::optim::Optimizer
            + std::fmt::Debug);
    }

    mod adam {
        fn new(parameters: impl IntoIterator<Item = oomph::Tensor>, lr: f64) -> oomph::optim::Adam {
            oomph::optim::Adam::new(parameters, lr)
        }
        fn betas(this: oomph::optim::Adam, first: f64, second: f64) -> oomph::optim::Adam {
            oomph::optim::Adam::betas(this, first, second)
        }
        fn eps(this: oomph::optim::Adam, eps: f64) -> oomph::optim::Adam {
            oomph::optim::Adam::eps(this, eps)
        }
        fn weight_decay(this: oomph::optim::Adam, weight_decay: f64) -> oomph::optim::Adam {
            oomph::optim::Adam::weight_decay(this, weight_decay)
        }
        fn foreach(this: oomph::optim::Adam, foreach: bool) -> oomph::optim::Adam {
            oomph::optim::Adam::foreach(this, foreach)
        }
        fn fused(this: oomph::optim::Adam, fused: bool) -> oomph::optim::Adam {
            oomph::optim::Adam::fused(this, fused)
        }
        implements!(oomph::optim::Adam: Send + Sync + oomph::Holds + oomph::optim::Optimizer +
            std::fmt::Debug);
    }

    mod adam_w {
        fn new(
            parameters: impl IntoIterator<Item = oomph::Tensor>,
            lr: f64,
        ) -> oomph::optim::AdamW {
            oomph::optim::AdamW::new(parameters, lr)
        }
        fn betas(this: oomph::optim::AdamW, first: f64, second: f64) -> oomph::optim::AdamW {
            oomph::optim::AdamW::betas(this, first, second)
        }
        fn eps(this: oomph::optim::AdamW, eps: f64) -> oomph::optim::AdamW {
            oomph::optim::AdamW::eps(this, eps)
        }
        fn weight_decay(this: oomph::optim::AdamW, weight_decay: f64) -> oomph::optim::AdamW {
            oomph::optim::AdamW::weight_decay(this, weight_decay)
        }
        fn foreach(this: oomph::optim::AdamW, foreach: bool) -> oomph::optim::AdamW {
            oomph::optim::AdamW::foreach(this, foreach)
        }
        fn fused(this: oomph::optim::AdamW, fused: bool) -> oomph::optim::AdamW {
            oomph::optim::AdamW::fused(this, fused)
        }
        implements!(oomph::optim::AdamW: Send + Sync + oomph::Holds + oomph::optim::Optimizer +
            std::fmt::Debug);
    }

    mod grad_scaler {
        fn new() -> oomph::optim::GradScaler {
            oomph::optim::GradScaler::new()
        }
        fn init_scale(this: oomph::optim::GradScaler, scale: f64) -> oomph::optim::GradScaler {
            oomph::optim::GradScaler::init_scale(this, scale)
        }
        fn growth_interval(
            this: oomph::optim::GradScaler,
            growth_interval: usize,
        ) -> oomph::optim::GradScaler {
            oomph::optim::GradScaler::growth_interval(this, growth_interval)
        }
        fn get_scale(this: &oomph::optim::GradScaler) -> f64 {
            oomph::optim::GradScaler::get_scale(this)
        }
        fn scale(this: &oomph::optim::GradScaler, loss: &oomph::Tensor) -> oomph::Tensor {
            oomph::optim::GradScaler::scale(this, loss)
        }
        fn unscale_(
            this: &mut oomph::optim::GradScaler,
            optimizer: &(impl oomph::optim::Optimizer + ?Sized),
        ) {
            oomph::optim::GradScaler::unscale_(this, optimizer)
        }
        fn step(
            this: &mut oomph::optim::GradScaler,
            optimizer: &mut (impl oomph::optim::Optimizer + ?Sized),
        ) -> bool {
            oomph::optim::GradScaler::step(this, optimizer)
        }
        fn update(this: &mut oomph::optim::GradScaler) {
            oomph::optim::GradScaler::update(this)
        }
        implements!(oomph::optim::GradScaler: Default + Send + Sync + oomph::Holds +
            std::fmt::Debug);
    }

    mod optimizer {
        fn params<'this, This: oomph::optim::Optimizer>(
            this: &'this This,
        ) -> &'this [oomph::Tensor] {
            <This as oomph::optim::Optimizer>::params(this)
        }
        fn step<This: oomph::optim::Optimizer>(this: &mut This) {
            <This as oomph::optim::Optimizer>::step(this)
        }
        fn lr<This: oomph::optim::Optimizer>(this: &This) -> f64 {
            <This as oomph::optim::Optimizer>::lr(this)
        }
        fn set_lr<This: oomph::optim::Optimizer>(this: &mut This, lr: f64) {
            <This as oomph::optim::Optimizer>::set_lr(this, lr)
        }
        fn zero_grad<This: oomph::optim::Optimizer>(this: &mut This) {
            <This as oomph::optim::Optimizer>::zero_grad(this)
        }
        fn zero_grad_with<This: oomph::optim::Optimizer>(this: &mut This, set_to_none: bool) {
            <This as oomph::optim::Optimizer>::zero_grad_with(this, set_to_none)
        }
        fn as_object(_: &dyn oomph::optim::Optimizer) {}
    }

    mod rmsprop {
        fn new(
            parameters: impl IntoIterator<Item = oomph::Tensor>,
            lr: f64,
        ) -> oomph::optim::RMSprop {
            oomph::optim::RMSprop::new(parameters, lr)
        }
        fn alpha(this: oomph::optim::RMSprop, alpha: f64) -> oomph::optim::RMSprop {
            oomph::optim::RMSprop::alpha(this, alpha)
        }
        fn eps(this: oomph::optim::RMSprop, eps: f64) -> oomph::optim::RMSprop {
            oomph::optim::RMSprop::eps(this, eps)
        }
        fn momentum(this: oomph::optim::RMSprop, momentum: f64) -> oomph::optim::RMSprop {
            oomph::optim::RMSprop::momentum(this, momentum)
        }
        fn weight_decay(this: oomph::optim::RMSprop, weight_decay: f64) -> oomph::optim::RMSprop {
            oomph::optim::RMSprop::weight_decay(this, weight_decay)
        }
        fn foreach(this: oomph::optim::RMSprop, foreach: bool) -> oomph::optim::RMSprop {
            oomph::optim::RMSprop::foreach(this, foreach)
        }
        fn fused(this: oomph::optim::RMSprop, fused: bool) -> oomph::optim::RMSprop {
            oomph::optim::RMSprop::fused(this, fused)
        }
        implements!(oomph::optim::RMSprop: Send + Sync + oomph::Holds + oomph::optim::Optimizer
            + std::fmt::Debug);
    }

    mod sgd {
        fn new(parameters: impl IntoIterator<Item = oomph::Tensor>, lr: f64) -> oomph::optim::SGD {
            oomph::optim::SGD::new(parameters, lr)
        }
        fn momentum(this: oomph::optim::SGD, momentum: f64) -> oomph::optim::SGD {
            oomph::optim::SGD::momentum(this, momentum)
        }
        fn weight_decay(this: oomph::optim::SGD, weight_decay: f64) -> oomph::optim::SGD {
            oomph::optim::SGD::weight_decay(this, weight_decay)
        }
        fn nesterov(this: oomph::optim::SGD, nesterov: bool) -> oomph::optim::SGD {
            oomph::optim::SGD::nesterov(this, nesterov)
        }
        fn foreach(this: oomph::optim::SGD, foreach: bool) -> oomph::optim::SGD {
            oomph::optim::SGD::foreach(this, foreach)
        }
        fn fused(this: oomph::optim::SGD, fused: bool) -> oomph::optim::SGD {
            oomph::optim::SGD::fused(this, fused)
        }
        implements!(oomph::optim::SGD: Send + Sync + oomph::Holds + oomph::optim::Optimizer +
            std::fmt::Debug);
    }

    mod unfused_nesterov {
        fn new(
            parameters: impl IntoIterator<Item = oomph::Tensor>,
            lr: f64,
        ) -> oomph::optim::UnfusedNesterov {
            oomph::optim::UnfusedNesterov::new(parameters, lr)
        }
        fn momentum(
            this: oomph::optim::UnfusedNesterov,
            momentum: f64,
        ) -> oomph::optim::UnfusedNesterov {
            oomph::optim::UnfusedNesterov::momentum(this, momentum)
        }
        fn weight_decay(
            this: oomph::optim::UnfusedNesterov,
            weight_decay: f64,
        ) -> oomph::optim::UnfusedNesterov {
            oomph::optim::UnfusedNesterov::weight_decay(this, weight_decay)
        }
        fn set_in_flight(this: &mut oomph::optim::UnfusedNesterov, updates: usize) {
            oomph::optim::UnfusedNesterov::set_in_flight(this, updates)
        }
        implements!(oomph::optim::UnfusedNesterov: Send + Sync + oomph::Holds +
            oomph::optim::Optimizer + std::fmt::Debug);
    }
}

mod in_prelude {
    mod names {
        use oomph::prelude::{
            AttentionOptions, Chart, ConvOptions, CrossEntropyOptions, DType, Dataset, Device,
            ErrorKind, FindingKind, Forward, GIB, Interpolation, KIB, LeakKind, MIB, Module,
            Optimizer, PoolOptions, Reduction, Role, Tensor, Verdict, advise, assert_no_leak,
            autocast, autograd, bf16, catch, checkpoint, data, display, empty_cache, enable_grad,
            f16, fit, format_size, half, host_memory, leak_check, leak_check_with, manual_seed,
            mark, max_memory_allocated, max_memory_reserved, memory_allocated, memory_reserved,
            memory_stats, memory_summary, models, ndarray, nn, no_grad, optim, peak, progress,
            reset_peak, save_on_cpu, segments, set_allocator, set_device, since_mark, snapshot,
            timeline, timeline_since_mark, who, why,
        };
    }
}

mod in_report {
    mod names {
        use oomph::report::{
            Advice, Breakdown, CacheRelease, Chart, DeviceReplay, Document, Dropped, Finding,
            FindingKind, Fit, Fix, Growth, Holder, HolderPart, LeakCause, LeakKind, LeakReport,
            LineUse, MemorySummary, ModuleUse, OutOfMemory, Peak, PinnedSegment, Rendered, Replay,
            Report, Results, SavedSnapshot, Segments, SinceMark, Table, Timeline, TimelinePoint,
            Trial, Verdict, WarmUp, WarmUpKind, Who, Why,
        };
    }

    mod advice {
        fn its_fields(this: &oomph::report::Advice) {
            let oomph::report::Advice { device, baseline, fixes, failed, optimizer_steps, .. } =
                this;
            let _: &String = device;
            let _: &oomph::report::Trial = baseline;
            let _: &Vec<oomph::report::Fix> = fixes;
            let _: &Vec<(String, String)> = failed;
            let _: &u64 = optimizer_steps;
        }
        fn fix<'this>(
            this: &'this oomph::report::Advice,
            name: &str,
        ) -> Option<&'this oomph::report::Fix> {
            oomph::report::Advice::fix(this, name)
        }
        fn recommended<'this>(
            this: &'this oomph::report::Advice,
        ) -> Option<&'this oomph::report::Fix> {
            oomph::report::Advice::recommended(this)
        }
        implements!(oomph::report::Advice: Clone + Default + PartialEq + Send + Sync +
            oomph::report::Report + serde::Serialize + std::fmt::Debug +
            std::fmt::Display);
    }

    mod breakdown {
        fn its_fields(this: &oomph::report::Breakdown) {
            let oomph::report::Breakdown { roles, modules, lines, .. } = this;
            let _: &std::collections::BTreeMap<oomph::Role, u64> = roles;
            let _: &Vec<oomph::report::ModuleUse> = modules;
            let _: &Vec<oomph::report::LineUse> = lines;
        }
        fn bytes_of(this: &oomph::report::Breakdown, role: oomph::Role) -> u64 {
            oomph::report::Breakdown::bytes_of(this, role)
        }
        implements!(oomph::report::Breakdown: Clone + Eq + PartialEq + Send + Sync +
            serde::Serialize + std::fmt::Debug);
    }

    mod cache_release {
        fn its_fields(this: &oomph::report::CacheRelease) {
            let oomph::report::CacheRelease {
                released_bytes,
                allocated_bytes,
                pinned_bytes,
                pinned_by,
                ..
            } = this;
            let _: &u64 = released_bytes;
            let _: &u64 = allocated_bytes;
            let _: &u64 = pinned_bytes;
            let _: &Vec<oomph::report::LineUse> = pinned_by;
        }
        fn new() {
            let _ = oomph::report::CacheRelease::new;
        }
        implements!(oomph::report::CacheRelease: Clone + Eq + PartialEq + Send + Sync +
            oomph::report::Report + serde::Serialize + std::fmt::Debug +
            std::fmt::Display);
    }

    mod chart {
        fn new(title: impl Into<String>, across: impl Into<String>) -> oomph::report::Chart {
            oomph::report::Chart::new(title, across)
        }
        fn line(
            this: oomph::report::Chart,
            name: impl Into<String>,
            bytes: impl IntoIterator<Item = u64>,
        ) -> oomph::report::Chart {
            oomph::report::Chart::line(this, name, bytes)
        }
        fn limit(
            this: oomph::report::Chart,
            name: impl Into<String>,
            bytes: u64,
        ) -> oomph::report::Chart {
            oomph::report::Chart::limit(this, name, bytes)
        }
        implements!(oomph::report::Chart: Clone + Eq + PartialEq + Send + Sync +
            oomph::report::Report + serde::Serialize + std::fmt::Debug +
            std::fmt::Display);
    }

    mod device_replay {
        fn its_fields(this: &oomph::report::DeviceReplay) {
            let oomph::report::DeviceReplay {
                device,
                allocations,
                addresses_predicted,
                segment_events,
                segment_events_predicted,
                peak_allocated,
                peak_reserved,
                retries,
                ooms,
                first_miss,
                ..
            } = this;
            let _: &u64 = device;
            let _: &u64 = allocations;
            let _: &u64 = addresses_predicted;
            let _: &u64 = segment_events;
            let _: &u64 = segment_events_predicted;
            let _: &u64 = peak_allocated;
            let _: &u64 = peak_reserved;
            let _: &u64 = retries;
            let _: &u64 = ooms;
            let _: &Option<String> = first_miss;
        }
        implements!(oomph::report::DeviceReplay: Clone + Eq + PartialEq + Send + Sync +
            serde::Serialize + std::fmt::Debug);
    }

    mod document {
        fn new(conclusion: impl Into<String>) -> oomph::report::Document {
            oomph::report::Document::new(conclusion)
        }
        fn paragraph(
            this: oomph::report::Document,
            text: impl Into<String>,
        ) -> oomph::report::Document {
            oomph::report::Document::paragraph(this, text)
        }
        fn verbatim(
            this: oomph::report::Document,
            text: impl Into<String>,
        ) -> oomph::report::Document {
            oomph::report::Document::verbatim(this, text)
        }
        fn table(
            this: oomph::report::Document,
            table: oomph::report::Table,
        ) -> oomph::report::Document {
            oomph::report::Document::table(this, table)
        }
        fn followed_by(
            this: oomph::report::Document,
            other: oomph::report::Document,
        ) -> oomph::report::Document {
            oomph::report::Document::followed_by(this, other)
        }
        fn to_text(this: &oomph::report::Document) -> String {
            oomph::report::Document::to_text(this)
        }
        fn to_html(this: &oomph::report::Document) -> String {
            oomph::report::Document::to_html(this)
        }
        fn to_page(this: &oomph::report::Document, title: &str) -> String {
            oomph::report::Document::to_page(this, title)
        }
        implements!(oomph::report::Document: Clone + Default + PartialEq + Send + Sync +
            std::fmt::Debug);
    }

    mod dropped {
        fn its_fields(this: &oomph::report::Dropped) {
            let oomph::report::Dropped { variable, bytes, .. } = this;
            let _: &String = variable;
            let _: &u64 = bytes;
        }
        implements!(oomph::report::Dropped: Clone + Eq + PartialEq + Send + Sync +
            serde::Serialize + std::fmt::Debug);
    }

    mod finding {
        fn its_fields(this: &oomph::report::Finding) {
            let oomph::report::Finding { kind, bytes, site, explanation, fix, .. } = this;
            let _: &oomph::report::FindingKind = kind;
            let _: &u64 = bytes;
            let _: &Option<oomph::Site> = site;
            let _: &String = explanation;
            let _: &String = fix;
        }
        implements!(oomph::report::Finding: Clone + Eq + PartialEq + Send + Sync +
            serde::Serialize + std::fmt::Debug);
    }

    mod finding_kind {
        fn its_variants(this: &oomph::report::FindingKind) {
            match this {
                oomph::report::FindingKind::Broadcast => {}
                oomph::report::FindingKind::LargerStep => {}
                oomph::report::FindingKind::OptimizerTemporaries => {}
                oomph::report::FindingKind::Logits => {}
                oomph::report::FindingKind::SeveralPasses => {}
                oomph::report::FindingKind::UnusedGraph => {}
                oomph::report::FindingKind::PreviousValue => {}
                oomph::report::FindingKind::OldGradients => {}
                oomph::report::FindingKind::Chain => {}
                oomph::report::FindingKind::Shadowed => {}
                oomph::report::FindingKind::Unused => {}
                _ => {}
            }
        }
        implements!(oomph::report::FindingKind: Clone + Copy + Eq + Ord + PartialEq + PartialOrd
            + Send + Sync + serde::Serialize + std::fmt::Debug + std::hash::Hash);
    }

    mod fit {
        fn its_fields(this: &oomph::report::Fit) {
            let oomph::report::Fit {
                device, max, is_limit, trials, failure, optimizer_steps, ..
            } = this;
            let _: &String = device;
            let _: &usize = max;
            let _: &bool = is_limit;
            let _: &Vec<oomph::report::Trial> = trials;
            let _: &Option<oomph::report::OutOfMemory> = failure;
            let _: &u64 = optimizer_steps;
        }
        implements!(oomph::report::Fit: Clone + Default + Eq + PartialEq + Send + Sync +
            oomph::report::Report + serde::Serialize + std::fmt::Debug +
            std::fmt::Display);
    }

    mod fix {
        fn its_fields(this: &oomph::report::Fix) {
            let oomph::report::Fix { name, trial, extra_compute, results, lines, parts, .. } = this;
            let _: &String = name;
            let _: &oomph::report::Trial = trial;
            let _: &f64 = extra_compute;
            let _: &oomph::report::Results = results;
            let _: &Vec<String> = lines;
            let _: &Vec<String> = parts;
        }
        implements!(oomph::report::Fix: Clone + Default + PartialEq + Send + Sync +
            serde::Serialize + std::fmt::Debug);
    }

    mod growth {
        fn its_fields(this: &oomph::report::Growth) {
            let oomph::report::Growth { bytes, steps, lines, .. } = this;
            let _: &u64 = bytes;
            let _: &u64 = steps;
            let _: &Vec<oomph::report::LineUse> = lines;
        }
        implements!(oomph::report::Growth: Clone + Eq + PartialEq + Send + Sync +
            serde::Serialize + std::fmt::Debug);
    }

    mod holder {
        fn its_fields(this: &oomph::report::Holder) {
            let oomph::report::Holder {
                variable,
                path,
                kind,
                operation,
                site,
                bytes,
                freed_if_dropped,
                host_bytes,
                host_freed_if_dropped,
                other_devices_bytes,
                shared_with,
                parts,
                ..
            } = this;
            let _: &String = variable;
            let _: &String = path;
            let _: &oomph::report::LeakKind = kind;
            let _: &Option<&'static str> = operation;
            let _: &Option<oomph::Site> = site;
            let _: &u64 = bytes;
            let _: &u64 = freed_if_dropped;
            let _: &u64 = host_bytes;
            let _: &u64 = host_freed_if_dropped;
            let _: &u64 = other_devices_bytes;
            let _: &Vec<String> = shared_with;
            let _: &Vec<oomph::report::HolderPart> = parts;
        }
        implements!(oomph::report::Holder: Clone + Eq + PartialEq + Send + Sync +
            serde::Serialize + std::fmt::Debug);
    }

    mod holder_part {
        fn its_fields(this: &oomph::report::HolderPart) {
            let oomph::report::HolderPart { path, kind, bytes, host_bytes, .. } = this;
            let _: &String = path;
            let _: &oomph::report::LeakKind = kind;
            let _: &u64 = bytes;
            let _: &u64 = host_bytes;
        }
        implements!(oomph::report::HolderPart: Clone + Eq + PartialEq + Send + Sync +
            serde::Serialize + std::fmt::Debug);
    }

    mod leak_cause {
        fn its_fields(this: &oomph::report::LeakCause) {
            let oomph::report::LeakCause {
                kind,
                holder,
                site,
                kept_at,
                operation,
                largest,
                tensors_per_step,
                bytes_per_step,
                host_bytes_per_step,
                operations_per_step,
                ..
            } = this;
            let _: &oomph::report::LeakKind = kind;
            let _: &Option<String> = holder;
            let _: &Option<oomph::Site> = site;
            let _: &Option<oomph::Site> = kept_at;
            let _: &Option<&'static str> = operation;
            let _: &Option<String> = largest;
            let _: &u64 = tensors_per_step;
            let _: &u64 = bytes_per_step;
            let _: &u64 = host_bytes_per_step;
            let _: &u64 = operations_per_step;
        }
        implements!(oomph::report::LeakCause: Clone + Eq + PartialEq + Send + Sync +
            serde::Serialize + std::fmt::Debug);
    }

    mod leak_kind {
        fn its_variants(this: &oomph::report::LeakKind) {
            match this {
                oomph::report::LeakKind::Graph => {}
                oomph::report::LeakKind::Collection => {}
                oomph::report::LeakKind::View => {}
                oomph::report::LeakKind::Unreachable => {}
                oomph::report::LeakKind::HostHeap => {}
                _ => {}
            }
        }
        implements!(oomph::report::LeakKind: Clone + Copy + Eq + Ord + PartialEq + PartialOrd +
            Send + Sync + serde::Serialize + std::fmt::Debug + std::hash::Hash);
    }

    mod leak_report {
        fn its_fields(this: &oomph::report::LeakReport) {
            let oomph::report::LeakReport {
                leaking,
                steps,
                grew_late,
                device_bytes_per_step,
                host_bytes_per_step,
                steps_until_full,
                host_was_judged,
                causes,
                lines,
                warm_up,
                allocated_by_step,
                host_by_step,
                ..
            } = this;
            let _: &bool = leaking;
            let _: &usize = steps;
            let _: &bool = grew_late;
            let _: &u64 = device_bytes_per_step;
            let _: &u64 = host_bytes_per_step;
            let _: &Option<u64> = steps_until_full;
            let _: &bool = host_was_judged;
            let _: &Vec<oomph::report::LeakCause> = causes;
            let _: &Vec<oomph::report::LineUse> = lines;
            let _: &Vec<oomph::report::WarmUp> = warm_up;
            let _: &Vec<u64> = allocated_by_step;
            let _: &Vec<oomph::HostMemory> = host_by_step;
        }
        implements!(oomph::report::LeakReport: Clone + Eq + PartialEq + Send + Sync +
            oomph::report::Report + serde::Serialize + std::fmt::Debug +
            std::fmt::Display);
    }

    mod line_use {
        fn its_fields(this: &oomph::report::LineUse) {
            let oomph::report::LineUse { site, operation, role, largest, blocks, bytes, .. } = this;
            let _: &Option<oomph::Site> = site;
            let _: &&'static str = operation;
            let _: &oomph::Role = role;
            let _: &String = largest;
            let _: &u64 = blocks;
            let _: &u64 = bytes;
        }
        implements!(oomph::report::LineUse: Clone + Eq + PartialEq + Send + Sync +
            serde::Serialize + std::fmt::Debug);
    }

    mod memory_summary {
        fn its_fields(this: &oomph::report::MemorySummary) {
            let oomph::report::MemorySummary {
                device,
                capacity_bytes,
                free_bytes,
                outside_allocator_bytes,
                workspace_bytes,
                roles,
                host,
                stats,
                ..
            } = this;
            let _: &String = device;
            let _: &u64 = capacity_bytes;
            let _: &u64 = free_bytes;
            let _: &u64 = outside_allocator_bytes;
            let _: &u64 = workspace_bytes;
            let _: &std::collections::BTreeMap<oomph::Role, u64> = roles;
            let _: &oomph::HostMemory = host;
            let _: &oomph::MemoryStats = stats;
        }
        fn new() {
            let _ = oomph::report::MemorySummary::new;
        }
        fn full(this: oomph::report::MemorySummary) -> oomph::report::MemorySummary {
            oomph::report::MemorySummary::full(this)
        }
        fn bytes_of(this: &oomph::report::MemorySummary, role: oomph::Role) -> u64 {
            oomph::report::MemorySummary::bytes_of(this, role)
        }
        fn cached_bytes(this: &oomph::report::MemorySummary) -> u64 {
            oomph::report::MemorySummary::cached_bytes(this)
        }
        implements!(oomph::report::MemorySummary: Clone + Eq + PartialEq + Send + Sync +
            oomph::report::Report + serde::Serialize + std::fmt::Debug +
            std::fmt::Display);
    }

    mod module_use {
        fn its_fields(this: &oomph::report::ModuleUse) {
            let oomph::report::ModuleUse { module, bytes, .. } = this;
            let _: &String = module;
            let _: &u64 = bytes;
        }
        implements!(oomph::report::ModuleUse: Clone + Eq + PartialEq + Send + Sync +
            serde::Serialize + std::fmt::Debug);
    }

    mod out_of_memory {
        fn its_fields(this: &oomph::report::OutOfMemory) {
            let oomph::report::OutOfMemory {
                verdict,
                also,
                device,
                figures,
                requested,
                origin,
                empty_cache_helps,
                alive,
                growth,
                pinned_segments,
                findings,
                holders,
                dropped,
                ..
            } = this;
            let _: &oomph::report::Verdict = verdict;
            let _: &Vec<oomph::report::Verdict> = also;
            let _: &String = device;
            let _: &oomph::Refusal = figures;
            let _: &u64 = requested;
            let _: &oomph::Origin = origin;
            let _: &bool = empty_cache_helps;
            let _: &oomph::report::Breakdown = alive;
            let _: &Option<oomph::report::Growth> = growth;
            let _: &Vec<oomph::report::PinnedSegment> = pinned_segments;
            let _: &Vec<oomph::report::Finding> = findings;
            let _: &Vec<oomph::report::Holder> = holders;
            let _: &Vec<oomph::report::Dropped> = dropped;
        }
        implements!(oomph::report::OutOfMemory: Clone + Eq + PartialEq + Send + Sync +
            oomph::report::Report + serde::Serialize + std::error::Error +
            std::fmt::Debug + std::fmt::Display);
    }

    mod peak {
        fn its_fields(this: &oomph::report::Peak) {
            let oomph::report::Peak {
                device,
                peak_allocated,
                reached_by,
                alive,
                findings,
                history_was_cut,
                ..
            } = this;
            let _: &String = device;
            let _: &u64 = peak_allocated;
            let _: &Option<oomph::Origin> = reached_by;
            let _: &oomph::report::Breakdown = alive;
            let _: &Vec<oomph::report::Finding> = findings;
            let _: &bool = history_was_cut;
        }
        fn new() {
            let _ = oomph::report::Peak::new;
        }
        fn finding<'this>(
            this: &'this oomph::report::Peak,
            kind: oomph::report::FindingKind,
        ) -> Option<&'this oomph::report::Finding> {
            oomph::report::Peak::finding(this, kind)
        }
        implements!(oomph::report::Peak: Clone + Eq + PartialEq + Send + Sync +
            oomph::report::Report + serde::Serialize + std::fmt::Debug +
            std::fmt::Display);
    }

    mod pinned_segment {
        fn its_fields(this: &oomph::report::PinnedSegment) {
            let oomph::report::PinnedSegment {
                bytes,
                cached_bytes,
                largest_free_block,
                pinned_by,
                ..
            } = this;
            let _: &u64 = bytes;
            let _: &u64 = cached_bytes;
            let _: &u64 = largest_free_block;
            let _: &Vec<oomph::report::LineUse> = pinned_by;
        }
        implements!(oomph::report::PinnedSegment: Clone + Eq + PartialEq + Send + Sync +
            serde::Serialize + std::fmt::Debug);
    }

    mod rendered {
        fn its_fields(this: &oomph::report::Rendered) {
            let oomph::report::Rendered { text, html, json, .. } = this;
            let _: &String = text;
            let _: &String = html;
            let _: &String = json;
        }
        implements!(oomph::report::Rendered: Clone + PartialEq + Send + Sync + serde::Serialize
            + std::fmt::Debug);
        implements!(for ['de] oomph::report::Rendered: serde::Deserialize<'de>);
    }

    mod replay {
        fn its_fields(this: &oomph::report::Replay) {
            let oomph::report::Replay { devices, .. } = this;
            let _: &Vec<oomph::report::DeviceReplay> = devices;
        }
        fn is_exact(this: &oomph::report::Replay) -> bool {
            oomph::report::Replay::is_exact(this)
        }
        implements!(oomph::report::Replay: Clone + Eq + PartialEq + Send + Sync +
            oomph::report::Report + serde::Serialize + std::fmt::Debug +
            std::fmt::Display);
    }

    mod report {
        fn document<This: oomph::report::Report>(this: &This) -> oomph::report::Document {
            <This as oomph::report::Report>::document(this)
        }
        fn render<This: oomph::report::Report>(this: &This) -> oomph::report::Rendered {
            <This as oomph::report::Report>::render(this)
        }
        fn supertrait_1<This: oomph::report::Report>(this: This) -> impl serde::Serialize {
            this
        }
    }

    mod results {
        fn its_variants(this: &oomph::report::Results) {
            match this {
                oomph::report::Results::Same => {}
                oomph::report::Results::Rounding => {}
                oomph::report::Results::HalfPrecision => {}
                oomph::report::Results::Different => {}
                _ => {}
            }
        }
        implements!(oomph::report::Results: Clone + Copy + Default + Eq + Ord + PartialEq +
            PartialOrd + Send + Sync + serde::Serialize + std::fmt::Debug);
    }

    mod saved_snapshot {
        fn its_fields(this: &oomph::report::SavedSnapshot) {
            let oomph::report::SavedSnapshot {
                device,
                file,
                file_bytes,
                allocations,
                allocations_cut,
                ..
            } = this;
            let _: &String = device;
            let _: &String = file;
            let _: &u64 = file_bytes;
            let _: &u64 = allocations;
            let _: &u64 = allocations_cut;
        }
        implements!(oomph::report::SavedSnapshot: Clone + Eq + PartialEq + Send + Sync +
            oomph::report::Report + serde::Serialize + std::fmt::Debug +
            std::fmt::Display);
    }

    mod segments {
        fn its_fields(this: &oomph::report::Segments) {
            let oomph::report::Segments {
                device,
                segments,
                reserved_bytes,
                cached_bytes,
                pinned_bytes,
                largest_free_block,
                pinned_segments,
                ..
            } = this;
            let _: &String = device;
            let _: &u64 = segments;
            let _: &u64 = reserved_bytes;
            let _: &u64 = cached_bytes;
            let _: &u64 = pinned_bytes;
            let _: &u64 = largest_free_block;
            let _: &Vec<oomph::report::PinnedSegment> = pinned_segments;
        }
        fn new() {
            let _ = oomph::report::Segments::new;
        }
        implements!(oomph::report::Segments: Clone + Eq + PartialEq + Send + Sync +
            oomph::report::Report + serde::Serialize + std::fmt::Debug +
            std::fmt::Display);
    }

    mod since_mark {
        fn its_fields(this: &oomph::report::SinceMark) {
            let oomph::report::SinceMark { new_bytes, lines, new_host_bytes, .. } = this;
            let _: &u64 = new_bytes;
            let _: &Vec<oomph::report::LineUse> = lines;
            let _: &u64 = new_host_bytes;
        }
        fn new() {
            let _ = oomph::report::SinceMark::new;
        }
        implements!(oomph::report::SinceMark: Clone + Eq + PartialEq + Send + Sync +
            oomph::report::Report + serde::Serialize + std::fmt::Debug +
            std::fmt::Display);
    }

    mod table {
        fn new(titles: &[&str]) -> oomph::report::Table {
            oomph::report::Table::new(titles)
        }
        fn row(this: &mut oomph::report::Table, cells: impl Into<Vec<String>>) {
            oomph::report::Table::row(this, cells)
        }
        fn row_with_bar(
            this: &mut oomph::report::Table,
            cells: impl Into<Vec<String>>,
            share: f64,
        ) {
            oomph::report::Table::row_with_bar(this, cells, share)
        }
        implements!(oomph::report::Table: Clone + Default + PartialEq + Send + Sync +
            std::fmt::Debug);
    }

    mod timeline {
        fn its_fields(this: &oomph::report::Timeline) {
            let oomph::report::Timeline {
                device,
                capacity_bytes,
                points,
                steps,
                failures,
                allocations_cut,
                ..
            } = this;
            let _: &String = device;
            let _: &u64 = capacity_bytes;
            let _: &Vec<oomph::report::TimelinePoint> = points;
            let _: &Vec<u64> = steps;
            let _: &Vec<(u64, u64)> = failures;
            let _: &u64 = allocations_cut;
        }
        fn new() {
            let _ = oomph::report::Timeline::new;
        }
        implements!(oomph::report::Timeline: Clone + Eq + PartialEq + Send + Sync +
            oomph::report::Report + serde::Serialize + std::fmt::Debug +
            std::fmt::Display);
    }

    mod timeline_point {
        fn its_fields(this: &oomph::report::TimelinePoint) {
            let oomph::report::TimelinePoint {
                time,
                allocated,
                reserved,
                roles,
                operation,
                site,
                ..
            } = this;
            let _: &u64 = time;
            let _: &u64 = allocated;
            let _: &u64 = reserved;
            let _: &std::collections::BTreeMap<oomph::Role, u64> = roles;
            let _: &Option<&'static str> = operation;
            let _: &Option<oomph::Site> = site;
        }
        implements!(oomph::report::TimelinePoint: Clone + Eq + PartialEq + Send + Sync +
            serde::Serialize + std::fmt::Debug);
    }

    mod trial {
        fn its_fields(this: &oomph::report::Trial) {
            let oomph::report::Trial { argument, fits, peak_allocated, peak_reserved, .. } = this;
            let _: &usize = argument;
            let _: &bool = fits;
            let _: &u64 = peak_allocated;
            let _: &u64 = peak_reserved;
        }
        fn improves_on(this: &oomph::report::Trial, other: &oomph::report::Trial) -> bool {
            oomph::report::Trial::improves_on(this, other)
        }
        implements!(oomph::report::Trial: Clone + Copy + Default + Eq + PartialEq + Send + Sync
            + serde::Serialize + std::fmt::Debug);
    }

    mod verdict {
        fn its_variants(this: &oomph::report::Verdict) {
            match this {
                oomph::report::Verdict::RequestExceedsCard => {}
                oomph::report::Verdict::Limit => {}
                oomph::report::Verdict::Growth => {}
                oomph::report::Verdict::Fragmentation => {}
                oomph::report::Verdict::OtherProcesses => {}
                oomph::report::Verdict::LiveTensors => {}
                oomph::report::Verdict::HostMemory => {}
                oomph::report::Verdict::NotEnoughInformation => {}
                _ => {}
            }
        }
        implements!(oomph::report::Verdict: Clone + Copy + Eq + PartialEq + Send + Sync +
            serde::Serialize + std::fmt::Debug);
    }

    mod warm_up {
        fn its_fields(this: &oomph::report::WarmUp) {
            let oomph::report::WarmUp { kind, bytes, .. } = this;
            let _: &oomph::report::WarmUpKind = kind;
            let _: &u64 = bytes;
        }
        implements!(oomph::report::WarmUp: Clone + Copy + Eq + PartialEq + Send + Sync +
            serde::Serialize + std::fmt::Debug);
    }

    mod warm_up_kind {
        fn its_variants(this: &oomph::report::WarmUpKind) {
            match this {
                oomph::report::WarmUpKind::OptimizerState => {}
                oomph::report::WarmUpKind::Workspace => {}
                oomph::report::WarmUpKind::Gradients => {}
                oomph::report::WarmUpKind::BoundedBuffer => {}
                oomph::report::WarmUpKind::Results => {}
                oomph::report::WarmUpKind::Cache => {}
                _ => {}
            }
        }
        implements!(oomph::report::WarmUpKind: Clone + Copy + Eq + Ord + PartialEq + PartialOrd
            + Send + Sync + serde::Serialize + std::fmt::Debug);
    }

    mod who {
        fn its_fields(this: &oomph::report::Who) {
            let oomph::report::Who {
                device,
                allocated_bytes,
                holders,
                unreached_bytes,
                unreached,
                workspace_bytes,
                opaque,
                ..
            } = this;
            let _: &String = device;
            let _: &u64 = allocated_bytes;
            let _: &Vec<oomph::report::Holder> = holders;
            let _: &u64 = unreached_bytes;
            let _: &Vec<oomph::report::LineUse> = unreached;
            let _: &u64 = workspace_bytes;
            let _: &Vec<String> = opaque;
        }
        fn new() {
            let _ = oomph::report::Who::new;
        }
        fn only(this: oomph::report::Who, variables: &[String]) -> oomph::report::Who {
            oomph::report::Who::only(this, variables)
        }
        fn holder<'this>(
            this: &'this oomph::report::Who,
            variable: &str,
        ) -> Option<&'this oomph::report::Holder> {
            oomph::report::Who::holder(this, variable)
        }
        implements!(oomph::report::Who: Clone + Eq + PartialEq + Send + Sync +
            oomph::report::Report + serde::Serialize + std::fmt::Debug +
            std::fmt::Display);
    }

    mod why {
        fn its_fields(this: &oomph::report::Why) {
            let oomph::report::Why { failure, .. } = this;
            let _: &Option<oomph::report::OutOfMemory> = failure;
        }
        fn new(failure: Option<oomph::report::OutOfMemory>) -> oomph::report::Why {
            oomph::report::Why::new(failure)
        }
        fn verdict(this: &oomph::report::Why) -> Option<oomph::report::Verdict> {
            oomph::report::Why::verdict(this)
        }
        implements!(oomph::report::Why: Clone + Eq + PartialEq + Send + Sync +
            oomph::report::Report + serde::Serialize + std::fmt::Debug +
            std::fmt::Display);
    }
}

mod in_units {
    mod names {
        use oomph::units::{GIB, KIB, MIB, counted, format_size, grouped, parse_size};
    }

    const GIB: u64 = oomph::units::GIB;
    const KIB: u64 = oomph::units::KIB;
    const MIB: u64 = oomph::units::MIB;
    fn counted(count: u64, noun: &str) -> String {
        oomph::units::counted(count, noun)
    }
    fn format_size(bytes: u64) -> String {
        oomph::units::format_size(bytes)
    }
    fn grouped(number: u64) -> String {
        oomph::units::grouped(number)
    }
    fn parse_size(text: &str) {
        let _ = oomph::units::parse_size(text);
    }
}
