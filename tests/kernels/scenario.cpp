#include "kernels/scenario.hpp"

#include "draftgraph/internal/fail.hpp"

namespace draftgraph::test {
namespace {

using reference::HostMatrix;

void replay(Rank& rank, const Step& step) {
  rank.prime(step);
  rank.graphs().capture({}, rank.stream(), step);
  rank.barrier();
  rank.graphs().replay({});
  rank.synchronize();
  rank.barrier();
}

Report run_case(const Rig& rig, const Case& test, reference::Reference& reference) {
  Rank& rank = rig.rank;
  for (const Output& output : rig.outputs()) reference.add_output(output.matrix);
  replay(rank, test.step);
  rank.check_status();
  std::vector<HostMatrix> replayed;
  for (const Output& output : rig.outputs()) {
    replayed.emplace_back(rank, output.matrix);
    rank.upload(output.matrix.buffer, reference.before(output.matrix).bytes());
  }
  run_step(rank, test.traced ? test.traced : test.step);
  rank.check_status();

  test.expect(reference);
  Report report;
  auto next_replayed = replayed.begin();
  for (const auto& [label, matrix, agreement] : rig.outputs()) {
    const std::string name = rank.index() == 0 ? label : concat(label, " on rank ", rank.index());
    const HostMatrix found(rank, matrix);
    report.merge(compare(name, found, reference.before(matrix), reference.expected(matrix)));
    const HostMatrix& from_graph = *next_replayed++;
    if (agreement != Agreement::None)
      report.merge(compare_bits(name, found, from_graph, "after a replay"));
    if (agreement == Agreement::AllRanks)
      report.merge(compare_bits(name, found, reference.all_gather(found).front(), "on rank 0"));
  }
  return report;
}

}  // namespace

Report run_scenario(RankGroup& group, const Shape& shape, const Scenario& scenario) {
  constexpr int kMaxRows = 512;
  std::vector<const void*> postings(group.world_size());
  std::vector<Report> reports(group.world_size());
  group.run([&](Rank& rank) {
    Rig rig(rank, shape, kMaxRows);
    reference::Reference reference(rank, postings);
    reports[rank.index()] = run_case(rig, scenario(rig), reference);
  });
  Report all;
  for (const Report& report : reports) all.merge(report);
  return all;
}

}  // namespace draftgraph::test
