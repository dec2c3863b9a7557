find_package(GTest REQUIRED)
include(GoogleTest)
set(DRAFTGRAPH_TEST_TIMEOUT 300 CACHE STRING "Seconds that one test may take")
# The time goes into compiling GoogleMock's templates, not into running them.
add_compile_options($<$<AND:$<COMPILE_LANGUAGE:CXX>,$<NOT:$<CONFIG:Debug>>>:-O1>)

add_library(draftgraph_test_support STATIC support/matrices.cpp support/models.cpp
                                           support/nice_mock.cpp)
draftgraph_compile_options(draftgraph_test_support)
target_include_directories(draftgraph_test_support PUBLIC .)
target_link_libraries(draftgraph_test_support PUBLIC
  draftgraph_capture_internal draftgraph_runtime_internal draftgraph::testing draftgraph_bench
  draftgraph_doctor GTest::gtest_main)
target_compile_definitions(draftgraph_test_support PUBLIC DRAFTGRAPH_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_precompile_headers(draftgraph_test_support PRIVATE
  <gmock/gmock.h> <chrono> <filesystem> <random> <span> <thread>)

# Gives CTest those of a program's tests that match `filter`, labelled with their evidence and their
# layer. The target <layer>_layer builds all of that layer's programs. Captures over NCCL wait for
# their peers there, as they do for a user who keeps NCCL's own default.
function(draftgraph_add_tests target layer evidence filter)
  set(found ${target}_${evidence})
  gtest_discover_tests(${target} TEST_FILTER "${filter}" TEST_LIST ${found} NO_PRETTY_VALUES
                       DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT ${DRAFTGRAPH_TEST_TIMEOUT}
                       ENVIRONMENT NCCL_GRAPH_REGISTER=1)
  # That call cannot pass on a list of labels.
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${found}_labels.cmake)
  file(WRITE ${script} "set_tests_properties(\${${found}} PROPERTIES LABELS [[${evidence};${layer}]])")
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${script})
  if(NOT TARGET ${layer}_layer)
    add_custom_target(${layer}_layer)
  endif()
  add_dependencies(${layer}_layer ${target})
endfunction()

# One program for a layer's folder, or for a folder within that.
function(draftgraph_tests folder)
  cmake_path(GET folder FILENAME name)
  string(REGEX REPLACE "/.*" "" layer ${folder})
  set(target ${name}_tests)
  list(TRANSFORM ARGN PREPEND ${folder}/ OUTPUT_VARIABLE sources)
  add_executable(${target} ${sources})
  draftgraph_compile_options(${target})
  target_link_libraries(${target} PRIVATE draftgraph_test_support)
  target_precompile_headers(${target} REUSE_FROM draftgraph_test_support)
  target_compile_options(${target} PRIVATE -fPIC)  # as that header was compiled
  set(labels cpu-model one-gpu two-gpu)
  set(filters "-*/one_gpu*:*/two_gpu*" "*/one_gpu*" "*/two_gpu*")
  foreach(label filter IN ZIP_LISTS labels filters)
    draftgraph_add_tests(${target} ${layer} ${label} "${filter}")
  endforeach()
endfunction()

draftgraph_tests(capture
  adoption_test.cpp communicator_test.cpp contract_test.cpp driver_test.cpp graph_cache_test.cpp
  guards_test.cpp lazy_capture_test.cpp one_rank_faults_test.cpp rank_group_test.cpp
  rendezvous_test.cpp two_rank_faults_test.cpp watchdog_test.cpp)
draftgraph_tests(mock_cuda
  cpu_driver_test.cpp findings_test.cpp matchers_test.cpp schedule_test.cpp)
set(reference_sources
  comparison.cpp reference/attention.cpp reference/dense.cpp reference/head.cpp
  reference/host_matrix.cpp reference/linear.cpp reference/product.cpp reference/sampling.cpp
  reference/select.cpp reference/verify.cpp)
draftgraph_tests(kernels ${reference_sources} decoder_pass.cpp rig.cpp scenario.cpp
  exchange/exchange_test.cpp
  pipeline/bench_shapes_test.cpp pipeline/other_cards_test.cpp pipeline/pipeline_test.cpp
  rows/ragged_test.cpp
  gemm/product_test.cpp gemm/wide_tiling_test.cpp
  attention/attention_test.cpp attention/work_list_test.cpp
  sampling/floor_search_test.cpp sampling/head_test.cpp sampling/sampling_test.cpp
  sampling/select_test.cpp sampling/verify_test.cpp)
target_link_libraries(kernels_tests PRIVATE Eigen3::Eigen)
# These loop over every element of every output.
list(TRANSFORM reference_sources PREPEND kernels/)
set_source_files_properties(${reference_sources} PROPERTIES COMPILE_OPTIONS -O2
                                                            SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(kernels/reference/dense.cpp kernels/reference/host_matrix.cpp
  PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=all")
draftgraph_tests(runtime
  memory/accounting_test.cpp memory/layer_offload_test.cpp memory/offload_policy_test.cpp
  memory/pinned_arena_test.cpp memory/swap_space_test.cpp
  cache/block_manager_test.cpp cache/block_property_test.cpp
  model/fuzz_test.cpp model/sharding_test.cpp
  draft/drafter_test.cpp draft/dtype_test.cpp draft/embedded_round_test.cpp draft/methods_test.cpp
  draft/mismatch_test.cpp draft/reference_test.cpp
  verify/verifier_test.cpp
  compress/low_rank_test.cpp
  engine/batching_test.cpp engine/confidence_test.cpp engine/engine_memory_test.cpp
  engine/engine_test.cpp engine/failure_test.cpp engine/penalties_test.cpp engine/run_ahead_test.cpp
  engine/schedule_test.cpp engine/scheduler_test.cpp engine/shared_pass_test.cpp
  engine/transport_test.cpp)
draftgraph_tests(runtime/processes
  engine_test.cpp fork_test.cpp group_test.cpp launcher_test.cpp two_processes.cpp)
if(DRAFTGRAPH_CUDA)
  add_library(draftgraph_test_kernels STATIC support/held_sms.cu)
  draftgraph_compile_options(draftgraph_test_kernels)
  target_link_libraries(draftgraph_test_kernels PRIVATE draftgraph::capture CUDA::cudart_static)
  target_sources(runtime_tests PRIVATE runtime/draft/side_stream_test.cpp)
  target_link_libraries(runtime_tests PRIVATE draftgraph_test_kernels)
endif()
if(DRAFTGRAPH_CUDA AND NCCL_INCLUDE_DIR)
  target_sources(processes_tests PRIVATE runtime/processes/nccl_test.cpp)
  target_include_directories(processes_tests SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(processes_tests PRIVATE CUDA::cudart_static)
endif()
draftgraph_tests(tools bench/bench_test.cpp bindings/c_interface_test.cpp doctor/doctor_test.cpp)
target_link_libraries(tools_tests PRIVATE draftgraph::c)
set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${CMAKE_CURRENT_SOURCE_DIR}/slow_tests.cmake)

if(TARGET draftgraph_cudart)
  add_subdirectory(sim)
endif()
if(TARGET draftgraph_check)
  add_subdirectory(tools/check)
endif()

# Compiled here for the linters. tests/tools builds and runs them against the installed package.
enable_language(C)
set(examples ${PROJECT_SOURCE_DIR}/tools/examples)
add_library(examples OBJECT ${examples}/draft_in_c/draft_in_c.c ${examples}/testing/step_test.cpp)
if(DRAFTGRAPH_CUDA)
  target_sources(examples PRIVATE ${examples}/own_kernel/own_kernel.cu)
endif()
draftgraph_compile_options(examples)
target_link_libraries(examples PRIVATE draftgraph::c draftgraph::testing)
