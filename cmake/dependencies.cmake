# pip supplies these through pyproject.toml; a distribution's packages serve as well.

# cmeel wheels unpack into a prefix of their own, which nothing registers with CMake.
if(Python_EXECUTABLE)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import cmeel; print(cmeel.__path__[0], end='')"
    OUTPUT_VARIABLE cmeel_package
    ERROR_QUIET)
  if(cmeel_package)
    list(APPEND CMAKE_PREFIX_PATH ${cmeel_package}.prefix)
  endif()
endif()

find_package(Threads REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
if(SKBUILD OR LOWTIDE_DEVELOP)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  list(APPEND CMAKE_PREFIX_PATH ${Python_SITELIB})
  find_package(nanobind CONFIG REQUIRED)
endif()
if(LOWTIDE_DEVELOP)
  find_package(doctest CONFIG REQUIRED)
endif()
