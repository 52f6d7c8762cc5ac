# pip supplies these through pyproject.toml; a distribution's packages serve as well, if recent.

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
find_package(fmt 12 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG QUIET)
find_package(CLI11 CONFIG QUIET)
if(NOT nlohmann_json_FOUND OR NOT CLI11_FOUND)
  message(FATAL_ERROR
    "lowtide needs the headers of nlohmann_json and CLI11, which pip can fetch only on Python 3.11 "
    "or later. Install them and try again:\n"
    "  Debian, Ubuntu: apt install nlohmann-json3-dev libcli11-dev\n"
    "  conda:          conda install -c conda-forge nlohmann_json cli11\n")
endif()
if(SKBUILD OR LOWTIDE_DEVELOP)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  list(APPEND CMAKE_PREFIX_PATH ${Python_SITELIB})
  find_package(nanobind CONFIG REQUIRED)
endif()
if(LOWTIDE_DEVELOP OR LOWTIDE_TESTS)
  find_package(doctest CONFIG REQUIRED)
endif()
