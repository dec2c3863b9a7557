#include "model/safetensors.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <limits>

#include "draftgraph/error.hpp"
#include "model/json_file.hpp"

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

}  // namespace

HostTensor StoredTensor::expect(const std::string& name,
                                const std::vector<std::int64_t>& expected) const {
  static const std::map<std::string, DType> kFloatTypes{
      {"BF16", DType::BF16}, {"F16", DType::F16}, {"F32", DType::F32}};
  const std::string subject = concat(file, ": tensor '", name, "' ");
  if (shape != expected) {
    fail(ErrorCode::InvalidInput, subject, "has shape ", describe(shape),
         ", but config.json calls for ", describe(expected));
  }
  const auto type = kFloatTypes.find(dtype);
  if (type == kFloatTypes.end()) {
    fail(ErrorCode::InvalidInput, subject, "is ", dtype, "; only BF16, F16 and F32 are supported");
  }
  auto needed = static_cast<std::int64_t>(size_of(type->second));
  for (const std::int64_t size : shape) needed *= size;
  if (bytes != needed) {
    fail(ErrorCode::InvalidInput, subject, "has ", bytes, " bytes, but its shape needs ", needed);
  }
  return {type->second, data};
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
  }
  return tensors;
}

}  // namespace draftgraph
