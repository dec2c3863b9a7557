#include <unistd.h>

#include <cstring>

#include "draftgraph/internal/fail.hpp"
#include "sim/nccl/api.hpp"

using namespace draftgraph;
using namespace draftgraph::sim;

namespace {

struct UniqueId {
  pid_t process = 0;
  int clique = 0;
};

std::optional<bool> blocking_in(const ncclConfig_t* config) {
  if (config == nullptr || config->blocking == NCCL_CONFIG_UNDEF_INT) return {};
  return config->blocking != 0;
}

ncclResult_t join(const char* name, ncclComm_t* communicator, int size, const ncclUniqueId& id,
                  int rank, const ncclConfig_t* config) {
  return grouped_call(name, [&](Call& call, mock::Group& group) {
    require(communicator != nullptr);
    *communicator = nullptr;
    UniqueId origin;
    std::memcpy(static_cast<void*>(&origin), id.internal, sizeof(origin));
    if (origin.process != getpid() && origin.process != 0) {
      report_unsupported(call, concat(name, " with a rank in another process"));
      mock::refuse(mock::Status::NotSupported, "ranks must be threads of one process");
    }
    *communicator = static_cast<ncclComm_t>(
        model().communicators.join(call, group, origin.clique, size, rank, call.thread().device,
                                   blocking_in(config).value_or(true)));
  });
}

ncclResult_t ask(const char* name, ncclComm_t communicator, int* answer,
                 int (*read)(const mock::Communicator&)) {
  return nccl_call(name, [&](Call& call) {
    require(answer != nullptr);
    *answer = read(*model().communicators.use(call, communicator));
  });
}

ncclResult_t destroy(const char* name, ncclComm_t communicator, bool abort) {
  return nccl_call(name, [&](Call& call) {
    if (communicator != nullptr) model().communicators.destroy(call, communicator, abort);
  });
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  return nccl_call(__func__, [&](Call&) {
    require(version != nullptr);
    *version = NCCL_VERSION_CODE;
  });
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return nccl_call(__func__, [&](Call&) {
    require(id != nullptr);
    const UniqueId made{getpid(), model().communicators.new_clique()};
    *id = {};
    std::memcpy(id->internal, &made, sizeof(made));
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* communicator, int size, ncclUniqueId id, int rank) {
  return join(__func__, communicator, size, id, rank, nullptr);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* communicator, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return join(__func__, communicator, size, id, rank, config);
}

ncclResult_t ncclCommInitAll(ncclComm_t* communicators, int size, const int* devices) {
  return grouped_call(__func__, [&](Call& call, mock::Group& group) {
    require(communicators != nullptr && size >= 0);
    const int clique = model().communicators.new_clique();
    for (int rank = 0; rank < size; ++rank) {
      const int device = devices != nullptr ? devices[rank] : rank;
      require(device >= 0 && device < model().options.devices);
      communicators[rank] = static_cast<ncclComm_t>(
          model().communicators.join(call, group, clique, size, rank, device, true));
    }
  });
}

ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int key, ncclComm_t* child,
                           ncclConfig_t* config) {
  return grouped_call(__func__, [&](Call& call, mock::Group& group) {
    require(child != nullptr);
    *child = static_cast<ncclComm_t>(
        model().communicators.split(call, group, parent, color, key, blocking_in(config)));
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* state) {
  return nccl_call(__func__, [&](Call& call) {
    require(state != nullptr);
    constexpr std::array kStates{ncclSuccess, ncclInProgress, ncclRemoteError};
    *state = kStates[static_cast<size_t>(model().communicators.poll(call, communicator))];
  });
}

ncclResult_t ncclCommCount(ncclComm_t communicator, int* size) {
  return ask(__func__, communicator, size,
             [](const mock::Communicator& found) { return found.clique->size; });
}

ncclResult_t ncclCommUserRank(ncclComm_t communicator, int* rank) {
  return ask(__func__, communicator, rank,
             [](const mock::Communicator& found) { return found.rank; });
}

ncclResult_t ncclCommCuDevice(ncclComm_t communicator, int* device) {
  return ask(__func__, communicator, device,
             [](const mock::Communicator& found) { return found.device; });
}

ncclResult_t ncclCommFinalize(ncclComm_t communicator) {
  bool done = true;
  const ncclResult_t result = nccl_call(
      __func__, [&](Call& call) { done = model().communicators.finalize(call, communicator); });
  return done ? result : ncclInProgress;
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  return destroy(__func__, communicator, false);
}
ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  return destroy(__func__, communicator, true);
}

// Registering a buffer only makes it faster.
ncclResult_t ncclCommRegister(ncclComm_t communicator, void* buffer, size_t /*bytes*/,
                              void** handle) {
  return nccl_call(__func__, [&](Call& call) {
    model().communicators.use(call, communicator);
    require(handle != nullptr);
    *handle = buffer;
  });
}

ncclResult_t ncclCommDeregister(ncclComm_t communicator, void* /*handle*/) {
  return nccl_call(__func__, [&](Call& call) { model().communicators.use(call, communicator); });
}

ncclResult_t ncclMemAlloc(void** address, size_t bytes) {
  return nccl_call(__func__, [&](Call& call) {
    require(address != nullptr);
    *address =
        model().allocator.allocate(call, mock::AllocationKind::Device, call.thread().device, bytes);
  });
}

ncclResult_t ncclMemFree(void* address) {
  return nccl_call(__func__, [&](Call& call) { model().allocator.free(call, address, false); });
}
