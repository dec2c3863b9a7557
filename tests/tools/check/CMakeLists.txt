add_executable(check_recording check_recording.cpp)
draftgraph_compile_options(check_recording)
target_link_libraries(check_recording PRIVATE draftgraph_checker)

add_executable(check_tests arguments_test.cpp fake_driver.cpp injection_test.cpp parameters_test.cpp)
draftgraph_compile_options(check_tests)
target_link_libraries(check_tests PRIVATE draftgraph_injection GTest::gmock GTest::gtest_main)
draftgraph_add_tests(check_tests tools cpu-model "*")
