// The twins' inner loops: conversion between float and the storage types, and arithmetic on that.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "draftgraph/matrix.hpp"

namespace draftgraph::kernels {

// Offsets count elements. The memory need not be aligned.
void load_floats(DType dtype, const void* base, std::ptrdiff_t offset, std::span<float> values);
std::vector<float> load_floats(DType dtype, const void* base, std::ptrdiff_t offset, int count);
// Rounds to nearest even.
void store_floats(DType dtype, void* base, std::ptrdiff_t offset, std::span<const float> values);

float dot(const float* a, const float* b, int count);
void add_scaled(float* sums, float scale, const float* values, int count);

}  // namespace draftgraph::kernels
