#include "sim/report_file.hpp"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph::sim {
namespace {

using nlohmann::json;

json frames_of(const rules::CallSite& site) {
  json frames = json::array();
  for (void* address : site.frames) {
    Dl_info info;
    link_map* object = nullptr;
    if (dladdr1(address, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) == 0) continue;
    std::error_code ignored;
    const char* name = *object->l_name == '\0' ? "/proc/self/exe" : object->l_name;
    // A return address is just past its call.
    frames.push_back({std::filesystem::canonical(name, ignored),
                      reinterpret_cast<std::uintptr_t>(address) - 1 - object->l_addr});
  }
  return frames;
}

}  // namespace

// Opened each time, since programs close descriptors that they do not know. One write keeps the
// lines of different processes apart.
bool ReportFile::append(const std::string& line) const {
  std::ofstream file;
  file.rdbuf()->pubsetbuf(nullptr, 0);
  file.open(path_, std::ios::app);
  return static_cast<bool>(file << line + '\n' << std::flush);
}

void ReportFile::note(std::string_view event) const { append(json{{"note", event}}.dump()); }

void ReportFile::write(const rules::Report& report) const {
  const auto& [rule, message, places] = report.finding;
  json record{{"id", concat(getpid(), "-", report.number)},
              {"process", getpid()},
              {"provisional", report.provisional},
              {"rule", rule},
              {"message", message},
              {"sites", json::array()}};
  for (const auto& [role, site] : places) {
    if (site == nullptr) continue;
    record["sites"].push_back({{"role", role},
                               {"call", site->call},
                               {"frames", frames_of(*site)},
                               {"python", site->python_stack}});
  }
  if (append(record.dump(-1, ' ', false, json::error_handler_t::replace))) return;
  std::fputs(concat("draftgraph: ", rule, ": ", message, "\n").c_str(), stderr);
}

}  // namespace draftgraph::sim
