#include "sim/signature.hpp"

#include <cxxabi.h>

#include <map>
#include <memory>
#include <regex>

namespace draftgraph::sim {
namespace {

Parameter parse_parameter(const std::string& type) {
  static const std::regex kPointer(R"(\*( const| volatile| restrict)*$|\(\*\) (\[\d*\])+$)");
  static const std::map<std::string, std::size_t, std::less<>> kSizes{
      {"bool", 1},  {"char", 1},   {"short", 2},     {"__half", 2}, {"__nv_bfloat16", 2},
      {"int", 4},   {"float", 4},  {"long long", 8}, {"long", 8},   {"double", 8},
      {"dim3", 12}, {"int2", 8},   {"float2", 8},    {"int3", 12},  {"float3", 12},
      {"int4", 16}, {"float4", 16}};
  constexpr std::size_t kTail = 80;  // template arguments can make a type very long
  if (std::regex_search(type.substr(type.size() - std::min(type.size(), kTail)), kPointer)) {
    return {true, sizeof(void*)};
  }
  std::string_view plain = type;
  if (plain.starts_with("unsigned ") || plain.starts_with("signed "))
    plain.remove_prefix(plain.find(' ') + 1);
  const auto size = kSizes.find(plain);
  return {false, size == kSizes.end() ? 0 : size->second};
}

// Reads the last parameter list backwards, and returns where it opens. Angle brackets inside other
// brackets may be comparisons, so they do not count.
std::size_t split_parameters(const std::string& text, std::vector<Parameter>& parameters) {
  int brackets = 0;
  int angles = 0;
  std::size_t end = text.size() - 1;
  for (std::size_t at = end; at-- > 0;) {
    const char letter = text[at];
    const bool opens_list = letter == '(' && brackets == 0;
    if (opens_list || (letter == ',' && brackets == 0 && angles == 0)) {
      const std::size_t begin = std::min(text.find_first_not_of(' ', at + 1), end);
      if (begin < end)
        parameters.insert(parameters.begin(), parse_parameter(text.substr(begin, end - begin)));
      if (opens_list) return at;
      end = at;
    } else if (std::string_view(")]}").find(letter) != std::string_view::npos) {
      ++brackets;
    } else if (std::string_view("([{").find(letter) != std::string_view::npos) {
      --brackets;
    } else if (brackets == 0) {
      angles += static_cast<int>(letter == '>') - static_cast<int>(letter == '<');
    }
  }
  return std::string::npos;
}

}  // namespace

Signature parse_signature(const char* mangled) {
  // With separate compilation, nvcc puts a prefix before a static kernel's name.
  const std::string_view registered = mangled;
  const std::size_t start = registered.starts_with("__nv_static_") ? registered.find("__Z") + 1 : 0;
  const std::unique_ptr<char, void (*)(void*)> demangled(
      abi::__cxa_demangle(mangled + start, nullptr, nullptr, nullptr), std::free);
  if (!demangled || !std::string_view(demangled.get()).ends_with(')')) return {mangled};
  std::string text = demangled.get();
  std::vector<Parameter> parameters;
  const std::size_t list = split_parameters(text, parameters);
  if (list == std::string::npos) return {text};
  text.resize(list);
  return {std::regex_replace(text, std::regex(R"(^void |\(anonymous namespace\)::)"), ""),
          parameters};
}

}  // namespace draftgraph::sim
