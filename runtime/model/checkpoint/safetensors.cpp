#include "model/checkpoint/safetensors.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <limits>
#include <nlohmann/json.hpp>
#include <span>
#include <utility>

#include "draftgraph/internal/fail.hpp"
#include "model/checkpoint/json_file.hpp"

namespace draftgraph {
namespace {

constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();

std::shared_ptr<const std::byte> map_file(const std::filesystem::path& path, std::size_t bytes) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  void* address =
      descriptor < 0 ? MAP_FAILED : mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const std::error_code error(errno, std::generic_category());
  if (descriptor >= 0) close(descriptor);
  if (address == MAP_FAILED) {
    fail(ErrorCode::InvalidInput, "cannot read ", path.string(), ": ", error.message());
  }
  return {static_cast<const std::byte*>(address),
          [=](const std::byte*) { munmap(address, bytes); }};
}

std::string describe(const std::vector<std::int64_t>& shape) {
  std::string text;
  for (const std::int64_t size : shape) text += concat(text.empty() ? "" : ", ", size);
  return "[" + text + "]";
}

const std::map<std::string, DType> kTypes{{"BF16", DType::BF16},
                                          {"F16", DType::F16},
                                          {"F32", DType::F32},
                                          {"I32", DType::I32},
                                          {"I64", DType::I64}};

// Negative if it overflows.
std::int64_t product_of(const std::vector<std::int64_t>& shape, std::size_t first) {
  auto product = static_cast<std::int64_t>(first);
  for (const std::int64_t size : shape) {
    if (__builtin_mul_overflow(product, size, &product)) return -1;
  }
  return product;
}

// Other types are only ever copied, so for those it is enough that the shape is not absurd.
void check_size(const JsonFile& entry, const StoredTensor& tensor) {
  constexpr std::size_t kMaxAxes = 16;
  constexpr int kMostValuesInAByte = 8;
  if (tensor.shape.size() > kMaxAxes)
    entry.refuse("shape", concat("has more than ", kMaxAxes, " axes"));
  const bool is_ours = kTypes.contains(tensor.dtype);
  const std::int64_t needed =
      product_of(tensor.shape, is_ours ? size_of(kTypes.at(tensor.dtype)) : 1);
  if (needed >= 0 &&
      (is_ours ? needed == tensor.bytes : needed / kMostValuesInAByte <= tensor.bytes))
    return;
  entry.refuse("shape", concat("is ", describe(tensor.shape), ", which does not fit its ",
                               tensor.bytes, " bytes of ", tensor.dtype));
}

// As the format demands. With an overlap a small file could stand for any amount of memory. Bytes
// to spare mean that some came twice, and so that the tensors after them have moved.
void expect_exact_cover(const std::string& file, const std::map<std::string, StoredTensor>& tensors,
                        std::span<const std::byte> data) {
  std::vector<std::tuple<std::ptrdiff_t, std::int64_t, std::string>> ranges;
  ranges.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors)
    ranges.emplace_back(tensor.data.get() - data.data(), tensor.bytes, name);
  std::ranges::sort(ranges);
  std::ptrdiff_t end = 0;
  std::string previous;
  const auto expect_no_gap = [&](std::ptrdiff_t next, const std::string& where) {
    if (next == end) return;
    fail(ErrorCode::InvalidInput, file, " has ", next - end, " bytes ", where,
         " that its header does not cover, as after a badly resumed download; fetch it again");
  };
  for (const auto& [first, bytes, name] : ranges) {
    if (first < end) {
      fail(ErrorCode::InvalidInput, file, ": tensors ", quote_text(previous), " and ",
           quote_text(name), " overlap");
    }
    expect_no_gap(first, "before tensor " + quote_text(name));
    end += bytes;
    previous = name;
  }
  expect_no_gap(std::ssize(data), "at its end");
}

}  // namespace

StoredTensor StoredTensor::of(const HostTensor& tensor, const std::vector<std::int64_t>& shape) {
  const auto type =
      std::ranges::find_if(kTypes, [&](const auto& one) { return one.second == tensor.dtype; });
  if (type == kTypes.end())
    fail(ErrorCode::InvalidInput, "cannot store a tensor of ", name_of(tensor.dtype));
  return {"", type->first, shape, tensor.data, product_of(shape, size_of(tensor.dtype))};
}

HostTensor StoredTensor::expect(const std::string& name,
                                const std::vector<std::int64_t>& expected) const {
  const std::string subject = concat(file, ": tensor '", name, "' ");
  if (shape != expected) {
    fail(ErrorCode::InvalidInput, subject, "has shape ", describe(shape),
         ", but config.json calls for ", describe(expected));
  }
  const auto type = kTypes.find(dtype);
  if (type == kTypes.end()) {
    fail(ErrorCode::InvalidInput, subject, "is ", dtype, "; only BF16, F16 and F32 are supported");
  }
  return {type->second, data};
}

bool is_derived(const std::string& tensor) {
  return tensor.ends_with("inv_freq") || tensor.ends_with(".attn.bias") ||
         tensor.ends_with(".masked_bias");
}

std::map<std::string, StoredTensor> map_safetensors(const std::filesystem::path& path) {
  const std::string file = path.string();
  std::error_code error;
  const std::uint64_t size = std::filesystem::file_size(path, error);
  if (error == std::errc::no_such_file_or_directory)
    fail(ErrorCode::InvalidInput, file, " is missing");
  if (error) fail(ErrorCode::InvalidInput, "cannot read ", file, ": ", error.message());
  const auto require_bytes = [&](std::uint64_t needed, const std::string& purpose) {
    if (size >= needed) return;
    fail(ErrorCode::InvalidInput, file, " is truncated: it has ", size, " bytes, but ", purpose,
         " ends at byte ", needed);
  };

  std::uint64_t header_bytes = 0;
  require_bytes(sizeof(header_bytes), "the header's length");
  const std::shared_ptr<const std::byte> mapping = map_file(path, size);
  const std::string_view contents(reinterpret_cast<const char*>(mapping.get()), size);
  std::memcpy(&header_bytes, mapping.get(), sizeof(header_bytes));
  if (header_bytes > kMaxHeaderBytes) {
    fail(ErrorCode::InvalidInput, file, " is not a safetensors file",
         contents.starts_with("version https://git-lfs")
             ? " but a Git LFS pointer; run git lfs pull"
             : "");
  }
  const std::uint64_t data_start = sizeof(header_bytes) + header_bytes;
  require_bytes(data_start, "the header");

  const JsonFile header("the header of " + file,
                        contents.substr(sizeof(header_bytes), header_bytes));
  std::map<std::string, StoredTensor> tensors;
  for (const std::string& name : header.keys()) {
    if (name == "__metadata__") continue;
    const JsonFile entry = header.object(name);
    const std::vector<std::int64_t> range = entry.integers("data_offsets", 0, kLargest);
    if (range.size() != 2 || range[0] > range[1]) entry.refuse("data_offsets", "is not a range");
    require_bytes(data_start + range[1], concat("tensor '", name, "'"));
    tensors[name] = {file,
                     entry.text("dtype"),
                     entry.integers("shape", 0, kLargest),
                     {mapping, mapping.get() + data_start + range[0]},
                     range[1] - range[0]};
    check_size(entry, tensors[name]);
  }
  expect_exact_cover(file, tensors, {mapping.get() + data_start, size - data_start});
  return tensors;
}

void write_safetensors(const std::filesystem::path& path,
                       const std::map<std::string, StoredTensor>& tensors,
                       const std::map<std::string, std::string>& metadata) {
  // Wider types first, so that every tensor is aligned.
  std::vector<std::pair<std::string, StoredTensor>> ordered(tensors.begin(), tensors.end());
  std::ranges::sort(ordered, std::greater(), [](const auto& entry) {
    return entry.second.bytes / std::max<std::int64_t>(1, product_of(entry.second.shape, 1));
  });
  nlohmann::json header{{"__metadata__", metadata}};
  std::int64_t end = 0;
  for (const auto& [name, tensor] : ordered) {
    const std::int64_t first = std::exchange(end, end + tensor.bytes);
    header[name] = {
        {"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {first, end}}};
  }
  std::string text = header.dump();
  text.resize(text.size() / 8 * 8 + 8, ' ');
  const std::uint64_t length = text.size();
  std::ofstream file(path, std::ios::binary);
  file.write(reinterpret_cast<const char*>(&length), sizeof(length)) << text;
  for (const auto& [name, tensor] : ordered)
    file.write(reinterpret_cast<const char*>(tensor.data.get()), tensor.bytes);
  if (!file.flush()) {
    fail(ErrorCode::InvalidInput, "cannot write ", end, " bytes of weights to ", path.string(),
         ": ", std::generic_category().message(errno));
  }
}

}  // namespace draftgraph
