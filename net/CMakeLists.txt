add_library(npud_net STATIC stream.cc tcp.cc)
target_link_libraries(npud_net PUBLIC npud_certs)
