// Ranks that are given different models, or make different calls.
#include "core/sequence.hpp"
#include "draftgraph/verifier.hpp"
#include "support/models.hpp"
#include "support/words.hpp"

namespace draftgraph::test {
namespace {

class Mismatch : public BackendTest {
 protected:
  // `call(size)` gives its faults. The ranks differ in its size, and after a reset do not.
  static void expect_fault(Rank& rank, const std::function<Matrix(int)>& call) {
    const auto first_fault = [&](int size) {
      rank.barrier();
      const Matrix faults = call(size);
      return static_cast<DraftFault>(download_matrix(rank, faults).front());
    };
    EXPECT_EQ(first_fault(1 + rank.index()), DraftFault::Stalled);
    EXPECT_THAT([&] { rank.check_status(); }, fails_with(ErrorCode::Misuse, "[rank-mismatch]"));
    rank.reset();
    EXPECT_EQ(first_fault(2), DraftFault::None);
    rank.barrier();
  }

  void on_two_ranks(const std::function<void(const std::shared_ptr<Rank>&)>& task,
                    bool sizes_differ = true) {
    for (const Transport transport : {Transport::Peer, Transport::Nccl}) {
      // Collectives of different sizes may hang a real NCCL, which then has to be aborted.
      if (on_gpu() && transport == Transport::Nccl) continue;
      const auto group = make_group(2, {}, {transport});
      group->run([&](Rank& rank) { task(group->rank(rank.index())); });
      if (transport == Transport::Nccl && sizes_differ)
        expect_findings(testing::Each(finding("rank-mismatch")));
    }
  }
};
DRAFTGRAPH_TEST_EVERYWHERE(Mismatch);

TEST_P(Mismatch, DraftsOfDifferentBatchesFaultOnBothRanks) {
  on_two_ranks([](const std::shared_ptr<Rank>& rank) {
    Drafter drafter(rank, *toy_drafter(), {.slots = 2, .max_context = 16});
    drafter.prime(rank->stream());
    for (const int slot : {0, 1}) drafter.add(rank->stream(), slot);
    const Buffer requests = rank->allocate_copy(std::vector<Sequence>{{0}, {1}});
    expect_fault(*rank, [&](int size) {
      Recorder recorder(*rank);
      drafter.draft(recorder, as_batch(requests, size));
      return drafter.outputs().faults;
    });
  });
}

TEST_P(Mismatch, InsertsOfDifferentLengthsFaultTheNextDraftOnBothRanks) {
  on_two_ranks([](const std::shared_ptr<Rank>& rank) {
    Drafter drafter(rank, *toy_drafter(), {.slots = 1, .max_context = 16});
    drafter.prime(rank->stream());
    drafter.add(rank->stream(), 0);
    const Matrix taps = random_matrix(*rank, DType::BF16, 2, drafter.spec().hidden_size, 1, 0);
    const Matrix zero = Matrix::allocate(*rank, DType::I32, 1, 1);
    const Buffer request = rank->allocate_copy(std::vector<Sequence>{{0, 1}});
    expect_fault(*rank, [&](int size) {
      Recorder recorder(*rank);
      drafter.insert(recorder, taps.slice_rows(0, size), {zero, zero});
      drafter.draft(recorder, as_batch(request, 1));
      return drafter.outputs().faults;
    });
  });
}

// Both have four rows.
TEST_P(Mismatch, VerificationsOfDifferentShapesFaultOnBothRanks) {
  on_two_ranks([](const std::shared_ptr<Rank>& rank) {
    Verifier verifier(rank, {16, 3, 2});
    verifier.prime(rank->stream());
    const Matrix logits = random_matrix(*rank, DType::F32, 4, 16, 1, 0);
    const Matrix drafts = Matrix::allocate(*rank, DType::I32, 2, 3);
    const Buffer requests = rank->allocate_copy(std::vector<Sequence>{{0}, {1}});
    expect_fault(*rank, [&](int size) {
      Recorder recorder(*rank);
      verifier.verify(recorder, as_batch(requests, size), logits,
                      {drafts.slice_columns(0, 4 / size - 1)});
      return verifier.outputs().faults;
    });
  });
}

TEST_P(Mismatch, VerificationsWithDifferentSettingsFaultUnlessTheSettingIsUnused) {
  on_two_ranks(
      [](const std::shared_ptr<Rank>& rank) {
        constexpr int kRequests = 11;
        Verifier verifier(rank, {16, 0, kRequests});
        verifier.prime(rank->stream());
        const Matrix logits = random_matrix(*rank, DType::F32, kRequests, 16, 1, 0);
        using Change = std::function<void(SeededSampling&)>;
        const auto verify = [&](const Change& change, int version) {
          std::vector<Sequence> requests(kRequests, {0, 0, 0, 0, {1}});
          if (version == 1) change(requests.back().sampling);
          requests[1].sampling = {.temperature = 0, .top_k = rank->index()};
          requests[2] = {kPaddingSlot, rank->index(), 0, 0, {static_cast<float>(rank->index())}};
          const Buffer on_device = rank->allocate_copy(requests);
          rank->barrier();
          Recorder recorder(*rank);
          verifier.verify(recorder, as_batch(on_device, kRequests), logits, {});
          rank->synchronize();
          return verifier.outputs().faults;
        };
        for (const Change& change :
             std::vector<Change>{[](SeededSampling& one) { one.temperature = 0; },
                                 [](SeededSampling& one) { one.temperature = NAN; },
                                 [](SeededSampling& one) { one.seed = 1ULL << 40; },
                                 [](SeededSampling& one) { one.top_k = 3; },
                                 [](SeededSampling& one) { one.top_p = 0.5; }}) {
          expect_fault(*rank, [&](int version) { return verify(change, version); });
        }
      },
      false);
}

TEST_P(Mismatch, DraftersWithAnotherThetaAreRefusedAndASavedCopyIsNot) {
  const auto group = make_group(2);
  group->run([&](Rank& rank) {
    const auto loading = [&](const char* changes) {
      const auto model = override_config(toy_drafter(), rank.index() == 1 ? changes : "{}");
      return once([&] { const Drafter drafter(group->rank(rank.index()), *model, {}); });
    };
    EXPECT_THAT(
        loading(R"({"rope_theta": 5e5})"),
        fails_saying(ErrorCode::InvalidInput, "ranks 0 and 1", "'rope_theta' in config.json"));
    EXPECT_NO_THROW(loading(R"({"_name_or_path": "a", "transformers_version": "9"})")());
  });
}

TEST_P(Mismatch, ANanTemperatureFaultsItsDraft) {
  const auto group = make_group(1);
  Rank& rank = *group->rank(0);
  Drafter drafter(group->rank(0), *toy_drafter(), {.slots = 2, .max_context = 16});
  drafter.prime(rank.stream());
  for (const int slot : {0, 1}) drafter.add(rank.stream(), slot);
  const Buffer requests = rank.allocate_copy(std::vector<Sequence>{{0, 0, 0, 0, {NAN}}, {1}});
  Recorder recorder(rank);
  drafter.draft(recorder, as_batch(requests, 2));
  EXPECT_THAT(download_matrix(rank, drafter.outputs().faults),
              testing::ElementsAre(static_cast<int>(DraftFault::Sampling), 0));
}

}  // namespace
}  // namespace draftgraph::test
