// Holds a backend's kernels, or on the CPU model their twins, to the reference.
#pragma once

#include "draftgraph/testing.hpp"
#include "kernels/scenario.hpp"

namespace draftgraph::test {

class Parity : public BackendTest {
 protected:
  // The tiny pair's, one that divides by nothing, and, on a GPU, the published ones.
  static std::vector<Shape> shapes() {
    std::vector<Shape> all{{"tiny bf16", DType::BF16, 192, 512, 4, 2, 64, 2048, 32},
                           {"tiny fp16", DType::F16, 192, 512, 4, 2, 64, 2048, 32},
                           {"ragged", DType::BF16, 150, 77, 9, 3, 24, 1003, 13}};
    if (on_gpu()) {
      all.push_back({"qwen3-4b", DType::BF16, 2560, 9728, 32, 8, 128, 151936, 256});
      all.push_back({"llama-3.2-1b", DType::BF16, 2048, 8192, 32, 8, 64, 128256, 256});
      all.push_back({"qwen3-8b fp16", DType::F16, 4096, 12288, 32, 8, 128, 151936, 256});
    }
    return all;
  }

  // Wider than a product's tile.
  static std::vector<Shape> wide_heads() {
    return {{"head 256", DType::BF16, 192, 256, 8, 2, 256, 2048, 32},
            {"head 136", DType::F16, 192, 256, 3, 1, 136, 2048, 32}};
  }

  void expect_matches_reference(const Shape& shape, int world_size, const Scenario& scenario) {
    const Report report = run_scenario(*make_group(world_size, {}, transport_), shape, scenario);
    EXPECT_FALSE(report.worst_ratios.empty()) << "the scenario has no output";
    EXPECT_TRUE(report.mismatches.empty()) << shape.name << ":\n" << report.mismatches;
    // --gtest_output shows how much room the bounds leave.
    all_.merge(report);
    for (const auto& [output, ratio] : all_.worst_ratios)
      RecordProperty("error / bound of " + output, std::to_string(ratio));
  }

  // For a test that commits a fault on purpose.
  std::string mismatches(const Shape& shape, const Scenario& scenario, int world_size = 1) const {
    return run_scenario(*make_group(world_size), shape, scenario).mismatches;
  }

  TransportOptions transport_;

 private:
  Report all_;
};

}  // namespace draftgraph::test
