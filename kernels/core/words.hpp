// Sends a few words to the device as a kernel's arguments. Unlike a copy, that needs no staging
// that must outlast it, and no copy engine, which ranks on one card would have to share.
#pragma once

#include <array>
#include <span>

#include "core/portable.hpp"
#include "draftgraph/rank.hpp"

namespace draftgraph::kernels {

struct WordChange {
  std::int32_t index = 0;
  std::int32_t value = 0;
};

// `to` is an array of int32. No two changes have the same index.
void change_words(Recorder& recorder, const Buffer& to, std::span<const WordChange> changes);

// To the start of `to`, in whole words.
void write_words(Recorder& recorder, const Buffer& to, std::span<const std::byte> from);

// ---- Between words.cpp and words.cu.

// Called once for each change.
struct WordScatter {
  static constexpr int kMaxChanges = 256;

  std::int32_t* words = nullptr;
  std::array<WordChange, kMaxChanges> changes{};

  DRAFTGRAPH_PORTABLE void operator()(int index) const {
    words[changes[index].index] = changes[index].value;
  }
};

}  // namespace draftgraph::kernels
