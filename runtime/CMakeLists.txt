draftgraph_layer(runtime
  SOURCES
    common/arguments.cpp
    memory/layer_offload.cpp memory/layer_slots.cpp memory/mapped_chunk.cpp
    memory/offload_policy.cpp memory/packing.cpp memory/pinned_arena.cpp memory/swap_space.cpp
    memory/tensor.cpp
    cache/block_index.cpp cache/block_manager.cpp cache/block_pools.cpp cache/kv_cache.cpp
    cache/lent_pages.cpp cache/page_layout.cpp
    model/checkpoint/checkpoint.cpp model/checkpoint/factoring.cpp model/checkpoint/fingerprint.cpp
    model/checkpoint/foreign_target.cpp model/checkpoint/generation_config.cpp
    model/checkpoint/given_config.cpp model/checkpoint/json_file.cpp model/checkpoint/key_audit.cpp
    model/checkpoint/random_weights.cpp model/checkpoint/safetensors.cpp
    model/checkpoint/settings.cpp model/checkpoint/tensor_audit.cpp
    model/layers/layer_weights.cpp model/layers/linear.cpp model/layers/llama_config.cpp
    model/layers/rope.cpp model/layers/row_copier.cpp model/layers/sharding.cpp
    model/layers/token_tables.cpp model/layers/vocabulary.cpp model/layers/weight_loader.cpp
    model/config.cpp model/decoder.cpp
    draft/config/block_config.cpp draft/config/conventions.cpp draft/config/drafter_config.cpp
    draft/config/find_dialect.cpp draft/config/tap_layers.cpp
    draft/methods/block_method.cpp draft/methods/chain_method.cpp draft/methods/eagle_method.cpp
    draft/draft_runner.cpp draft/drafter.cpp draft/proposer.cpp
    verify/verifier.cpp
    compress/compression.cpp compress/low_rank.cpp
    engine/acceptance.cpp engine/draft_budget.cpp engine/engine.cpp engine/graph_sizes.cpp
    engine/job_queue.cpp engine/rank_agreement.cpp engine/residency.cpp engine/round_profile.cpp
    engine/scheduler.cpp engine/slot_histories.cpp engine/steps.cpp engine/tally.cpp
    engine/target.cpp engine/transcript.cpp engine/worker.cpp engine/worker_group.cpp
  CUDA_SOURCES
    engine/phase_range.cu engine/ring_push.cu
  STANDS_ON draftgraph::kernels draftgraph::capture)
draftgraph_find_all(runtime model/families family.hpp Family)
draftgraph_find_all(runtime draft/dialects dialect.hpp Trainer)
draftgraph_sees_inside(runtime draftgraph_kernels_internal nlohmann_json::nlohmann_json)
