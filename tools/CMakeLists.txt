add_library(draftgraph_bench STATIC bench/draft_step.cpp bench/random_checkpoint.cpp)
draftgraph_compile_options(draftgraph_bench)
target_include_directories(draftgraph_bench PUBLIC .)
target_link_libraries(draftgraph_bench PUBLIC draftgraph::runtime PRIVATE draftgraph_kernels_internal)

if(DRAFTGRAPH_PYTHON)
  add_subdirectory(python)
endif()
