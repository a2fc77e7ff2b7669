// The driver's calls for memory, with the rules that cuda.h states for each.

#include <sys/mman.h>

#include <cstring>
#include <iterator>
#include <map>

#include "driver.h"

namespace {

// The unit of the calls for virtual memory.
constexpr uint64_t GRANULE = 2 * MIB;
constexpr uint64_t HOST_PAGE = 4096;
constexpr int ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

// The call that a region came from, which decides how it has to be given back.
enum class Origin { Allocated, Mapped };

struct Region {
    uint64_t size;
    CUcontext owner;
    Origin origin;
    bool is_accessible;
};

// What cuMemCreate gives: memory that has no address yet.
struct Physical {
    uint64_t size;
    CUcontext owner;
    bool is_mapped;
};

// Both are keyed by address.
std::map<uint64_t, Region> regions;
std::map<uint64_t, uint64_t> reserved_sizes;

// Addresses descend with gaps, and are never used twice, so a stale or stray one hits nothing.
uint64_t take_addresses(uint64_t size, uint64_t alignment) {
    constexpr uint64_t SPACE = 1ull << 42;
    static uint64_t lowest = (uint64_t)mmap(nullptr, SPACE, PROT_NONE, ANONYMOUS, -1, 0) + SPACE;
    lowest = (lowest - size - alignment) / alignment * alignment;
    return lowest;
}

void add_region(uint64_t address, Region region) {
    mmap((void*)address, region.size, PROT_READ | PROT_WRITE, ANONYMOUS | MAP_FIXED, -1, 0);
    // As floats these are NaNs, so reading what was never written shows.
    memset((void*)address, 0xff, region.size);
    regions[address] = region;
}

CUresult remove_region(uint64_t address, Origin origin) {
    auto found = regions.find(address);
    VALID(found != regions.end() && found->second.origin == origin);
    Region& region = found->second;
    region.owner->used_bytes -= region.size;
    mmap((void*)address, region.size, PROT_NONE, ANONYMOUS | MAP_FIXED, -1, 0);
    regions.erase(found);
    return CUDA_SUCCESS;
}

bool is_whole_region(uint64_t address, uint64_t size) {
    return regions.count(address) && regions[address].size == size;
}

bool is_reserved(uint64_t address, uint64_t size) {
    auto after = reserved_sizes.upper_bound(address);
    if (after == reserved_sizes.begin()) return false;
    auto [start, reserved_size] = *std::prev(after);
    return address + size <= start + reserved_size;
}

}  // namespace

bool is_usable(CUcontext context, uint64_t address, uint64_t size) {
    uint64_t end = address + size;
    while (address < end) {
        auto after = regions.upper_bound(address);
        if (after == regions.begin()) return false;
        auto& [start, region] = *std::prev(after);
        if (address >= start + region.size) return false;
        if (region.owner != context || !region.is_accessible) return false;
        address = start + region.size;
    }
    return true;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
    IN_CONTEXT();
    *free = CAPACITY - current_context->used_bytes;
    *total = CAPACITY;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
    IN_CONTEXT();
    VALID(size > 0);
    REQUIRE(charge(current_context, size), CUDA_ERROR_OUT_OF_MEMORY);
    *address = take_addresses(size, HOST_PAGE);
    add_region(*address, {size, current_context, Origin::Allocated, /* is_accessible */ true});
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    IN_CONTEXT();
    return remove_region(address, Origin::Allocated);
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t size, size_t alignment, CUdeviceptr,
                             unsigned long long flags) {
    STARTED();
    REQUIRE(setting("STAND_IN_VIRTUAL_MEMORY", 1), CUDA_ERROR_NOT_SUPPORTED);
    bool is_power_of_two_or_zero = (alignment & (alignment - 1)) == 0;
    VALID(size % GRANULE == 0 && is_power_of_two_or_zero && flags == 0);
    *address = take_addresses(size, alignment ? alignment : GRANULE);
    reserved_sizes[*address] = size;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
    STARTED();
    bool has_nothing_mapped = regions.lower_bound(address) == regions.lower_bound(address + size);
    VALID(reserved_sizes[address] == size && has_nothing_mapped);
    reserved_sizes.erase(address);
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size,
                     const CUmemAllocationProp* wanted, unsigned long long flags) {
    ON_DEVICE(wanted->location.id);
    VALID(size % GRANULE == 0 && flags == 0);
    VALID(wanted->type == CU_MEM_ALLOCATION_TYPE_PINNED);
    VALID(wanted->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    VALID(!wanted->requestedHandleTypes && !wanted->win32HandleMetaData);

    CUcontext owner = &contexts[wanted->location.id];
    REQUIRE(charge(owner, size), CUDA_ERROR_OUT_OF_MEMORY);
    *handle = (uint64_t) new Physical{size, owner, /* is_mapped */ false};
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    STARTED();
    auto* physical = (Physical*)handle;
    // A mapping keeps the memory until it is unmapped.
    if (!physical->is_mapped) physical->owner->used_bytes -= physical->size;
    delete physical;
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
    STARTED();
    auto* physical = (Physical*)handle;
    VALID(is_reserved(address, size) && address % GRANULE == 0 && !regions.count(address));
    VALID(size == physical->size && offset == 0 && flags == 0);
    add_region(address, {size, physical->owner, Origin::Mapped, /* is_accessible */ false});
    physical->is_mapped = true;
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc* access,
                        size_t count) {
    STARTED();
    VALID(count == 1 && is_whole_region(address, size));
    Region& region = regions[address];
    VALID(access->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    VALID(region.owner == &contexts[access->location.id]);
    region.is_accessible = access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    STARTED();
    VALID(is_whole_region(address, size));
    return remove_region(address, Origin::Mapped);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
    IN_CONTEXT();
    VALID(!stream && is_usable(current_context, to, size));
    memcpy((void*)to, from, size);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) {
    IN_CONTEXT();
    VALID(is_usable(current_context, from, size));
    memcpy(to, (void*)from, size);
    return wait_for_kernels();
}

CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                      CUcontext from_context, size_t size) {
    IN_CONTEXT();
    VALID(is_usable(to_context, to, size) && is_usable(from_context, from, size));
    memcpy((void*)to, (void*)from, size);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
    return cuMemcpyPeer(to, current_context, from, current_context, size);
}
