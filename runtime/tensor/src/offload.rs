//! Lets what is saved for backward wait on the host.

use std::rc::Rc;
use std::sync::Arc;

use oomph_diagnosis::Link;

use crate::context;
use crate::device::Device;
use crate::graph::{Saved, StandIn};
use crate::interceptor::{self, Interceptor, Reach};
use crate::tensor::Tensor;
use crate::tracer::{SharedPointer, Tracer};

/// Runs `body` with everything that it saves for backward moved to the host, from where backward
/// fetches it one operation at a time.
pub fn save_on_cpu<T>(body: impl FnOnce() -> T) -> T {
    let _installed = interceptor::install(Rc::new(SaveOnCpu));
    body()
}

struct SaveOnCpu;

impl Interceptor for SaveOnCpu {
    fn reach(&self) -> Reach {
        Reach::ForwardAndBackward
    }

    fn store(&self, saved: &mut Saved) {
        let Some(values) = saved.in_place() else { return };
        if values.device().is_host() {
            return;
        }
        let _plain = context::plain();
        let on_host = HostCopy { copy: values.cpu(), home: values.device().clone() };
        saved.replace_with_copy(Arc::new(on_host));
    }
}

struct HostCopy {
    copy: Tensor,
    /// The device that the values go back to.
    home: Device,
}

impl StandIn for HostCopy {
    fn restore(&self) -> Tensor {
        let _plain = context::plain();
        self.copy.to(&self.home)
    }

    fn show(&self, _: SharedPointer, tracer: &mut Tracer) {
        tracer.tensor(Link::Saved, &self.copy);
    }
}
