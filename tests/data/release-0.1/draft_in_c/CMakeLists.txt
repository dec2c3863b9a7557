cmake_minimum_required(VERSION 3.25)
project(draft_in_c LANGUAGES C)

find_package(draftgraph REQUIRED)

add_executable(draft_in_c draft_in_c.c)
target_link_libraries(draft_in_c PRIVATE draftgraph::c)
