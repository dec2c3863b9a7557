# Applies the project's language level and warnings to one of its own targets.
function(draftgraph_compile_options target)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_EXTENSIONS OFF
                                             CXX_SCAN_FOR_MODULES OFF)
  target_compile_options(${target} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wshadow -Wno-missing-field-initializers>
    $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${DRAFTGRAPH_WERROR}>>:-Werror>
    # CMake 3.25 drops CUDA_STANDARD 20 without a word.
    $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20 --expt-relaxed-constexpr -lineinfo>)
  target_compile_definitions(${target} PRIVATE DRAFTGRAPH_HAS_CUDA=$<BOOL:${DRAFTGRAPH_CUDA}>)
endfunction()

# Hides all of a shared library's symbols but those that match `patterns`, which get the version
# that follows, if one does.
function(draftgraph_export_only target patterns)
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "${ARGN} { global: ${patterns}; local: *; };\n")
  target_link_options(${target} PRIVATE LINKER:--version-script=${script})
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${script})
endfunction()

# Declares draftgraph::<name>. It sees its own folder and the layers named in STANDS_ON, no others.
function(draftgraph_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "SOURCES;CUDA_SOURCES;STANDS_ON")
  set(target draftgraph_${name})
  add_library(${target} STATIC ${layer_SOURCES})
  add_library(draftgraph::${name} ALIAS ${target})
  draftgraph_compile_options(${target})
  set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden
                                             CUDA_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                       PRIVATE .)
  target_link_libraries(${target} PUBLIC ${layer_STANDS_ON})
  if(DRAFTGRAPH_CUDA AND layer_CUDA_SOURCES)
    target_sources(${target} PRIVATE ${layer_CUDA_SOURCES})
  endif()
  draftgraph_install(${name} include)

  # For code in this project that also needs the layer's private headers.
  add_library(${target}_internal INTERFACE)
  target_include_directories(${target}_internal INTERFACE .)
  target_link_libraries(${target}_internal INTERFACE ${target})
endfunction()

# Gives a layer, and code that sees inside it, headers that its users do not need.
function(draftgraph_sees_inside name)
  foreach(library IN LISTS ARGN)
    target_link_libraries(draftgraph_${name} PRIVATE $<BUILD_INTERFACE:${library}>)
    target_link_libraries(draftgraph_${name}_internal INTERFACE ${library})
  endforeach()
endfunction()

# Compiles every NAME.cpp in a layer's `folder`, each of which defines `type` NAME() in a namespace
# named after the folder. Generates that namespace's all(), which `header` there declares.
function(draftgraph_find_all layer folder header type)
  cmake_path(GET folder FILENAME space)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(TRANSFORM sources REPLACE ".*/(.*)\\.cpp$" "\\1()" OUTPUT_VARIABLE calls)
  list(JOIN calls ", " calls)
  set(listing ${CMAKE_CURRENT_BINARY_DIR}/all_${space}.cpp)
  file(CONFIGURE OUTPUT ${listing} CONTENT [[
#include "@folder@/@header@"
namespace draftgraph::@space@ {
@type@ @calls@;
const std::vector<@type@>& all() {
  static const std::vector<@type@> kAll{@calls@};
  return kAll;
}
}
]] @ONLY)
  target_sources(draftgraph_${layer} PRIVATE ${sources} ${listing})
endfunction()
