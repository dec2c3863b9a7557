#include "bindings/python/rank_bindings.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/python/gil.hpp"
#include "bindings/python/ordered_rank.hpp"
#include "draftgraph/capture_context.hpp"
#include "graphs/thread_state.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace draftgraph::python {
namespace {

using Body = std::function<void()>;

Body calling(const nb::callable& function) {
  return [&function] { call_back(function); };
}

// For work that has no tensors of its own.
void enqueue(OrderedRank& self, const StreamPair& stream, const Body& call) {
  TensorImport none(*self.rank(), view_of(stream));
  self.enqueue(none, call);
}

// The graph cache replays on the rank's stream, which is put between two points of the caller's.
void replay_cached(OrderedRank& self, const std::string& name, const std::vector<int>& shape,
                   const StreamPair& stream) {
  TensorImport own(*self.rank(), self.rank()->stream());
  enqueue(self, stream, [&] { Recorder(*self.rank(), view_of(stream)).expect_op("replay"); });
  self.enqueue(own, [&] { self.rank()->graphs().replay({name, shape}); });
  self.lend_results(view_of(stream));
}

void bind_rank(nb::class_<OrderedRank>& rank) {
  rank.def_static("of", &make_shared_without_gil<OrderedRank, std::shared_ptr<RankGroup>, int>,
                  "group"_a, "index"_a)
      .def_prop_ro("index", [](OrderedRank& self) { return self.rank()->index(); })
      .def_prop_ro("world_size", [](OrderedRank& self) { return self.rank()->world_size(); })
      .def_prop_ro("is_virtual",
                   [](OrderedRank& self) { return self.rank()->device_info().is_virtual; })
      .def_prop_ro("device_bytes", [](OrderedRank& self) { return self.rank()->device_bytes(); })
      .def_prop_ro("stream",
                   [](OrderedRank& self) {
                     const auto [device, handle] = self.rank()->stream();
                     return StreamPair(device, reinterpret_cast<std::uintptr_t>(handle));
                   })
      .def_prop_ro("group", &OrderedRank::group)
      .def("lend_to_engine", &OrderedRank::lend_to_engine, WithoutGil())
      .def("take_back_from_engine", &OrderedRank::take_back_from_engine)
      .def(
          "enqueue",
          [](OrderedRank& self, const StreamPair& stream, const nb::callable& call) {
            enqueue(self, stream, calling(call));
          },
          "stream"_a, "call"_a, WithoutGil())
      .def(
          "collectively",
          [](OrderedRank& self, const nb::callable& call) { self.collectively(calling(call)); },
          "call"_a, WithoutGil())
      .def(
          "agree",
          [](OrderedRank& self, const std::string& choice) {
            self.alone([&] { self.rank()->agree(choice); });
          },
          "choice"_a, WithoutGil());
  for (const auto& [name, call] : {std::pair<const char*, void (Rank::*)()>("reset", &Rank::reset),
                                   {"barrier", &Rank::barrier},
                                   {"check_status", &Rank::check_status},
                                   {"synchronize", &Rank::synchronize}}) {
    rank.def(
        name, [call](OrderedRank& self) { self.alone([&] { std::invoke(call, *self.rank()); }); },
        WithoutGil());
  }
}

struct OpenAdoption {
  void close() {
    if (adoption) recorded = this_thread_state().captures.at(rank).contents;
    adoption.reset();
  }

  std::optional<Adoption> adoption;
  int rank = 0;
  StreamView stream;
  GraphContents recorded;
};

void bind_capture(nb::module_& module, nb::class_<OrderedRank>& rank) {
  const nb::class_<Graph> opaque_graph(module, "Graph");
  nb::class_<OpenAdoption>(module, "Adoption")
      .def("check",
           [](OpenAdoption& self) {
             if (self.adoption) self.adoption->check();
           })
      .def("check_replay", [](OpenAdoption& self) { self.recorded.check_usable(self.stream); })
      .def("close", &OpenAdoption::close, WithoutGil());
  module.def("has_capture_intent", &CaptureContext::active);
  rank.def(
          "capture",
          [](OrderedRank& self, const StreamPair& stream, const nb::callable& body) {
            std::shared_ptr<Graph> graph;
            self.alone([&] {
              graph = make_shared_without_gil<Graph>(
                  CaptureContext(*self.rank()).capture(view_of(stream), calling(body)));
            });
            return graph;
          },
          "stream"_a, "body"_a, WithoutGil())
      .def(
          "replay",
          [](OrderedRank& self, const std::shared_ptr<Graph>& graph, const StreamPair& stream) {
            TensorImport none(*self.rank(), view_of(stream));
            none.hold(graph);
            self.enqueue(none, [&] {
              Recorder(*self.rank(), none.stream()).expect_op("replay");
              graph->replay(none.stream());
            });
          },
          "graph"_a, "stream"_a, WithoutGil())
      .def(
          "capture_cached",
          [](OrderedRank& self, const std::string& name, const std::vector<int>& shape,
             const StreamPair& stream, const nb::callable& body) {
            self.alone([&] {
              self.rank()->graphs().capture({name, shape}, view_of(stream),
                                            [&](Recorder&) { call_back(body); });
            });
          },
          "name"_a, "shape"_a, "stream"_a, "body"_a, WithoutGil())
      .def("replay_cached", &replay_cached, "name"_a, "shape"_a, "stream"_a, WithoutGil())
      .def(
          "adopt",
          [](OrderedRank& self, const StreamPair& stream) {
            auto open = make_shared_without_gil<OpenAdoption>();
            open->rank = self.rank()->index();
            open->stream = view_of(stream);
            open->adoption.emplace(*self.rank(), view_of(stream));
            return open;
          },
          "stream"_a);
}

// The group lets go of `all_gather` once it is made.
std::shared_ptr<RankGroup> join(const std::shared_ptr<Driver>& driver, int rank, int world_size,
                                int device, const nb::callable& all_gather,
                                const Deadlines& deadlines, const TransportOptions& transport) {
  const HostAllGather with_gil = [&](const std::string& mine) {
    const GilAcquire held;
    std::vector<std::string> all;
    for (const nb::bytes& each :
         call_back<std::vector<nb::bytes>>(all_gather, nb::bytes(mine.data(), mine.size()))) {
      all.emplace_back(each.c_str(), each.size());
    }
    return all;
  };
  return make_shared_without_gil<RankGroup>(driver, Membership{rank, world_size, device, with_gil},
                                            deadlines, transport);
}

void bind_group_calls(nb::module_& module) {
  module.def("join", &join, "driver"_a, "rank"_a, "world_size"_a, "device"_a, "all_gather"_a,
             "deadlines"_a, "transport"_a, WithoutGil());
  module.def(
      "start_threads",
      [](const std::shared_ptr<Driver>& driver, const std::vector<int>& devices,
         const Deadlines& deadlines, const TransportOptions& transport) {
        return make_shared_without_gil<RankGroup>(driver, devices, deadlines, transport);
      },
      "driver"_a, "devices"_a, "deadlines"_a, "transport"_a, WithoutGil());
  module.def(
      "run_on_ranks",
      [](RankGroup& group, const nb::callable& task) {
        group.run([&](Rank& rank) { call_back(task, rank.index()); });
      },
      "group"_a, "task"_a, WithoutGil());
}

}  // namespace

void bind_ranks(nb::module_& module) {
  nb::class_<OrderedRank> rank(module, "Rank");
  bind_rank(rank);
  bind_capture(module, rank);
  bind_group_calls(module);
}

}  // namespace draftgraph::python
