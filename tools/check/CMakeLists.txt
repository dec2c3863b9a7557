# All that needs no driver, and so is tested on recorded calls.
add_library(draftgraph_checker STATIC allocations.cpp arguments.cpp checker.cpp graphs.cpp
            objects.cpp open_captures.cpp parameters.cpp recording.cpp refusals.cpp)
draftgraph_compile_options(draftgraph_checker)
target_include_directories(draftgraph_checker PUBLIC ..)
target_include_directories(draftgraph_checker SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS}
                           ${CUDAToolkit_CUPTI_INCLUDE_DIR})
target_link_libraries(draftgraph_checker PUBLIC draftgraph_reporting)

add_library(draftgraph_injection OBJECT call_sites.cpp injection.cpp queries.cpp subscription.cpp)
draftgraph_compile_options(draftgraph_injection)
target_link_libraries(draftgraph_injection PUBLIC draftgraph_checker)

add_library(draftgraph_check MODULE)
target_link_libraries(draftgraph_check PRIVATE draftgraph_injection CUDA::cuda_driver CUDA::cupti)
target_link_options(draftgraph_check PRIVATE LINKER:-z,defs)
draftgraph_export_only(draftgraph_check InitializeInjection)
# The search path names only folders with CUPTI. The one with the driver's stub must stay out of it.
cmake_path(GET CUDA_cupti_LIBRARY PARENT_PATH cupti_folder)
set_target_properties(draftgraph_check PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/draftgraph
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "${cupti_folder};$ORIGIN/../nvidia/cu13/lib"
  INSTALL_RPATH_USE_LINK_PATH OFF)
if(SKBUILD)
  install(TARGETS draftgraph_check LIBRARY DESTINATION draftgraph)
endif()
