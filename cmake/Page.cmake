# Puts the report's styles and scripts into its page, and the page into the library as bytes.
# A line of page.html that reads <!-- NAME.css --> or <!-- NAME.js --> is replaced by that file.
function(weft_embed_page target)
  set(folder ${PROJECT_SOURCE_DIR}/src/report/page)
  file(GLOB parts RELATIVE ${folder} ${folder}/*.css ${folder}/*.js)
  file(READ ${folder}/page.html page)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/page.html)
  foreach(part IN LISTS parts)
    file(READ ${folder}/${part} text)
    string(REPLACE "<!-- ${part} -->\n" "${text}" page "${page}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/${part})
  endforeach()
  string(HEX "${page}" digits)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${digits}")
  file(CONFIGURE OUTPUT generated/page_template.c
    CONTENT "const unsigned char wf_page_template[] = {${bytes}0};\n")
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated/page_template.c)
endfunction()
