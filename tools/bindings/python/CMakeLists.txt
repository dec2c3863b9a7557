find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# DLPack 1.3's header is in the wheels of apache-tvm-ffi and of PyTorch.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path, sep=';', end='')"
                OUTPUT_VARIABLE python_path)
find_path(dlpack_folder dlpack.h PATHS ${python_path} NO_DEFAULT_PATH NO_CACHE REQUIRED
          PATH_SUFFIXES tvm_ffi/include/dlpack torch/include/ATen)

nanobind_add_module(_native NB_STATIC NB_SUPPRESS_WARNINGS bench_bindings.cpp bindings.cpp
                    block_bindings.cpp compress_bindings.cpp doctor_bindings.cpp drafter_bindings.cpp
                    engine_bindings.cpp inspect_bindings.cpp memory_bindings.cpp ordered_rank.cpp
                    rank_bindings.cpp tensor_export.cpp tensor_import.cpp testing_bindings.cpp)
draftgraph_compile_options(_native)
target_include_directories(_native SYSTEM PRIVATE ${dlpack_folder})
draftgraph_export_only(_native PyInit__native)
target_link_libraries(_native PRIVATE draftgraph_runtime_internal draftgraph::mock_cuda
                                      draftgraph_bench draftgraph_doctor draftgraph_capture_internal)
target_compile_definitions(_native PRIVATE DRAFTGRAPH_VERSION="${PROJECT_VERSION}")
foreach(libraries IN ITEMS draftgraph_sim_libraries draftgraph_check)
  if(TARGET ${libraries})
    add_dependencies(_native ${libraries})
  endif()
endforeach()

if(SKBUILD)
  set_target_properties(_native PROPERTIES INSTALL_RPATH "${nvidia_wheels}")
  install(TARGETS _native LIBRARY DESTINATION draftgraph)
  nanobind_add_stub(_native_stub MODULE _native OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/_native.pyi
                    PYTHON_PATH $<TARGET_FILE_DIR:_native> DEPENDS _native)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_native.pyi DESTINATION draftgraph)
else()
  # Makes <build>/python an importable copy of the package, with its sources linked in.
  set(package ${PROJECT_BINARY_DIR}/python/draftgraph)
  set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  file(MAKE_DIRECTORY ${package})
  set(python_sources ${PROJECT_SOURCE_DIR}/tools/python/draftgraph)
  file(GLOB sources CONFIGURE_DEPENDS ${python_sources}/*.py)
  foreach(folder IN ITEMS _bench _cli _commands _doctor _watch models torch)
    list(APPEND sources ${python_sources}/${folder})
  endforeach()
  foreach(source IN LISTS sources)
    cmake_path(GET source FILENAME name)
    file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
  endforeach()
  file(CREATE_LINK ${python_sources}_servers ${package}_servers SYMBOLIC)
  nanobind_add_stub(_native_stub MODULE draftgraph._native OUTPUT ${package}/_native.pyi
                    PYTHON_PATH ${PROJECT_BINARY_DIR}/python DEPENDS _native)
endif()
