# The `tidy` target runs clang-tidy on each source that changed, or on all when a header did.
find_program(CLANG_TIDY clang-tidy REQUIRED)
file(GLOB_RECURSE tidy_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
     src/*.cpp tests/*.cpp benchmarks/*.cpp)
file(GLOB_RECURSE tidy_inputs CONFIGURE_DEPENDS src/*.h tests/*.h)

foreach(source IN LISTS tidy_sources)
  string(REPLACE "/" "." stamp "${source}.tidy")
  add_custom_command(
    OUTPUT ${stamp}
    COMMAND ${CLANG_TIDY} --quiet -p ${PROJECT_BINARY_DIR} ${PROJECT_SOURCE_DIR}/${source}
    COMMAND ${CMAKE_COMMAND} -E touch ${stamp}
    DEPENDS ${source} ${tidy_inputs} .clang-tidy
    COMMENT "clang-tidy ${source}")
  list(APPEND tidy_stamps ${stamp})
endforeach()
add_custom_target(tidy DEPENDS ${tidy_stamps})
