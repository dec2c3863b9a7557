// Device memory across processes.
#pragma once

#include <memory>
#include <string>

namespace draftgraph::on_cuda {

std::string export_by_ipc(int device, const void* address);
std::shared_ptr<void> import_by_ipc(int device, const std::string& handle);

}  // namespace draftgraph::on_cuda
