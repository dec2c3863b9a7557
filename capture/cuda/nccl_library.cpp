#include "cuda/nccl_library.hpp"

#include <dlfcn.h>

#include "cuda/nccl_collectives.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph {
namespace on_cuda {
namespace {

constexpr const char* kFile = "libnccl.so.2";
constexpr int kOldestVersion = NCCL_VERSION(2, 19, 0);  // the first that another thread can abort

void* open_library() {
  if (dlsym(RTLD_DEFAULT, "ncclGetVersion") != nullptr) return RTLD_DEFAULT;
  // Asking by this name also finds a copy that was loaded privately, as PyTorch's is.
  void* library = dlopen(kFile, RTLD_NOW);
  if (library == nullptr) library = dlopen(DRAFTGRAPH_NCCL_LIBRARY, RTLD_NOW);
  if (library != nullptr) return library;
  fail(ErrorCode::Device, "NCCL cannot be used: ", kFile,
       " is not loaded, and not on the library path");
}

NcclLibrary load() {
  void* const library = open_library();
  const auto find = [&]<typename Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr) fail(ErrorCode::Device, "NCCL cannot be used: it lacks ", name);
  };
  decltype(&ncclGetVersion) get_version = nullptr;
  find(get_version, "ncclGetVersion");
  int version = 0;
  get_version(&version);
  Dl_info origin{.dli_fname = kFile};
  dladdr(reinterpret_cast<void*>(get_version), &origin);
  NcclLibrary nccl{concat(version / 10000, ".", version / 100 % 100, ".", version % 100, " (",
                          origin.dli_fname, ")")};
  if (version < kOldestVersion) {
    fail(ErrorCode::Device, "NCCL cannot be used: ", nccl.description, " is older than 2.19");
  }
  find(nccl.get_unique_id, "ncclGetUniqueId");
  find(nccl.init_rank, "ncclCommInitRankConfig");
  find(nccl.get_async_error, "ncclCommGetAsyncError");
  find(nccl.count, "ncclCommCount");
  find(nccl.user_rank, "ncclCommUserRank");
  find(nccl.device, "ncclCommCuDevice");
  find(nccl.finalize, "ncclCommFinalize");
  find(nccl.destroy, "ncclCommDestroy");
  find(nccl.abort, "ncclCommAbort");
  find(nccl.all_reduce, "ncclAllReduce");
  find(nccl.all_gather, "ncclAllGather");
  find(nccl.error_string, "ncclGetErrorString");
  find(nccl.last_error, "ncclGetLastError");
  return nccl;
}

}  // namespace

const NcclLibrary& NcclLibrary::get() {
  // Never destroyed, since a thread that ends a communicator may outlive main().
  static const NcclLibrary& instance = *new NcclLibrary(load());
  return instance;
}

}  // namespace on_cuda

std::string describe_nccl() {
  try {
    return on_cuda::NcclLibrary::get().description;
  } catch (const Error& error) {
    return concat("none: ", error.what());
  }
}

}  // namespace draftgraph
