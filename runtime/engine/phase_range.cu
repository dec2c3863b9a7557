#include <nvtx3/nvToolsExt.h>

#include "engine/phase_range.hpp"

namespace draftgraph {
namespace {

nvtxDomainHandle_t domain() {
  static auto* const kHandle = nvtxDomainCreateA("draftgraph");
  return kHandle;
}

}  // namespace

void push_nvtx_range(const char* name) noexcept {
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = sizeof(attributes);
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = name;
  nvtxDomainRangePushEx(domain(), &attributes);
}

void pop_nvtx_range() noexcept { nvtxDomainRangePop(domain()); }

}  // namespace draftgraph
