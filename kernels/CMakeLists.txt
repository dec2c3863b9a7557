draftgraph_layer(kernels
  SOURCES
    support/exchange.cpp support/matrix.cpp support/scalars.cpp support/transport.cpp
    support/workspace.cpp
    ops/accept.cpp ops/attention.cpp ops/bookkeeping.cpp ops/context.cpp ops/copy.cpp
    ops/distribution.cpp ops/draft_outputs.cpp ops/epilogue.cpp ops/pipeline.cpp ops/product.cpp
    ops/select.cpp ops/slots.cpp ops/verification.cpp
  CUDA_SOURCES
    device/tensor_copy.cu support/blas.cpp
    ops/accept.cu ops/attention.cu ops/bookkeeping.cu ops/context.cu ops/copy.cu
    ops/distribution.cu ops/draft_outputs.cu ops/epilogue.cu ops/pipeline.cu ops/select.cu
    ops/slots.cu ops/verification.cu
  STANDS_ON draftgraph::capture)

# Lets the twins' dot products vectorise, without the OpenMP runtime.
target_compile_options(draftgraph_kernels PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fopenmp-simd>)
if(DRAFTGRAPH_CUDA)
  target_link_libraries(draftgraph_kernels PRIVATE CUDA::cudart_static CUDA::cublasLt)
endif()
