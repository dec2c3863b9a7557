draftgraph_layer(kernels
  SOURCES
    core/clock.cpp core/copy.cpp core/hopper.cpp core/matrix.cpp core/sanitized_ranges.cpp core/scalars.cpp
    core/sort.cpp core/words.cpp
    exchange/call_check.cpp exchange/exchange.cpp exchange/transport.cpp exchange/workspace.cpp
    pipeline/pipeline.cpp pipeline/wide_kernel.cpp
    rows/block_opening.cpp rows/cache_spec.cpp rows/elementwise.cpp rows/norm.cpp
    rows/packed_pass.cpp rows/page_states.cpp rows/ragged.cpp rows/row_admission.cpp
    rows/slot_contexts.cpp rows/slots.cpp rows/step_staging.cpp rows/tap_join.cpp
    rows/token_rows.cpp
    gemm/epilogue.cpp gemm/product.cpp gemm/wide_product.cpp gemm/wide_tiling.cpp
    attention/attention.cpp attention/attention_plan.cpp
    sampling/accept.cpp sampling/commit.cpp sampling/distribution.cpp sampling/draft_outputs.cpp
    sampling/logprobs.cpp sampling/lookup.cpp sampling/markov_cell.cpp sampling/penalties.cpp
    sampling/select.cpp sampling/shortlist.cpp sampling/verification.cpp
    linalg/doubles.cpp
  CUDA_SOURCES
    core/clock.cu core/copy.cu core/sort.cu core/tma.cu core/toolkit_library.cpp core/words.cu
    exchange/call_check.cu exchange/trial.cu
    pipeline/program.cu
    rows/block_opening.cu rows/elementwise.cu rows/norm.cu rows/packed_pass.cu
    rows/page_states.cu rows/ragged.cu rows/row_admission.cu rows/slots.cu rows/step_staging.cu
    rows/tap_join.cu rows/token_rows.cu
    gemm/blas.cpp gemm/epilogue.cu gemm/product.cu gemm/wide_rope.cu
    attention/attention_plan.cu attention/layers_128.cu attention/layers_256.cu
    attention/layers_64.cu attention/wide_layers.cu
    attention/hopper_prompt.cu attention/prompt_attention.cu
    sampling/accept.cu sampling/commit.cu sampling/distribution.cu sampling/draft_outputs.cu
    sampling/logprobs.cu sampling/lookup.cu sampling/markov_cell.cu sampling/penalties.cu
    sampling/select.cu sampling/select_many.cu sampling/shortlist.cu sampling/verification.cu
    linalg/doubles.cu linalg/solver.cpp
  STANDS_ON draftgraph::capture)

# See core/sanitized_ranges.hpp.
set_source_files_properties(core/scalars.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-ffp-contract=off;-fno-sanitize=address,thread,null,alignment,pointer-overflow,object-size")
string(REGEX MATCH "90a" sm90a "${CMAKE_CUDA_ARCHITECTURES}")
set_source_files_properties(core/hopper.cpp PROPERTIES
  COMPILE_DEFINITIONS DRAFTGRAPH_HAS_SM90A=$<BOOL:${sm90a}>)
target_link_libraries(draftgraph_kernels PRIVATE $<BUILD_INTERFACE:Eigen3::Eigen>)
if(DRAFTGRAPH_CUDA)
  target_link_libraries(draftgraph_kernels PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
  set_source_files_properties(core/toolkit_library.cpp PROPERTIES
    COMPILE_DEFINITIONS DRAFTGRAPH_CUDA_LIBRARIES="${CUDAToolkit_LIBRARY_DIR}")
endif()
