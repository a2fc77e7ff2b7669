//! The stubs that need no mention, because the real function takes no memory that is worth counting
//! and gives no result that steers the program.

/// A `*` stands for any text.
const HARMLESS: &[&[&str]] = &[
    // Registering, tuning and launching kernels.
    &["__cuda*", "cudaLaunch*", "cuLaunch*", "cudaFuncSet*", "cuFuncSet*", "cudaKernelSet*"],
    &["cuModuleUnload", "cudaLibraryUnload", "cuTensorMapEncode*", "cudaMemcpyToSymbol*"],
    &["nvrtcAddNameExpression", "nvrtcCompileProgram"],
    // Waiting for work, which is always done.
    &["*Synchronize", "cudaStreamQuery", "cudaEventQuery", "cuEventRecord", "cuStreamWaitEvent"],
    // Letting go of something.
    &["*Destroy*", "*_destroyDescr", "cudaUserObjectRelease", "cuDevicePrimaryCtxRelease"],
    // Contexts, access rights and hints.
    &["cuCtxSetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent", "cuCtxSetLimit", "cuMemSetAccess"],
    &["cudaDeviceSetLimit", "cudaSetDeviceFlags", "cudaMemPrefetchAsync", "cudaMemAdvise"],
    &["nvmlDeviceGetGpuFabricInfoV"],
    // Replaying a graph. Its memory was taken during the capture.
    &["cudaGraphLaunch", "cudaGraphRetainUserObject", "cudaThreadExchangeStreamCaptureMode"],
    // Profilers and logs, which stay empty.
    &["cupti*", "nvtx*", "cudaProfiler*", "cuLogs*"],
    // cuBLAS computes in the workspace that PyTorch gives it.
    &["cublas*"],
    // Every report says that cuDNN's workspaces are not counted.
    &["cudnnSet*", "cudnnGetStream", "cudnnRestoreDropoutDescriptor", "cudnnBackend*", "cudnnRNN*"],
    &["cudnnBatchNormalization*", "cudnnCTCLoss*", "cudnnSpatialTf*", "cudnnPooling*"],
    // These only describe a problem. The call that solves it is reported.
    &["cufftSet*", "cusolverDn*Set*", "cusparseCreate*", "cusparse*Set*", "*_createDescr"],
    &["ncclGroup*", "ncclCommAbort", "ncclCommFinalize", "ncclRedOpCreate*"],
    // These move values, which `oomph.ranks` does in their place.
    &["ncclSend", "ncclRecv", "ncclAlltoAll", "ncclAllToAll*", "ncclGather", "ncclScatter"],
];

/// NVIDIA's endings for a function's later forms, and for those with a default stream per thread.
const VARIANTS: [&str; 4] = ["_ptsz", "_ptds", "_v2", "_v3"];

pub fn is_harmless(function: &str) -> bool {
    let name = VARIANTS.iter().fold(function, |name, ending| name.trim_end_matches(ending));
    HARMLESS.iter().copied().flatten().any(|pattern| matches(pattern, name))
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    let Some(name) = name.strip_prefix(start) else { return false };
    (0..=name.len()).any(|skipped| name.get(skipped..).is_some_and(|tail| matches(rest, tail)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn launches_pass_and_what_takes_memory_does_not() {
        for name in ["cudaLaunchKernel_ptsz", "cuCtxPushCurrent_v2", "cusparseSetStream"] {
            assert!(is_harmless(name), "{name}");
        }
        for name in ["cudaMallocPitch", "cufftXtExec", "cusolverDnSgetrf", "cusparseSpMM"] {
            assert!(!is_harmless(name), "{name}");
        }
    }
}
