#pragma once

#include <dlfcn.h>

#include <string>

namespace npud::shim {

// An exported name of the PyTorch that is loaded, or null. A mangled name spells out the arguments
// and the string ABI, so a PyTorch that differs in either has no such symbol.
template <typename Pointer>
Pointer TorchSymbol(const std::string& name) {
  void* library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return nullptr;
  void* symbol = dlsym(library, name.c_str());
  dlclose(library);
  return reinterpret_cast<Pointer>(symbol);
}

}  // namespace npud::shim
