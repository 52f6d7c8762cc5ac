# Embeds the HTML report's files from FOLDER in the C++ source OUTPUT. They are declared in
# src/report/render/render.h.

include(${CMAKE_CURRENT_LIST_DIR}/string_literal.cmake)

# A content security policy needs its hashes in base 64, and CMake has only hexadecimal.
function(policy_hash text result)
  set(alphabet "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/")
  string(SHA256 hex "${text}")
  set(digits "")
  foreach(at RANGE 0 63 3)  # twelve bits at a time make two digits
    string(SUBSTRING "${hex}00" ${at} 3 bits)
    foreach(shift 6 0)
      math(EXPR value "(0x${bits} >> ${shift}) & 63")
      string(SUBSTRING ${alphabet} ${value} 1 digit)
      string(APPEND digits ${digit})
    endforeach()
  endforeach()
  string(SUBSTRING ${digits} 0 43 digits)
  set(${result} "${digits}=" PARENT_SCOPE)
endfunction()

file(READ ${FOLDER}/page.html markup)
file(READ ${FOLDER}/page.css style)
set(script "")
foreach(name units data chart tooltip controls reload)  # each uses those before it
  file(READ ${FOLDER}/${name}.js text)
  string(APPEND script "${text}\n")
endforeach()
policy_hash("${style}" style_hash)
policy_hash("${script}" script_hash)

set(source "#include \"report/render/render.h\"\n")
foreach(name markup style script style_hash script_hash)
  string_literal("${${name}}" literal)
  string(APPEND source "\nconst std::string_view lowtide::page::${name} = ${literal};\n")
endforeach()
file(WRITE ${OUTPUT} "${source}")
