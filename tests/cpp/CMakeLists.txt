set(CMAKE_UNITY_BUILD OFF)  # each file of tests has helpers of its own

add_library(test_main OBJECT main.cpp)
target_link_libraries(test_main PUBLIC doctest::doctest)

file(GLOB test_sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(unit_tests ${test_sources})
target_link_libraries(unit_tests PRIVATE test_main lowtide_isolate lowtide_report lowtide_store)

# The kernels and the pipeline alone are quick to build a second and a third time.
add_executable(pipeline_tests EXCLUDE_FROM_ALL tensor_test.cpp stream_test.cpp)
target_link_libraries(pipeline_tests PRIVATE test_main lowtide_store)

add_library(fake_nvml SHARED fake_nvml.cpp)
set_target_properties(fake_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1
                                           LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake_nvml)

add_library(faults SHARED faults.cpp)
target_compile_options(faults PRIVATE -Wno-shadow)  # flock is both a function and a struct
target_link_libraries(faults PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(faults PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(staged_report staged_report.cpp)
target_link_libraries(staged_report PRIVATE lowtide_report)
set_target_properties(staged_report PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
