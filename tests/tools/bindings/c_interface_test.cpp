#include <unistd.h>

#include <array>
#include <barrier>
#include <cstring>
#include <thread>

#include "draftgraph/draftgraph.h"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/testing.hpp"
#include "model/checkpoint/safetensors.hpp"

namespace draftgraph::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kDrafter =
    DRAFTGRAPH_SOURCE_DIR "/tools/python/draftgraph/models/tiny-dspark";
constexpr int kVocabulary = 2048;
constexpr int kDrafts = 7;
constexpr int kTapWidth = 576;

MATCHER(succeeds, "") {
  *result_listener << dg_last_error();
  return arg == DG_OK;
}
MATCHER_P2(refuses, status, text, "") {
  *result_listener << dg_last_error();
  return arg == status && testing::Value(dg_last_error(), HasSubstr(text));
}

using Task = std::function<dg_status(dg_rank*)>;
dg_status call_task(dg_rank* rank, void* task) { return (*static_cast<Task*>(task))(rank); }

template <typename T>
dg_matrix create(dg_rank* rank, int dtype, int columns, const std::vector<T>& values) {
  dg_matrix matrix;
  const int rows = static_cast<int>(values.size()) / columns;
  EXPECT_THAT(dg_matrix_create(rank, dtype, rows, columns, values.data(), &matrix), succeeds());
  return matrix;
}

dg_matrix integer(dg_rank* rank, int value) { return create(rank, DG_I32, 1, std::vector{value}); }

std::vector<int> read(dg_rank* rank, const dg_matrix& matrix) {
  std::vector<int> values(static_cast<std::size_t>(matrix.rows) * matrix.columns);
  EXPECT_THAT(dg_matrix_read(rank, &matrix, values.data(), 4 * values.size()), succeeds());
  return values;
}

// A drafter with one request, whose 4 positions are inserted. It owns no memory that is freed
// before its rank is.
struct OneRequest {
  explicit OneRequest(dg_rank* rank, int page_tokens = 0)
      : stream(dg_rank_stream(rank)),
        taps(create(rank, DG_BF16, kTapWidth, std::vector<std::uint16_t>(4UL * kTapWidth, 0x3f80))),
        batch{sizeof batch, integer(rank, 0), integer(rank, 4), integer(rank, 42)} {
    const dg_drafter_options options{
        .size = sizeof options, .slots = 1, .page_tokens = page_tokens};
    EXPECT_THAT(dg_drafter_create(rank, kDrafter, &options, &drafter), succeeds());
    EXPECT_THAT(dg_drafter_get_outputs(drafter, &outputs), succeeds());
    if (page_tokens != 0) attach_pages(rank);
    const dg_tap_rows rows{sizeof rows, batch.slots, batch.slots};
    EXPECT_THAT(dg_drafter_add(drafter, stream, 0, 0, 0), succeeds());
    EXPECT_THAT(dg_drafter_insert(drafter, stream, &taps, &rows), succeeds());
  }
  ~OneRequest() { dg_drafter_destroy(drafter); }
  OneRequest(const OneRequest&) = delete;
  OneRequest& operator=(const OneRequest&) = delete;

  void attach_pages(dg_rank* rank) const {
    int elements = 0;
    dg_matrix pages;
    const dg_matrix table = create(rank, DG_I32, 2, std::vector{2, 0});
    EXPECT_THAT(dg_drafter_page_elements(drafter, &elements), succeeds());
    int alignment = 0;
    EXPECT_THAT(dg_drafter_page_alignment(drafter, &alignment), succeeds());
    EXPECT_TRUE(alignment > 0 && elements % alignment == 0) << alignment;
    EXPECT_THAT(dg_matrix_create(rank, DG_BF16, 3, elements, nullptr, &pages), succeeds());
    EXPECT_THAT(dg_drafter_attach_pages(drafter, &pages, &table), succeeds());
  }
  dg_status draft() const { return dg_drafter_draft(drafter, stream, &batch); }

  void* stream;
  dg_matrix taps;
  dg_batch batch;
  dg_drafter* drafter = nullptr;
  dg_draft_outputs outputs{.size = sizeof outputs};
};

// The library makes its own driver, so the fixture only says where to run.
class CInterface : public BackendTest {
 protected:
  ~CInterface() override { dg_group_destroy(group_); }

  dg_rank* start(int world_size = 1) {
    const std::vector<int> devices = devices_for(world_size);
    const dg_group_options options{sizeof options, devices.data(), world_size, on_gpu() ? 0 : 1};
    dg_rank* first = nullptr;
    EXPECT_THAT(dg_group_create(&options, &group_), succeeds());
    EXPECT_THAT(dg_group_rank(group_, 0, &first), succeeds());
    return first;
  }
  dg_status run(Task task) { return dg_group_run(group_, call_task, &task); }

  dg_group* group_ = nullptr;
};
DRAFTGRAPH_TEST_EVERYWHERE(CInterface);

TEST_P(CInterface, LooksUpDraftsInTheTokensAlone) {
  const std::string target = DRAFTGRAPH_SOURCE_DIR "/tools/python/draftgraph/models/tiny-qwen3";
  const dg_drafter_options options{
      .size = sizeof options, .slots = 1, .target = target.c_str(), .draft_tokens = 3};
  dg_drafter_spec spec{.size = sizeof spec};
  EXPECT_THAT(dg_drafter_describe("ngram", &options, &spec), succeeds());
  EXPECT_STREQ(spec.method, "ngram");
  EXPECT_EQ(std::tuple(spec.tap_count, spec.reads_tokens, spec.drafts), std::tuple(0, 1, 3));

  dg_rank* rank = start();
  void* stream = dg_rank_stream(rank);
  dg_drafter* drafter = nullptr;
  dg_draft_outputs outputs{.size = sizeof outputs};
  const dg_batch batch{sizeof batch, integer(rank, 0), integer(rank, 5), integer(rank, 6)};
  const dg_tap_rows rows{sizeof rows, batch.slots,
                         batch.slots, {},
                         {},          create(rank, DG_I32, 5, std::vector{5, 6, 7, 8, 9})};
  ASSERT_THAT(dg_drafter_create(rank, "ngram", &options, &drafter), succeeds());
  EXPECT_THAT(dg_drafter_get_outputs(drafter, &outputs), succeeds());
  EXPECT_THAT(dg_drafter_add(drafter, stream, 0, 0, 0), succeeds());
  EXPECT_THAT(dg_drafter_insert(drafter, stream, nullptr, &rows), succeeds());
  EXPECT_THAT(dg_drafter_draft(drafter, stream, &batch), succeeds());
  EXPECT_THAT(read(rank, outputs.tokens), testing::ElementsAre(7, 8, 9));
  dg_drafter_destroy(drafter);
}

TEST_P(CInterface, GraphDraftsWhatACallDoesOnTwoRanks) {
  start(2);
  std::array<std::vector<int>, 2> drafts;
  const Task draft_twice = [&](dg_rank* rank) {
    const OneRequest request(rank);
    Task body = [&](dg_rank*) { return request.draft(); };
    dg_graph* graph = nullptr;
    EXPECT_THAT(dg_graph_capture(rank, request.stream, call_task, &body, &graph), succeeds());
    EXPECT_THAT(read(rank, request.outputs.tokens), Each(0));
    EXPECT_THAT(dg_graph_replay(graph, request.stream), succeeds());
    drafts.at(dg_rank_index(rank)) = read(rank, request.outputs.tokens);
    EXPECT_THAT(request.draft(), succeeds());
    EXPECT_EQ(read(rank, request.outputs.tokens), drafts.at(dg_rank_index(rank)));
    EXPECT_THAT(read(rank, request.outputs.faults), ElementsAre(DG_FAULT_NONE));
    EXPECT_EQ(dg_rank_world_size(rank), 2);
    EXPECT_THAT(dg_rank_barrier(rank), succeeds());  // before anything is freed
    dg_graph_destroy(graph);
    return dg_rank_check_status(rank);
  };
  EXPECT_THAT(run(draft_twice), succeeds());
  EXPECT_EQ(drafts[0], drafts[1]);
  EXPECT_THAT(drafts[0], testing::Contains(testing::Gt(0)));
}

TEST_P(CInterface, AProposalIsAnInsertAndADraftOnTwoRanks) {
  start(2);
  const Task propose = [&](dg_rank* rank) {
    const OneRequest request(rank);
    const dg_target_step step{.size = sizeof step,
                              .taps = &request.taps,
                              .tap_count = 1,
                              .positions = create(rank, DG_I32, 1, std::vector{0, 1, 2, 3}),
                              .slots = request.batch.slots,
                              .offsets = create(rank, DG_I32, 1, std::vector{0, 4}),
                              .anchors = request.batch.anchors,
                              .is_decode = 1};
    EXPECT_THAT(dg_drafter_capture_proposals(request.drafter), succeeds());
    EXPECT_THAT(request.draft(), succeeds());
    const std::vector<int> expected = read(rank, request.outputs.tokens);
    EXPECT_THAT(dg_drafter_truncate(request.drafter, request.stream, 0, 0), succeeds());
    EXPECT_THAT(request.draft(), succeeds());
    EXPECT_THAT(dg_drafter_propose(request.drafter, request.stream, &step), succeeds());
    EXPECT_EQ(read(rank, request.outputs.tokens), expected);
    EXPECT_THAT(read(rank, request.outputs.faults), ElementsAre(DG_FAULT_NONE));
    EXPECT_EQ(+request.outputs.fault_counts[DG_FAULT_NO_CONTEXT], 1);
    return dg_rank_barrier(rank);  // before anything is freed
  };
  EXPECT_THAT(run(propose), succeeds());
}

TEST_P(CInterface, AVerifierTakesABiasAndAMaskAndGivesLogprobs) {
  dg_rank* rank = start();
  const dg_verifier_options options{sizeof options, 4, 0, 1};
  const dg_batch batch{.size = sizeof batch,
                       .slots = integer(rank, 0),
                       .positions = integer(rank, 0),
                       .logit_bias = create(rank, DG_F32, 4, std::vector<float>{0, 0, 5, 0}),
                       .allowed_tokens = integer(rank, 0b1110),
                       .logprobs = 1,
                       .top_logprobs = 2};
  const dg_matrix logits = create(rank, DG_F32, 4, std::vector<float>{9, 1, 0, 2});
  dg_verifier_outputs verdicts{.size = sizeof verdicts};
  dg_verifier* verifier = nullptr;
  ASSERT_THAT(dg_verifier_create(rank, &options, &verifier), succeeds());
  EXPECT_THAT(dg_verifier_get_outputs(verifier, &verdicts), succeeds());
  EXPECT_THAT(dg_verifier_verify(verifier, dg_rank_stream(rank), &batch, &logits, nullptr),
              succeeds());
  std::vector<int> ids = read(rank, verdicts.logprob_ids);
  ids.resize(3);
  EXPECT_THAT(ids, ElementsAre(2, 2, 3));
  dg_verifier_destroy(verifier);
}

TEST_P(CInterface, DrafterIsRefusedWhileAsleepAndDraftsTheSameAfterwards) {
  dg_rank* rank = start();
  const OneRequest request(rank);
  EXPECT_THAT(request.draft(), succeeds());
  const std::vector<int> before = read(rank, request.outputs.tokens);
  EXPECT_THAT(dg_drafter_sleep(request.drafter), succeeds());
  EXPECT_THAT(request.draft(), refuses(DG_MISUSE, "asleep"));
  EXPECT_TRUE(dg_drafter_is_asleep(request.drafter));
  EXPECT_THAT(dg_drafter_wake(request.drafter), succeeds());
  EXPECT_FALSE(dg_drafter_is_asleep(request.drafter));
  EXPECT_THAT(request.draft(), succeeds());
  EXPECT_EQ(read(rank, request.outputs.tokens), before);
}

TEST_P(CInterface, DraftsInTheCallersPagesAreVerifiedAndTruncated) {
  dg_rank* rank = start();
  const OneRequest own(rank);
  const OneRequest paged(rank, 16);
  EXPECT_THAT(own.draft(), succeeds());
  EXPECT_THAT(paged.draft(), succeeds());
  const std::vector<int> drafts = read(rank, paged.outputs.tokens);
  EXPECT_EQ(drafts, read(rank, own.outputs.tokens));

  std::vector<float> values((kDrafts + 1UL) * kVocabulary);
  values[drafts[0]] = values[kVocabulary + drafts[1] + 1] = 1;
  const dg_matrix logits = create(rank, DG_F32, kVocabulary, values);
  const dg_verifier_options options{sizeof options, kVocabulary, kDrafts, 1};
  const dg_proposal proposal{sizeof proposal, paged.outputs.tokens, paged.outputs.probabilities};
  dg_verifier_outputs verdicts{.size = sizeof verdicts};
  dg_verifier* verifier = nullptr;
  ASSERT_THAT(dg_verifier_create(rank, &options, &verifier), succeeds());
  EXPECT_THAT(dg_verifier_get_outputs(verifier, &verdicts), succeeds());
  EXPECT_THAT(dg_verifier_verify(verifier, paged.stream, &paged.batch, &logits, &proposal),
              succeeds());
  EXPECT_THAT(read(rank, verdicts.tokens),
              ElementsAre(drafts[0], drafts[1] + 1, -1, -1, -1, -1, -1, -1));
  dg_verifier_destroy(verifier);

  EXPECT_THAT(dg_drafter_truncate(paged.drafter, paged.stream, 0, 3), succeeds());
  EXPECT_THAT(paged.draft(), succeeds());
  EXPECT_THAT(read(rank, paged.outputs.faults), ElementsAre(DG_FAULT_NO_CONTEXT));
}

TEST_P(CInterface, PagesByLayerReplaceWholeOnesAndDraftTheSame) {
  dg_rank* rank = start();
  const OneRequest request(rank, 7);
  EXPECT_THAT(request.draft(), succeeds());
  const std::vector<int> expected = read(rank, request.outputs.tokens);
  int count = 0;
  EXPECT_THAT(dg_drafter_page_layer_count(request.drafter, &count), succeeds());
  std::vector<dg_matrix> pools(count);
  dg_page_layer layer{.size = sizeof layer};
  for (int i = 0; i < count; ++i) {
    EXPECT_THAT(dg_drafter_page_layer(request.drafter, i, &layer), succeeds());
    const int elements = 2 * 7 * layer.kv_heads * layer.head_size;
    EXPECT_THAT(dg_matrix_create(rank, DG_BF16, 2, elements, nullptr, &pools[i]), succeeds());
  }
  EXPECT_THAT(dg_drafter_page_layer(request.drafter, count, &layer),
              refuses(DG_INVALID_INPUT, "there is no layer"));
  const dg_matrix table = create(rank, DG_I32, 2, std::vector{1, 0});
  const dg_layer_pages pages{sizeof pages, pools.data(), count, &table, 1};
  EXPECT_THAT(dg_drafter_attach_layer_pages(request.drafter, &pages),
              refuses(DG_MISUSE, "release every slot"));
  EXPECT_THAT(dg_drafter_release(request.drafter, request.stream, 0), succeeds());
  EXPECT_THAT(dg_rank_synchronize(rank, request.stream), succeeds());
  EXPECT_THAT(dg_drafter_attach_layer_pages(request.drafter, &pages), succeeds());
  const dg_tap_rows rows{sizeof rows, request.batch.slots, request.batch.slots};
  EXPECT_THAT(dg_drafter_add(request.drafter, request.stream, 0, 0, 0), succeeds());
  EXPECT_THAT(dg_drafter_insert(request.drafter, request.stream, &request.taps, &rows), succeeds());
  EXPECT_THAT(request.draft(), succeeds());
  EXPECT_THAT(read(rank, request.outputs.faults), ElementsAre(DG_FAULT_NONE));
  EXPECT_EQ(read(rank, request.outputs.tokens), expected);
}

TEST_P(CInterface, AnIgnoredStatusStillFailsTheCapture) {
  dg_rank* rank = start();
  const OneRequest request(rank);
  Task careless = [&](dg_rank*) {
    dg_drafter_draft(request.drafter, request.stream, nullptr);
    return DG_OK;
  };
  dg_graph* graph = nullptr;
  EXPECT_THAT(dg_graph_capture(rank, request.stream, call_task, &careless, &graph),
              refuses(DG_INVALID_INPUT, "batch is null"));
  EXPECT_EQ(graph, nullptr);
  EXPECT_THAT(dg_rank_begin_adoption(rank, request.stream), refuses(DG_MISUSE, "capture"));
  EXPECT_THAT(dg_rank_end_adoption(rank), refuses(DG_MISUSE, "no adoption"));
  EXPECT_THAT(request.draft(), succeeds());
  EXPECT_THAT(dg_rank_synchronize(rank, request.stream), succeeds());
}

TEST_P(CInterface, BadMatricesAreRefusedByName) {
  dg_rank* rank = start();
  const OneRequest request(rank);
  const dg_tap_rows rows{sizeof rows, request.batch.slots, request.batch.slots};
  const auto insert_with = [&](auto dg_matrix::* field, auto value) {
    dg_matrix taps = request.taps;
    taps.*field = value;
    return dg_drafter_insert(request.drafter, request.stream, &taps, &rows);
  };
  EXPECT_THAT(insert_with(&dg_matrix::columns, 8),
              refuses(DG_INVALID_INPUT, "taps has shape [4, 8]"));
  EXPECT_THAT(insert_with(&dg_matrix::rows, -1), refuses(DG_INVALID_INPUT, "taps has shape [-1,"));
  EXPECT_THAT(insert_with(&dg_matrix::dtype, DG_I32),
              refuses(DG_INVALID_INPUT, "taps has type int32"));
  EXPECT_THAT(insert_with(&dg_matrix::dtype, 9), refuses(DG_INVALID_INPUT, "taps has dtype 9"));
  EXPECT_THAT(insert_with(&dg_matrix::stride, 8),
              refuses(DG_INVALID_INPUT, "taps has a row stride"));
  EXPECT_THAT(insert_with(&dg_matrix::data, nullptr),
              refuses(DG_INVALID_INPUT, "taps has null data"));
  EXPECT_THAT(insert_with(&dg_matrix::device, 5), refuses(DG_MISUSE, "taps is on device 5"));
  EXPECT_THAT(dg_drafter_draft(nullptr, request.stream, &request.batch),
              refuses(DG_INVALID_INPUT, "drafter is null"));
}

TEST_P(CInterface, OneRanksFailureReleasesTheOtherAndIsTheOneReturned) {
  start(2);
  const Task load = [](dg_rank* rank) {
    dg_drafter* drafter = nullptr;
    return dg_drafter_create(rank, dg_rank_index(rank) == 0 ? kDrafter : "no-such-folder", nullptr,
                             &drafter);
  };
  EXPECT_THAT(run(load), refuses(DG_INVALID_INPUT, "no-such-folder"));
}

TEST_P(CInterface, ADrafterOutlivesItsGroup) {
  const OneRequest request(start());
  dg_group_destroy(std::exchange(group_, nullptr));
  EXPECT_THAT(dg_drafter_release(request.drafter, request.stream, 0), succeeds());
}

TEST(CDrafter, TakesTheCallersTapsAndReturnsWarnings) {
  const std::array<std::int32_t, 3> taps{-1, 1, 2};
  dg_drafter_options options{.size = sizeof options, .taps = taps.data(), .tap_count = 3};
  dg_drafter_spec spec{.size = sizeof spec};
  ASSERT_THAT(dg_drafter_describe(kDrafter, &options, &spec), succeeds());
  EXPECT_THAT(std::vector(spec.taps, spec.taps + spec.tap_count), ElementsAre(-1, 1, 2));
  EXPECT_STREQ(spec.taps_source, "caller");
  options.taps = nullptr;
  EXPECT_THAT(dg_drafter_describe(kDrafter, &options, &spec), refuses(DG_INVALID_INPUT, "taps"));

  const auto folder = std::filesystem::temp_directory_path() / concat("draftgraph c ", getpid());
  std::filesystem::create_directories(folder);
  std::filesystem::copy(std::filesystem::path(kDrafter) / "config.json", folder);
  auto tensors = list_tensors(kDrafter);
  StoredTensor& projection = tensors.at("fc.weight");
  const auto zeros = std::make_shared<std::vector<std::byte>>(projection.bytes);
  projection.data = {zeros, zeros->data()};
  write_safetensors(folder / "model.safetensors", tensors, {});
  const dg_group_options one_virtual{.size = sizeof one_virtual, .is_virtual = 1};
  dg_group* group = nullptr;
  dg_rank* rank = nullptr;
  dg_drafter* drafter = nullptr;
  ASSERT_THAT(dg_group_create(&one_virtual, &group), succeeds());
  ASSERT_THAT(dg_group_rank(group, 0, &rank), succeeds());
  ASSERT_THAT(dg_drafter_create(rank, folder.c_str(), nullptr, &drafter), succeeds());
  EXPECT_THAT(dg_drafter_warning(drafter, 0), HasSubstr("'fc.weight' is all zeros"));
  EXPECT_EQ(dg_drafter_warning(drafter, 1), nullptr);
  dg_drafter_destroy(drafter);
  dg_group_destroy(group);
  std::filesystem::remove_all(folder);
}

TEST(CStructs, MayBeThoseOfAnEarlierOrALaterRelease) {
  dg_drafter_spec earlier{.size = offsetof(dg_drafter_spec, target_layers), .drafts = -1};
  EXPECT_THAT(dg_drafter_describe(kDrafter, nullptr, &earlier), succeeds());
  EXPECT_EQ(earlier.vocabulary, kVocabulary);
  EXPECT_EQ(earlier.drafts, -1);

  struct {
    dg_group_options known;
    std::int64_t unknown;
  } later{{.size = sizeof later, .is_virtual = 1}, 0};
  dg_group* group = nullptr;
  EXPECT_THAT(dg_group_create(&later.known, &group), succeeds());
  dg_group_destroy(group);
  later.unknown = 1;
  EXPECT_THAT(dg_group_create(&later.known, &group), refuses(DG_INVALID_INPUT, "a later release"));
  later.known.size = 0;
  EXPECT_THAT(dg_group_create(&later.known, &group), refuses(DG_INVALID_INPUT, "size is 0"));
}

// Threads stand in for the processes, and for their all-gather.
TEST(CGroup, IsMadeThroughTheCallersAllGather) {
  static std::barrier both(2);
  static std::array<const void*, 2> posted;
  const auto join = [](int index, std::vector<int>& drafts) {
    const dg_all_gather all_gather = [](void* context, const void* mine, void* all, size_t bytes) {
      posted.at(*static_cast<int*>(context)) = mine;
      both.arrive_and_wait();
      for (const int i : {0, 1})
        std::memcpy(static_cast<char*>(all) + i * bytes, posted.at(i), bytes);
      both.arrive_and_wait();
      return 0;
    };
    const dg_group_options options{sizeof options,   &index, 1, 1, all_gather, &index, index, 2,
                                   DG_TRANSPORT_NCCL};
    dg_group* group = nullptr;
    dg_rank* rank = nullptr;
    ASSERT_THAT(dg_group_create(&options, &group), succeeds());
    ASSERT_THAT(dg_group_rank(group, index, &rank), succeeds());
    const OneRequest request(rank);
    EXPECT_THAT(request.draft(), succeeds());
    drafts = read(rank, request.outputs.tokens);
    EXPECT_THAT(dg_rank_reset(rank), succeeds());
    dg_group_destroy(group);
  };
  std::array<std::vector<int>, 2> drafts;
  std::thread peer(join, 1, std::ref(drafts[1]));
  join(0, drafts[0]);
  peer.join();
  EXPECT_THAT(drafts[0], testing::Contains(testing::Gt(0)));
  EXPECT_EQ(drafts[0], drafts[1]);
}

}  // namespace
}  // namespace draftgraph::test
