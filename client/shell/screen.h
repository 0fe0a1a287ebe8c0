#pragma once

#include <chrono>

#include "client/shell/output.h"

namespace npud {

// The whole terminal, for as long as it exists. A signal that ends or suspends the process gives
// the terminal back first. One at a time.
class Screen {
 public:
  Screen();
  ~Screen();

  struct Size {
    size_t width = 80;
    size_t height = 24;
  };
  Size size() const;
  void Draw(const Row& lines) const;

  // Returns true if the user has typed q, or the terminal has gone, within that time.
  bool AwaitQuit(std::chrono::milliseconds time) const;
};

}  // namespace npud
