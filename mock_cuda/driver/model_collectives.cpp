#include "driver/model_collectives.hpp"

#include "draftgraph/internal/fail.hpp"
#include "driver/model_errors.hpp"

namespace draftgraph::mock {
namespace {

using Kind = draftgraph::Collective::Kind;

void add_floats(void* out, std::span<const std::byte* const> inputs, std::size_t count) {
  const std::span sums(static_cast<float*>(out), count);
  std::ranges::fill(sums, 0.0F);
  for (const std::byte* input : inputs) {
    for (std::size_t i = 0; i < count; ++i) sums[i] += reinterpret_cast<const float*>(input)[i];
  }
}

Collective translate(const draftgraph::Collective& collective) {
  const auto& [collectives, kind, from, to, connects] = collective;
  if (kind == Kind::AllGather) {
    return {.pattern = Pattern::AllGather,
            .input = from.data(),
            .output = to.data(),
            .count = from.size(),
            .choice = concat("an all-gather of ", from.size(), " bytes")};
  }
  const std::size_t count = from.size() / sizeof(float);
  return {
      Pattern::AllReduce, from.data(), to.data(),  count,
      sizeof(float),      0,           add_floats, concat("an all-reduce of ", count, " floats")};
}

class ModelCollectives final : public Collectives {
 public:
  ModelCollectives(Model& model, const CollectiveSetup& setup)
      : Collectives(setup), model_(model) {}

  ~ModelCollectives() override {
    if (handle_ == nullptr) return;
    model_.release("ncclCommAbort",
                   [&](Call& call) { model_.communicators.destroy(call, handle_, true); });
  }
  ModelCollectives(const ModelCollectives&) = delete;
  ModelCollectives& operator=(const ModelCollectives&) = delete;

  Message offer() override {
    Message offer;
    if (setup_.rank == 0) {
      model_.inspect("ncclGetUniqueId", [&](Call&) {
        offer.note = std::to_string(model_.communicators.new_clique());
      });
    }
    return offer;
  }

  void join(const std::vector<Message>& offers, std::unique_ptr<Post> /*post*/,
            const std::function<void()>& /*keep_waiting*/) override {
    const Outcome outcome = model_.release("ncclCommInitRank", [&](Call& call) {
      Group group;
      handle_ = model_.communicators.join(call, group, std::stoi(offers.front().note),
                                          setup_.world_size, setup_.rank, setup_.device, true);
      model_.communicators.watch(handle_, watch());
      model_.communicators.end_group(call, group);
    });
    throw_unless_success(outcome, "joining a communicator", setup_.device);
  }

  void enqueue(StreamView stream, const draftgraph::Collective& collective) override {
    const char* name = collective.kind == Kind::AllReduce ? "ncclAllReduce" : "ncclAllGather";
    bool finished = true;
    const Outcome outcome = model_.call(name, [&](Call& call) {
      Group group;
      model_.communicators.request(call, group, handle_, stream.handle, translate(collective));
      finished = model_.communicators.end_group(call, group);
    });
    throw_unless_success(outcome, name, setup_.device);
    if (finished) return;
    abort();
    fail(ErrorCode::Timeout, "rank ", setup_.rank, ": ", name, " was still waiting after ",
         setup_.deadlines.host.count(), " ms; ", kCaptureTogether);
  }

  void begin_joint_capture() override {
    model_.inspect("begin_joint_capture",
                   [&](Call&) { model_.communicators.align_captures(handle_); });
  }

 private:
  // The Watchdog's part, in the model's own time.
  Watch watch() {
    const auto report = [this](int late_rank) {
      std::uint32_t& status = *setup_.status.pinned.data<std::uint32_t>();
      if (status == 0) status = late_rank + 1;
      *setup_.status.on_device.data<std::uint32_t>() = status;
    };
    return {setup_.deadlines.device, report, setup_.deadlines.nccl_grace, [this] { abort(); },
            setup_.deadlines.host};
  }

  void end_waits() noexcept override {
    if (handle_ == nullptr) return;
    model_.release("ncclCommAbort", [&](Call&) { model_.communicators.interrupt(handle_); });
  }

  Model& model_;
  Handle handle_ = nullptr;
};

}  // namespace

std::shared_ptr<Collectives> make_model_collectives(Model& model, const CollectiveSetup& setup) {
  return std::make_shared<ModelCollectives>(model, setup);
}

}  // namespace draftgraph::mock
