// The ways in which the kernels divide their work on cards other than the one at hand.
#include "draftgraph/internal/fail.hpp"
#include "kernels/decoder_pass.hpp"
#include "kernels/parity.hpp"
#include "kernels/proposer.hpp"
#include "support/nice_mock.hpp"

namespace draftgraph::test {
namespace {

class OtherCards : public Parity {
 protected:
  // As on sm_86, sm_89 and sm_120.
  void limit_shared_memory() {
    const auto limited = nice_mock(driver_);
    ON_CALL(*limited, device_info).WillByDefault([real = driver_](int device) {
      DeviceInfo info = real->device_info(device);
      info.shared_memory_per_block = 99 * 1024;
      return info;
    });
    driver_ = std::make_shared<RecordingDriver>(limited);
  }

  static std::vector<Shape> small_and_large() {
    std::vector<Shape> all = shapes();
    return on_gpu() ? std::vector{all[2], all[3]} : std::vector{all[2]};
  }

  // With 128 rows the ring is down to two slots, and past that a prompt has its own attention.
  void expect_passes_match() {
    for (const Shape& shape : small_and_large()) {
      for (const auto& [sequences, rows_each] : {std::pair(1, 8), {8, 7}, {16, 8}, {1, 160}}) {
        SCOPED_TRACE(concat(sequences, " x ", rows_each, " rows"));
        const Pass pass{.sequences = sequences, .rows_each = rows_each, .tokens = 1001};
        expect_matches_reference(shape, 1, [&](Rig& rig) { return decoder_pass(rig, pass); });
      }
    }
  }

  void expect_chains_match() {
    std::vector<Shape> all = small_and_large();
    all.push_back(all.front());
    all.back().markov_rank = 1024;
    for (const Shape& shape : all) {
      for (const auto& [batch, sparse] : {std::pair(1, false), {9, false}, {9, true}}) {
        SCOPED_TRACE(concat("batch ", batch, ", Markov rank ", shape.markov_rank));
        expect_matches_reference(shape, 1, [&](Rig& rig) {
          return biased_chain(rig, rig.logits(mixed_sequences(batch), 3), sparse);
        });
      }
    }
  }
};
DRAFTGRAPH_TEST_ON(OtherCards, Backend::CpuModel, Backend::OneGpu);

TEST_P(OtherCards, PassesIn99KbOfSharedMemory) {
  limit_shared_memory();
  expect_passes_match();
}

TEST_P(OtherCards, SelectIn99KbOfSharedMemory) {
  limit_shared_memory();
  expect_chains_match();
}

TEST_P(OtherCards, PassesAndSelectWithSmsLeftSpare) {
  transport_.spare_sms = 32;
  expect_passes_match();
  expect_chains_match();
}

}  // namespace
}  // namespace draftgraph::test
