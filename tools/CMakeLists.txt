add_library(draftgraph_bench STATIC
  bench/cache_flush.cpp bench/capture_cost.cpp bench/draft_step.cpp bench/engine_steps.cpp
  bench/exchanges.cpp bench/load.cpp bench/random_checkpoint.cpp bench/select_chain.cpp
  bench/shapes.cpp bench/target_pass.cpp bench/timing.cpp bench/whole_round.cpp)
if(DRAFTGRAPH_CUDA)
  target_sources(draftgraph_bench PRIVATE bench/cache_flush.cu)
endif()
draftgraph_compile_options(draftgraph_bench)
target_include_directories(draftgraph_bench PUBLIC .)
target_link_libraries(draftgraph_bench PUBLIC draftgraph::runtime PRIVATE draftgraph_runtime_internal)

if(DRAFTGRAPH_PYTHON)
  add_subdirectory(python)
endif()
