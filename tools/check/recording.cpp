#include "check/recording.hpp"

#include <nlohmann/json.hpp>

namespace draftgraph::check {

// NOLINTBEGIN: the library's macros
NLOHMANN_JSON_SERIALIZE_ENUM(Action, {{Action::Other, "Other"},
                                      {Action::CreateStream, "CreateStream"},
                                      {Action::DestroyStream, "DestroyStream"},
                                      {Action::UseStream, "UseStream"},
                                      {Action::CreateEvent, "CreateEvent"},
                                      {Action::RecordEvent, "RecordEvent"},
                                      {Action::WaitForEvent, "WaitForEvent"},
                                      {Action::UseEvent, "UseEvent"},
                                      {Action::WaitForDevice, "WaitForDevice"},
                                      {Action::ResetDevice, "ResetDevice"},
                                      {Action::BeginCapture, "BeginCapture"},
                                      {Action::EndCapture, "EndCapture"},
                                      {Action::AskAboutCapture, "AskAboutCapture"},
                                      {Action::Work, "Work"},
                                      {Action::Allocate, "Allocate"},
                                      {Action::Release, "Release"},
                                      {Action::Instantiate, "Instantiate"},
                                      {Action::Update, "Update"},
                                      {Action::EditNode, "EditNode"},
                                      {Action::Replay, "Replay"},
                                      {Action::DestroyGraph, "DestroyGraph"},
                                      {Action::DestroyInstance, "DestroyInstance"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Memory, {{Memory::Device, "Device"},
                                      {Memory::Pinned, "Pinned"},
                                      {Memory::Registered, "Registered"},
                                      {Memory::Mapped, "Mapped"}})
NLOHMANN_JSON_SERIALIZE_ENUM(StreamState, {{StreamState::Eager, "Eager"},
                                           {StreamState::Capturing, "Capturing"},
                                           {StreamState::Invalidated, "Invalidated"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Node, handle, op, addresses, members)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(DriverCall, name, action, result, thread, relaxed,
                                                device, stream, stream_state, capture_mode, event,
                                                external, op, memory, address, bytes, graph,
                                                instance, node, nodes)
// NOLINTEND

std::string to_line(const DriverCall& call) {
  using nlohmann::json;
  json fields = call;
  const json defaults = DriverCall{};
  for (const auto& field : defaults.items()) {
    if (fields[field.key()] == field.value()) fields.erase(field.key());
  }
  return fields.dump(-1, ' ', false, json::error_handler_t::replace);
}

DriverCall from_line(const std::string& line) {
  return nlohmann::json::parse(line).get<DriverCall>();
}

}  // namespace draftgraph::check
