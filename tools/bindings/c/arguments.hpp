// Reads what a C caller passes, and refuses it by name.
#pragma once

#include <cstring>
#include <string_view>

#include "draftgraph/draftgraph.h"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/matrix.hpp"

namespace draftgraph::c {

template <typename T>
T& required(std::string_view name, T* pointer) {
  if (pointer == nullptr) fail(ErrorCode::InvalidInput, name, " is null");
  return *pointer;
}

// The caller's struct may be that of an earlier or a later release.
void read_sized(std::string_view name, const void* theirs, void* ours, std::size_t our_size);
void write_sized(std::string_view name, void* theirs, const void* ours, std::size_t our_size);

// Null is all defaults.
template <typename Sized>
Sized read_sized(std::string_view name, const Sized* theirs) {
  Sized ours{};
  if (theirs != nullptr) read_sized(name, theirs, &ours, sizeof ours);
  return ours;
}

template <typename Sized>
void write_sized(std::string_view name, Sized* theirs, const Sized& ours) {
  write_sized(name, &required(name, theirs), &ours, sizeof ours);
}

template <typename Enum>
Enum as_enum(std::string_view name, std::int32_t value, Enum last) {
  if (value >= 0 && value <= static_cast<int>(last)) return static_cast<Enum>(value);
  fail(ErrorCode::InvalidInput, name, " is ", value, ", which is none of its constants");
}

int as_int(std::string_view name, std::int64_t value);
DType as_dtype(std::string_view name, std::int32_t dtype);
Matrix as_matrix(std::string_view name, const dg_matrix& matrix);
dg_matrix view_of(const Matrix& matrix);

}  // namespace draftgraph::c
