# A wheel looks here first for NVIDIA's libraries: these are their own wheels' folders.
set(nvidia_wheels cu13 cublas cusolver nccl)
list(TRANSFORM nvidia_wheels REPLACE ".+" "$ORIGIN/../nvidia/\\0/lib")

add_library(draftgraph_bench STATIC EXCLUDE_FROM_ALL
  bench/cache_flush.cpp bench/capture_cost.cpp bench/draft_step.cpp bench/engine_steps.cpp
  bench/exchanges.cpp bench/guard_cost.cpp bench/load.cpp bench/memory_moves.cpp
  bench/pause.cpp bench/random_values.cpp bench/select_chain.cpp bench/shapes.cpp
  bench/synthetic_schedule.cpp bench/target_pass.cpp bench/timing.cpp bench/whole_round.cpp)
add_library(draftgraph_doctor STATIC EXCLUDE_FROM_ALL
  doctor/checked_sums.cpp doctor/checks.cpp doctor/long_contexts.cpp)
if(DRAFTGRAPH_CUDA)
  target_sources(draftgraph_bench PRIVATE bench/cache_flush.cu bench/pause.cu)
  target_sources(draftgraph_doctor PRIVATE doctor/churn.cu)
endif()
foreach(target IN ITEMS draftgraph_bench draftgraph_doctor)
  draftgraph_compile_options(${target})
  target_include_directories(${target} PUBLIC .)
  target_link_libraries(${target} PUBLIC draftgraph::runtime PRIVATE draftgraph_runtime_internal)
endforeach()

if((DRAFTGRAPH_PYTHON OR DRAFTGRAPH_TESTS) AND TARGET draftgraph_reporting AND TARGET CUDA::cupti)
  add_subdirectory(check)
endif()
if(NOT SKBUILD)
  add_subdirectory(bindings/c)
endif()
if(DRAFTGRAPH_PYTHON)
  add_subdirectory(bindings/python)
endif()
