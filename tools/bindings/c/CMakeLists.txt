# Shared, and with the C++ and the CUDA runtime hidden inside, so that any language can load it.
add_library(draftgraph_c SHARED arguments.cpp captures.cpp drafting.cpp ranks.cpp status.cpp
                                version.cpp)
add_library(draftgraph::c ALIAS draftgraph_c)
draftgraph_compile_options(draftgraph_c)
draftgraph_export_only(draftgraph_c "dg_*")
target_compile_definitions(draftgraph_c PRIVATE DRAFTGRAPH_VERSION="${PROJECT_VERSION}")
target_include_directories(draftgraph_c PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                        PRIVATE ../..)
target_link_libraries(draftgraph_c PRIVATE draftgraph::runtime draftgraph::mock_cuda
                                           draftgraph_capture_internal)
set_target_properties(draftgraph_c PROPERTIES OUTPUT_NAME draftgraph SOVERSION 1)
draftgraph_install(c include)
