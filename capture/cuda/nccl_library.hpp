// NCCL's functions, found at run time. Linking it could put a second copy beside a server's own,
// and a communicator of one copy means nothing to the other.
#pragma once

#include <nccl.h>

#include <string>

namespace draftgraph::on_cuda {

struct NcclLibrary {
  // The copy that the process has loaded, or else the system's. Throws if there is neither.
  static const NcclLibrary& get();

  std::string description;
  decltype(&ncclGetUniqueId) get_unique_id = nullptr;
  decltype(&ncclCommInitRankConfig) init_rank = nullptr;
  decltype(&ncclCommGetAsyncError) get_async_error = nullptr;
  decltype(&ncclCommCount) count = nullptr;
  decltype(&ncclCommUserRank) user_rank = nullptr;
  decltype(&ncclCommCuDevice) device = nullptr;
  decltype(&ncclCommFinalize) finalize = nullptr;
  decltype(&ncclCommDestroy) destroy = nullptr;
  decltype(&ncclCommAbort) abort = nullptr;
  decltype(&ncclAllReduce) all_reduce = nullptr;
  decltype(&ncclAllGather) all_gather = nullptr;
  decltype(&ncclGetErrorString) error_string = nullptr;
  decltype(&ncclGetLastError) last_error = nullptr;
};

}  // namespace draftgraph::on_cuda
