// The driver's calls for cards, contexts and kernels, with the rules that cuda.h states for each.

#include "driver.h"

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <map>
#include <string>

std::recursive_mutex driver_lock;
thread_local CUcontext current_context;
CUctx_st contexts[MAX_CARDS];
int visible_cards = 0;

namespace {

// What a context takes of its card.
constexpr uint64_t CONTEXT_BYTES = 32 * MIB;
constexpr int CUDA_12_4 = 12040;

// CUDA's limits for a launch.
constexpr unsigned MAX_BLOCKS_ACROSS = INT32_MAX;
constexpr unsigned MAX_BLOCKS_DOWN = 65535;
constexpr size_t MAX_ARGUMENT_BYTES = 4096;

struct Function {
    CUfunc_st kernel;
    std::string name;
    CUcontext owner;
};

// Counts a list such as "0,1" up to the first entry that names no card.
int count_listed(const char* list, int present) {
    int count = 0;
    while (*list >= '0' && *list < '0' + present) {
        count++;
        list++;
        if (*list == ',') list++;
    }
    return count;
}

}  // namespace

bool charge(CUcontext context, uint64_t size) {
    if (size > CAPACITY - context->used_bytes) return false;
    context->used_bytes += size;
    return true;
}

CUresult wait_for_kernels() {
    current_context->sticky = current_context->pending;
    return current_context->sticky;
}

void fault(CUresult error, const char* format, ...) {
    if (current_context->pending) return;
    current_context->pending = error;
    va_list arguments;
    va_start(arguments, format);
    fputs("stand-in: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    va_end(arguments);
}

CUresult cuDriverGetVersion(int* version) {
    *version = setting("STAND_IN_DRIVER", CUDA_12_4);
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
    std::lock_guard lock(driver_lock);
    VALID(flags == 0);
    int present = setting("STAND_IN_GPUS", 2);
    const char* list = getenv("CUDA_VISIBLE_DEVICES");
    visible_cards = list ? count_listed(list, present) : present;
    return visible_cards > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
    static const std::map<CUresult, const char*> NAMES = {
        {CUDA_ERROR_INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE"},
        {CUDA_ERROR_INVALID_CONTEXT, "CUDA_ERROR_INVALID_CONTEXT"},
        {CUDA_ERROR_ILLEGAL_ADDRESS, "CUDA_ERROR_ILLEGAL_ADDRESS"},
        {CUDA_ERROR_MISALIGNED_ADDRESS, "CUDA_ERROR_MISALIGNED_ADDRESS"},
        {CUDA_ERROR_NOT_SUPPORTED, "CUDA_ERROR_NOT_SUPPORTED"},
        {CUDA_ERROR_LAUNCH_FAILED, "CUDA_ERROR_LAUNCH_FAILED"},
    };
    *name = NAMES.count(error) ? NAMES.at(error) : nullptr;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult, const char** text) {
    *text = "from the stand-in";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
    STARTED();
    *count = visible_cards;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
    ON_DEVICE(ordinal);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
    ON_DEVICE(device);
    snprintf(name, length, "stand-in for a GPU");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
    ON_DEVICE(device);
    bool is_major = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    VALID(is_major || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    *value = is_major ? architecture() / 10 : architecture() % 10;
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
    ON_DEVICE(device);
    *bytes = CAPACITY;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    ON_DEVICE(device);
    *context = &contexts[device];
    bool is_open = contexts[device].used_bytes > 0;
    if (is_open) return CUDA_SUCCESS;
    uint64_t of_others = setting("STAND_IN_OTHERS_MIB", 0) * MIB;
    REQUIRE(charge(*context, CONTEXT_BYTES + of_others), CUDA_ERROR_OUT_OF_MEMORY);
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    STARTED();
    current_context = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
    IN_CONTEXT();
    return wait_for_kernels();
}

// The image is a shared library for the host, which the stand-in's NVRTC made.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    IN_CONTEXT();
    auto* header = (const Elf64_Ehdr*)image;
    REQUIRE(memcmp(image, ELFMAG, SELFMAG) == 0, CUDA_ERROR_INVALID_IMAGE);
    // The table of sections is the last thing in the file.
    ssize_t size = header->e_shoff + header->e_shnum * header->e_shentsize;

    int file = memfd_create("module", MFD_CLOEXEC);
    REQUIRE(write(file, image, size) == size, CUDA_ERROR_UNKNOWN);
    *module = (CUmodule)dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
    if (!*module) fprintf(stderr, "stand-in: %s\n", dlerror());
    return *module ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    IN_CONTEXT();
    auto* kernel = (CUfunc_st*)dlsym(module, (std::string("exported_") + name).c_str());
    REQUIRE(kernel, CUDA_ERROR_NOT_FOUND);
    *function = (CUfunction) new Function{*kernel, name, current_context};
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction handle, unsigned across, unsigned down, unsigned deep,
                        unsigned threads, unsigned threads_down, unsigned threads_deep,
                        unsigned shared_bytes, CUstream stream, void** parameters, void** extra) {
    IN_CONTEXT();
    auto* function = (Function*)handle;
    const char* name = function->name.c_str();
    REQUIRE(function->owner == current_context, CUDA_ERROR_INVALID_HANDLE);
    VALID(across >= 1 && across <= MAX_BLOCKS_ACROSS);
    VALID(down >= 1 && down <= MAX_BLOCKS_DOWN);
    VALID(threads >= 1 && threads <= MAX_THREADS);

    // The stand-in has only the forms of launch that oomph uses.
    REQUIRE(deep == 1 && threads_down == 1 && threads_deep == 1, CUDA_ERROR_NOT_SUPPORTED);
    REQUIRE(!shared_bytes && !stream, CUDA_ERROR_NOT_SUPPORTED);
    VALID(!parameters && extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER);
    VALID(extra[2] == CU_LAUNCH_PARAM_BUFFER_SIZE && extra[4] == CU_LAUNCH_PARAM_END);

    const void* argument = extra[1];
    size_t given = *(size_t*)extra[3];
    size_t wanted = function->kernel.argument_size;
    if (given != wanted) {
        fprintf(stderr, "stand-in: %s takes %zu bytes of arguments, and got %zu\n",
                name, wanted, given);
    }
    VALID(given == wanted && given <= MAX_ARGUMENT_BYTES);

    if (!current_context->pending) {
        run_grid(name, function->kernel, argument, {across, down, threads});
    }
    return CUDA_SUCCESS;
}
