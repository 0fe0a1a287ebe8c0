#include "ipc/status_page.h"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <new>

#include "ipc/sealed_memory.h"

namespace npud::ipc {
namespace {

constexpr size_t kPageBytes = 4096;
constexpr double kCodesPerDoubling = 7;
static_assert(sizeof(StatusPage) <= kPageBytes);
static_assert(std::atomic<int64_t>::is_always_lock_free);

}  // namespace

void PageUnmapper::operator()(const StatusPage* page) const {
  munmap(const_cast<StatusPage*>(page), kPageBytes);
}

uint8_t SizeCode(uint64_t size) {
  if (size == 0) return 0;
  const double code = 1 + std::round(kCodesPerDoubling * std::log2(static_cast<double>(size)));
  return static_cast<uint8_t>(std::min<double>(code, UINT8_MAX));
}

double SizeOf(uint8_t code) { return code == 0 ? 0 : std::exp2((code - 1) / kCodesPerDoubling); }

std::vector<double> StepSecondsUpTo(const StatusPage& page, uint64_t end, uint64_t most) {
  std::vector<double> seconds;
  for (uint64_t i = end - std::min({end, most, StatusPage::kTimedSteps}); i != end; ++i) {
    seconds.push_back(page.step_us[i % StatusPage::kTimedSteps] / 1e6);
  }
  return seconds;
}

OwnedPage CreateStatusPage() {
  UniqueFd fd = CreateSealedMemory("npushim", kPageBytes);
  if (!fd) return {};
  void* memory = mmap(nullptr, kPageBytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd.get(), 0);
  if (memory == MAP_FAILED) return {};
  OwnedPage owned{std::move(fd)};
  owned.page.reset(new (memory) StatusPage);
  return owned;
}

PageView MapStatusPage(int fd) {
  if (!IsSealedMemory(fd, kPageBytes)) return nullptr;
  void* memory = mmap(nullptr, kPageBytes, PROT_READ, MAP_SHARED, fd, 0);
  return PageView(memory == MAP_FAILED ? nullptr : static_cast<const StatusPage*>(memory));
}

}  // namespace npud::ipc
