# The simulated GPU: two libraries that a process preloads in place of NVIDIA's driver.

file(GLOB_RECURSE simulated_gpu_sources CONFIGURE_DEPENDS src/simulated_gpu/*.cpp)
add_library(simulated_cuda SHARED ${simulated_gpu_sources})
target_include_directories(simulated_cuda PRIVATE src)
target_link_libraries(simulated_cuda PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# A preloaded library comes first, so it must not bring a libstdc++ older than the job's, nor export
# any part of its own.
file(CONFIGURE OUTPUT simulated_gpu.map
     CONTENT "{ global: cu*; __cuda*; nccl*; nvml*; simulated_gpu_*; pthread_exit; local: *; };")
target_link_options(simulated_cuda PRIVATE
                    $<$<BOOL:${HAS_STATIC_RUNTIME}>:-static-libstdc++> LINKER:--gc-sections
                    LINKER:-Bsymbolic LINKER:--version-script=${PROJECT_BINARY_DIR}/simulated_gpu.map)

# NVML is opened by its own name. This empty library has that name, and dlsym() goes on to the other.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(simulated_nvml SHARED ${PROJECT_BINARY_DIR}/empty.cpp)
target_link_libraries(simulated_nvml PRIVATE -Wl,--no-as-needed simulated_cuda -Wl,--as-needed)

foreach(library IN ITEMS "simulated_cuda;cuda" "simulated_nvml;nvidia-ml")
  list(POP_FRONT library target)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${library} SUFFIX .so.1 INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulated_gpu)
endforeach()

add_custom_target(simulated_gpu DEPENDS simulated_cuda simulated_nvml)
