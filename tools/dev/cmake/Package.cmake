# What find_package(draftgraph) finds. A wheel holds the Python package instead.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# Installs draftgraph::<name> and the public headers in `headers`.
function(draftgraph_install name headers)
  if(NOT DRAFTGRAPH_INSTALL)
    return()
  endif()
  set_target_properties(draftgraph_${name} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS draftgraph_${name} EXPORT draftgraphTargets
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(DIRECTORY ${headers}/ TYPE INCLUDE PATTERN internal EXCLUDE)
endfunction()

if(DRAFTGRAPH_INSTALL)
  set(destination ${CMAKE_INSTALL_LIBDIR}/cmake/draftgraph)
  configure_file(${CMAKE_CURRENT_LIST_DIR}/Config.cmake.in draftgraphConfig.cmake @ONLY)
  write_basic_package_version_file(draftgraphConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES ${PROJECT_BINARY_DIR}/draftgraphConfig.cmake
                ${PROJECT_BINARY_DIR}/draftgraphConfigVersion.cmake DESTINATION ${destination})
  install(FILES ${PROJECT_SOURCE_DIR}/LICENSE ${PROJECT_SOURCE_DIR}/NOTICE TYPE DOC)
  install(EXPORT draftgraphTargets NAMESPACE draftgraph:: DESTINATION ${destination})
endif()
