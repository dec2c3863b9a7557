draftgraph_layer(kernels
  SOURCES
    support/doubles.cpp support/exchange.cpp support/matrix.cpp support/sanitized_ranges.cpp
    support/scalars.cpp support/transport.cpp support/workspace.cpp
    ops/accept.cpp ops/attention.cpp ops/bookkeeping.cpp ops/call_check.cpp ops/clock.cpp
    ops/context.cpp ops/copy.cpp ops/distribution.cpp ops/draft_outputs.cpp ops/elementwise.cpp
    ops/epilogue.cpp ops/lookup.cpp ops/markov_cell.cpp ops/norm.cpp ops/page_states.cpp
    ops/penalties.cpp ops/pipeline.cpp ops/product.cpp ops/ragged.cpp ops/select.cpp
    ops/shortlist.cpp ops/slots.cpp ops/verification.cpp ops/words.cpp
  CUDA_SOURCES
    device/tensor_copy.cu support/blas.cpp support/doubles.cu support/solver.cpp
    support/toolkit_library.cpp
    ops/accept.cu ops/attention.cu ops/bookkeeping.cu ops/call_check.cu ops/clock.cu ops/context.cu
    ops/copy.cu ops/distribution.cu ops/draft_outputs.cu ops/elementwise.cu ops/epilogue.cu
    ops/lookup.cu ops/markov_cell.cu ops/norm.cu ops/page_states.cu ops/penalties.cu ops/pipeline.cu
    ops/ragged.cu ops/select.cu ops/shortlist.cu ops/slots.cu ops/verification.cu ops/words.cu
  STANDS_ON draftgraph::capture)

# See support/sanitized_ranges.hpp.
set_source_files_properties(support/scalars.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-ffp-contract=off;-fno-sanitize=address,thread,null,alignment,pointer-overflow,object-size")
target_link_libraries(draftgraph_kernels PRIVATE $<BUILD_INTERFACE:Eigen3::Eigen>)
if(DRAFTGRAPH_CUDA)
  target_link_libraries(draftgraph_kernels PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
  set_source_files_properties(support/toolkit_library.cpp PROPERTIES
    COMPILE_DEFINITIONS DRAFTGRAPH_CUDA_LIBRARIES="${CUDAToolkit_LIBRARY_DIR}")
endif()
