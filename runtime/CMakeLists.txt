draftgraph_layer(runtime
  SOURCES
    memory/block_index.cpp memory/block_manager.cpp memory/block_pools.cpp memory/kv_cache.cpp
    memory/layer_offload.cpp memory/layer_slots.cpp memory/mapped_chunk.cpp
    memory/offload_policy.cpp memory/packing.cpp memory/pinned_arena.cpp memory/swap_space.cpp
    memory/tensor.cpp
    model/arguments.cpp model/checkpoint.cpp model/config.cpp model/decoder.cpp model/factoring.cpp
    model/fingerprint.cpp model/foreign_target.cpp model/generation_config.cpp
    model/given_config.cpp model/json_file.cpp model/key_audit.cpp
    model/layer_weights.cpp model/linear.cpp model/rope.cpp model/row_copier.cpp
    model/safetensors.cpp model/settings.cpp model/sharding.cpp model/tensor_audit.cpp
    model/token_tables.cpp model/vocabulary.cpp model/weight_loader.cpp
    draft/block_config.cpp draft/block_method.cpp draft/chain_method.cpp draft/conventions.cpp
    draft/dialect.cpp draft/draft_runner.cpp draft/drafter.cpp draft/drafter_config.cpp
    draft/eagle_method.cpp draft/tap_layers.cpp draft/verifier.cpp
    compress/compression.cpp compress/low_rank.cpp
    engine/acceptance.cpp engine/crew.cpp engine/draft_budget.cpp engine/engine.cpp
    engine/graph_sizes.cpp engine/slot_histories.cpp
    engine/job_queue.cpp engine/rank_agreement.cpp engine/residency.cpp engine/round_profile.cpp
    engine/scheduler.cpp engine/steps.cpp engine/tally.cpp engine/target.cpp engine/transcript.cpp
    engine/worker.cpp
  CUDA_SOURCES engine/phase_range.cu engine/ring_push.cu
  STANDS_ON draftgraph::kernels draftgraph::capture)
draftgraph_sees_inside(runtime draftgraph_kernels_internal nlohmann_json::nlohmann_json)
