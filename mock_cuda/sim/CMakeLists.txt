# The libraries that `draftgraph sim` puts in place of NVIDIA's. They share one model.
add_custom_target(draftgraph_sim_libraries)

function(draftgraph_sim_library target)
  add_library(${target} SHARED ${ARGN})
  draftgraph_compile_options(${target})
  set_target_properties(${target} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/draftgraph/_sim_libraries
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
  target_link_options(${target} PRIVATE LINKER:-z,defs)
  if(SKBUILD)
    install(TARGETS ${target} LIBRARY DESTINATION draftgraph/_sim_libraries)
  elseif(DRAFTGRAPH_INSTALL)
    install(TARGETS ${target} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/draftgraph/sim)
  endif()
  add_dependencies(draftgraph_sim_libraries ${target})
endfunction()

# What `draftgraph check` needs too: the report's format, and kernels' names.
add_library(draftgraph_reporting STATIC report_file.cpp signature.cpp)
draftgraph_compile_options(draftgraph_reporting)
target_include_directories(draftgraph_reporting PUBLIC ..)
target_link_libraries(draftgraph_reporting PUBLIC draftgraph_capture_internal nlohmann_json::nlohmann_json)

draftgraph_sim_library(draftgraph_sim idle_runner.cpp process.cpp
                       $<TARGET_OBJECTS:draftgraph_mock_cuda>)
target_link_libraries(draftgraph_sim PRIVATE draftgraph_mock_cuda_internal draftgraph_reporting)
# The drop-ins get the model's headers, but its code only from this library.
target_include_directories(draftgraph_sim INTERFACE $<TARGET_PROPERTY:draftgraph_sim,INCLUDE_DIRECTORIES>)
target_compile_features(draftgraph_sim PUBLIC cxx_std_20)
target_link_options(draftgraph_sim PRIVATE LINKER:-Bsymbolic)
# The model, for the drop-ins alone.
draftgraph_export_only(draftgraph_sim "_Z*10draftgraph3sim*; _Z*10draftgraph4mock*" DRAFTGRAPH_PRIVATE)

# Builds `file`, which exports the symbols that match `pattern` under `version`, if it has one.
function(draftgraph_drop_in target file pattern version)
  draftgraph_sim_library(${target} ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file} PREFIX "" SUFFIX "")
  target_include_directories(${target} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(${target} PRIVATE draftgraph_sim)
  draftgraph_export_only(${target} "${pattern}" ${version})
endfunction()

# Gives every function of the real library a weak definition that fails by name, through `refuse`.
function(draftgraph_refuse_the_rest target real_library pattern refuse)
  execute_process(COMMAND ${CMAKE_NM} -D --defined-only ${real_library} OUTPUT_VARIABLE symbols
                  COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL " [TW] ${pattern}[A-Za-z0-9_]*" symbols "${symbols}")
  set(source "namespace draftgraph::sim { int ${refuse}(const char* name); }\n")
  foreach(symbol IN LISTS symbols)
    string(SUBSTRING "${symbol}" 3 -1 name)
    string(APPEND source "extern \"C\" [[gnu::weak]] int ${name}() { "
                         "return draftgraph::sim::${refuse}(\"${name}\"); }\n")
  endforeach()
  file(CONFIGURE OUTPUT ${target}_rest.cpp CONTENT "${source}")
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${target}_rest.cpp)
endfunction()

# These calls have a second form for `--default-stream per-thread`, so they are compiled twice.
set(on_streams cudart/copy_calls.cpp cudart/launch_calls.cpp cudart/stream_calls.cpp)
add_library(draftgraph_cudart_per_thread OBJECT ${on_streams})
draftgraph_compile_options(draftgraph_cudart_per_thread)
target_compile_definitions(draftgraph_cudart_per_thread PRIVATE CUDA_API_PER_THREAD_DEFAULT_STREAM)
target_include_directories(draftgraph_cudart_per_thread SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(draftgraph_cudart_per_thread PRIVATE draftgraph_sim)

draftgraph_drop_in(draftgraph_cudart libcudart.so.13 "cuda*; __cuda*; draftgraph_*" libcudart.so.13
  ${on_streams} $<TARGET_OBJECTS:draftgraph_cudart_per_thread>
  cudart/api.cpp cudart/device_calls.cpp cudart/graph_calls.cpp cudart/handle_calls.cpp
  cudart/kernel_calls.cpp cudart/memory_calls.cpp cudart/module.cpp cudart/node_calls.cpp
  cudart/pool_calls.cpp cudart/work.cpp)
target_link_libraries(draftgraph_cudart PRIVATE draftgraph_reporting)
draftgraph_refuse_the_rest(draftgraph_cudart ${CUDA_cudart_LIBRARY} "_*cuda" unsupported_cudart)

draftgraph_drop_in(draftgraph_cuda libcuda.so.1 "cu*" "" driver_api.cpp)

if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
  draftgraph_drop_in(draftgraph_nccl libnccl.so.2 "nccl*" ""
    nccl/api.cpp nccl/collective_calls.cpp nccl/communicator_calls.cpp nccl/reductions.cpp)
  target_include_directories(draftgraph_nccl SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  draftgraph_refuse_the_rest(draftgraph_nccl ${NCCL_LIBRARY} "p?nccl" unsupported_nccl)
endif()
