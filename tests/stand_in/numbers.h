// The types of numbers that NVIDIA's libraries multiply.

#pragma once

#include <library_types.h>

#include <cmath>
#include <cstdint>

// The first architecture with TF32.
constexpr int AMPERE = 80;

inline float from_bf16(uint16_t bits) { return __builtin_bit_cast(float, (uint32_t)bits << 16); }

// Rounds to the nearest, with ties to even.
inline uint16_t to_bf16(float value) {
    uint32_t bits = __builtin_bit_cast(uint32_t, value);
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// Rounds away the last 13 binary digits, with ties away from zero.
inline double to_tf32(float value) {
    if (std::isnan(value)) return value;
    return __builtin_bit_cast(float, (__builtin_bit_cast(uint32_t, value) + 0x1000) & ~0x1fffu);
}

inline int64_t bytes_of(cudaDataType type) {
    switch (type) {
        case CUDA_R_64F: return 8;
        case CUDA_R_32F: return 4;
        default: return 2;
    }
}

inline double read_element(const void* element, cudaDataType type) {
    switch (type) {
        case CUDA_R_64F: return *(const double*)element;
        case CUDA_R_32F: return *(const float*)element;
        case CUDA_R_16BF: return from_bf16(*(const uint16_t*)element);
        default: return (float)*(const _Float16*)element;
    }
}

inline void write_element(void* element, cudaDataType type, double value) {
    switch (type) {
        case CUDA_R_64F: *(double*)element = value; break;
        case CUDA_R_32F: *(float*)element = value; break;
        case CUDA_R_16BF: *(uint16_t*)element = to_bf16(value); break;
        default: *(_Float16*)element = (float)value;
    }
}
