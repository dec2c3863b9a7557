draftgraph_layer(capture
  SOURCES
    fork.cpp handles.cpp
    collectives/collectives.cpp collectives/communicator.cpp collectives/host_collectives.cpp
    collectives/trial_sum.cpp collectives/watchdog.cpp
    graphs/adopted_graphs.cpp graphs/audit.cpp graphs/buckets.cpp graphs/capture_context.cpp
    graphs/graph_cache.cpp graphs/graph_contents.cpp graphs/recorder.cpp graphs/thread_state.cpp
    memory/buffer.cpp memory/memory_ledger.cpp memory/memory_plan.cpp memory/saved_buffers.cpp
    memory/scratch_pool.cpp
    ranks/agreement.cpp ranks/exports.cpp ranks/introduction.cpp ranks/launched_job.cpp
    ranks/launcher.cpp ranks/priming.cpp ranks/rank.cpp ranks/rank_group.cpp ranks/recovery.cpp
    ranks/rendezvous.cpp ranks/sharing.cpp ranks/socket.cpp ranks/socket_post.cpp
    ranks/thread_post.cpp
    recording/graph_shape.cpp recording/recording_driver.cpp recording/shape_recorder.cpp
    rules/boundary.cpp rules/observed.cpp rules/replayed.cpp rules/reporter.cpp rules/rules.cpp
    rules/wording.cpp
  CUDA_SOURCES cuda/cuda_driver.cpp cuda/ipc.cpp cuda/mapping.cpp cuda/pending_work.cpp
  STANDS_ON Threads::Threads)

if(DRAFTGRAPH_CUDA)
  # The static runtime lets a program start, and use the CPU model, where there is no driver.
  target_link_libraries(draftgraph_capture PRIVATE CUDA::cudart_static)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
else()
  target_sources(draftgraph_capture PRIVATE cuda/no_cuda.cpp)
endif()

# Only the header is needed here. The library is the last place to look at run time.
if(DRAFTGRAPH_CUDA AND NCCL_INCLUDE_DIR)
  target_sources(draftgraph_capture PRIVATE cuda/nccl_collectives.cpp cuda/nccl_endings.cpp
                 cuda/nccl_handle.cpp cuda/nccl_library.cpp cuda/nccl_membership.cpp
                 cuda/progress_mark.cu)
  target_include_directories(draftgraph_capture SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  set_property(SOURCE cuda/nccl_library.cpp PROPERTY COMPILE_DEFINITIONS
               DRAFTGRAPH_NCCL_LIBRARY="$<IF:$<BOOL:${NCCL_LIBRARY}>,${NCCL_LIBRARY},libnccl.so>")
  target_link_libraries(draftgraph_capture PRIVATE ${CMAKE_DL_LIBS})
else()
  target_sources(draftgraph_capture PRIVATE cuda/no_nccl.cpp)
endif()
