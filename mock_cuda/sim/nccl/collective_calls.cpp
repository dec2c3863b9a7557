#include "draftgraph/internal/fail.hpp"
#include "sim/nccl/api.hpp"
#include "sim/nccl/reductions.hpp"

using namespace draftgraph;
using namespace draftgraph::sim;
using mock::Pattern;

namespace {

struct Arguments {
  Pattern pattern;
  const void* input;
  void* output;
  size_t count;
  ncclDataType_t type;
  std::optional<ncclRedOp_t> op;
  std::optional<int> other;  // the root, or the peer
};

// Sends and receives need agree only on their size.
std::string choice_of(const Arguments& arguments, const ElementType& type) {
  if (arguments.pattern >= Pattern::Send)
    return concat("a transfer of ", arguments.count * type.size, " bytes");
  constexpr std::array kNames{"an all-reduce", "a reduce", "a reduce-scatter", "a broadcast",
                              "an all-gather", "a gather", "a scatter",        "an all-to-all"};
  return concat(kNames[static_cast<size_t>(arguments.pattern)], " of ", arguments.count, " ",
                type.name, arguments.op ? concat(" to their ", name_of(*arguments.op)) : "",
                arguments.other ? concat(" with root ", *arguments.other) : "");
}

ncclResult_t issue(const char* name, const Arguments& arguments, ncclComm_t communicator,
                   cudaStream_t stream) {
  return grouped_call(name, [&](Call& call, mock::Group& group) {
    const ElementType& type = element_type(arguments.type);
    mock::Collective collective{arguments.pattern, arguments.input,
                                arguments.output,  arguments.count,
                                type.size,         arguments.other.value_or(0),
                                nullptr,           choice_of(arguments, type)};
    if (arguments.op) collective.reducer = std::bind_front(type.reduce, *arguments.op);
    model().communicators.request(call, group, communicator, stream, std::move(collective));
  });
}

}  // namespace

extern "C" {

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream) {
  return issue(__func__, {Pattern::AllReduce, input, output, count, type, op}, communicator,
               stream);
}

ncclResult_t ncclReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t communicator, cudaStream_t stream) {
  return issue(__func__, {Pattern::Reduce, input, output, count, type, op, root}, communicator,
               stream);
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream) {
  return issue(__func__, {Pattern::ReduceScatter, input, output, count, type, op}, communicator,
               stream);
}

ncclResult_t ncclBroadcast(const void* input, void* output, size_t count, ncclDataType_t type,
                           int root, ncclComm_t communicator, cudaStream_t stream) {
  return issue(__func__, {Pattern::Broadcast, input, output, count, type, {}, root}, communicator,
               stream);
}

ncclResult_t ncclBcast(void* buffer, size_t count, ncclDataType_t type, int root,
                       ncclComm_t communicator, cudaStream_t stream) {
  return issue(__func__, {Pattern::Broadcast, buffer, buffer, count, type, {}, root}, communicator,
               stream);
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream) {
  return issue(__func__, {Pattern::AllGather, input, output, count, type}, communicator, stream);
}

ncclResult_t ncclSend(const void* input, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  return issue(__func__, {Pattern::Send, input, nullptr, count, type, {}, peer}, communicator,
               stream);
}

ncclResult_t ncclRecv(void* output, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  return issue(__func__, {Pattern::Receive, nullptr, output, count, type, {}, peer}, communicator,
               stream);
}

ncclResult_t ncclGather(const void* input, void* output, size_t count, ncclDataType_t type,
                        int root, ncclComm_t communicator, cudaStream_t stream) {
  return issue(__func__, {Pattern::Gather, input, output, count, type, {}, root}, communicator,
               stream);
}

ncclResult_t ncclScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                         int root, ncclComm_t communicator, cudaStream_t stream) {
  return issue(__func__, {Pattern::Scatter, input, output, count, type, {}, root}, communicator,
               stream);
}

ncclResult_t ncclAlltoAll(const void* input, void* output, size_t count, ncclDataType_t type,
                          ncclComm_t communicator, cudaStream_t stream) {
  return issue(__func__, {Pattern::AllToAll, input, output, count, type}, communicator, stream);
}

}  // extern "C"
