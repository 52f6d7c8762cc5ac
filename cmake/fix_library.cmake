# The library that the probe loads into a job under --fix.

file(GLOB fix_library_sources CONFIGURE_DEPENDS src/fix_library/*.cpp)
add_library(lowtide_fix SHARED ${fix_library_sources})
target_include_directories(lowtide_fix PRIVATE src)
target_link_libraries(lowtide_fix PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# It is loaded before torch, so it must not bring a libstdc++ older than torch's, nor export any
# part of its own.
file(CONFIGURE OUTPUT fix_library.map CONTENT "{ global: _ZN3c10*; lowtide_*; local: *; };")
target_link_options(lowtide_fix PRIVATE
                    $<$<BOOL:${HAS_STATIC_RUNTIME}>:-static-libstdc++> LINKER:--gc-sections
                    LINKER:--version-script=${PROJECT_BINARY_DIR}/fix_library.map)

add_dependencies(lowtide lowtide_fix)
