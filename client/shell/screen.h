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

  // The key that the user has typed within that time, in lower case, or 0. It is 'q' if the
  // terminal has gone.
  char AwaitKey(std::chrono::milliseconds time) const;
};

}  // namespace npud
