file(GLOB test_sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(unit_tests main.cpp ${test_sources})
target_link_libraries(unit_tests PRIVATE lowtide_watch lowtide_report lowtide_store doctest::doctest)

add_library(fake_nvml SHARED fake_nvml.cpp)
set_target_properties(fake_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1
                                           LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake_nvml)
