draftgraph_layer(mock_cuda
  SOURCES
    collectives/channel.cpp collectives/collective.cpp collectives/communicators.cpp
    collectives/group_launch.cpp
    core/call.cpp
    driver/cpu_driver.cpp driver/model_collectives.cpp
    execution/executor.cpp execution/host_functions.cpp execution/scheduler.cpp
    execution/turn_order.cpp execution/waiting.cpp
    memory/access_checker.cpp memory/access_history.cpp memory/address_space.cpp
    memory/block_store.cpp
    model/allocator.cpp model/captures.cpp model/events.cpp model/graphs.cpp model/model.cpp
    model/replay_plan.cpp model/replays.cpp model/streams.cpp model/transfers.cpp
  STANDS_ON draftgraph::capture)
draftgraph_sees_inside(mock_cuda draftgraph_capture_internal)
# The drop-in libraries share the model's symbols, so those are hidden when a user links, not here.
set_target_properties(draftgraph_mock_cuda PROPERTIES CXX_VISIBILITY_PRESET default
                                                      VISIBILITY_INLINES_HIDDEN OFF)
target_link_options(draftgraph_mock_cuda INTERFACE LINKER:--exclude-libs=libdraftgraph_mock_cuda.a)

# Headers only, so that it builds against whichever GoogleTest its user has.
find_package(GTest QUIET)
add_library(draftgraph_testing INTERFACE)
add_library(draftgraph::testing ALIAS draftgraph_testing)
target_include_directories(draftgraph_testing INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/testing/include>)
target_link_libraries(draftgraph_testing INTERFACE draftgraph::mock_cuda GTest::gmock)
draftgraph_install(testing testing/include)

# The drop-in libraries stand in for one release of the runtime, and need its headers.
if((DRAFTGRAPH_PYTHON OR DRAFTGRAPH_TESTS OR DRAFTGRAPH_INSTALL)
   AND DRAFTGRAPH_CUDA AND CUDAToolkit_VERSION_MAJOR EQUAL 13)
  add_subdirectory(sim)
endif()
