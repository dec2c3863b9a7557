#include "draftgraph/tensor.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph {

ElementType ElementType::named(std::string_view name) {
  enum Code : std::uint8_t { Int = 0, Unsigned = 1, Float = 2, Bfloat = 4, E4m3fn = 10 };
  constexpr auto kTypes =
      std::to_array<std::pair<std::string_view, ElementType>>({{"fp8", {E4m3fn, 8}},
                                                               {"fp16", {Float, 16}},
                                                               {"bf16", {Bfloat, 16}},
                                                               {"fp32", {Float, 32}},
                                                               {"u8", {Unsigned, 8}},
                                                               {"u16", {Unsigned, 16}},
                                                               {"u32", {Unsigned, 32}},
                                                               {"u64", {Unsigned, 64}},
                                                               {"i8", {Int, 8}},
                                                               {"i16", {Int, 16}},
                                                               {"i32", {Int, 32}},
                                                               {"i64", {Int, 64}}});
  const auto lower = [](unsigned char letter) { return static_cast<char>(std::tolower(letter)); };
  std::string names;
  for (const auto& [known, type] : kTypes) {
    if (std::ranges::equal(name, known, {}, lower)) return type;
    names += concat(names.empty() ? "" : ", ", known);
  }
  fail(ErrorCode::InvalidInput, "there is no type '", name, "'; the types are ", names);
}

}  // namespace draftgraph
