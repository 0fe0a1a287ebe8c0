add_library(npud_base STATIC json_check.cc text.cc text_file.cc)
