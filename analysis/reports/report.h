// What an analysis has to say, in a form that each writer can show. All of its text is plain text.
#pragma once

#include <array>

#include "analysis/model/profile.h"
#include "analysis/why/why.h"

namespace npud::analysis {

struct Table {
  std::string title;  // Also its sheet's name.
  std::vector<std::string> columns;
  std::vector<Json> rows;    // Arrays of strings, numbers and nulls.
  size_t terminal_rows = 0;  // How many of them the terminal shows.
};

// One stacked bar for each rank: its mean step, in ms.
struct RankBar {
  int64_t rank = 0;
  double computing = 0;
  double exposed = 0;
  double free = 0;
  bool is_slow = false;
};

enum class Use : char { kFree, kComputing, kExposed };
// A step in equal slices, each with its main use.
using Strip = std::array<Use, 96>;

struct StepTimeline {
  struct Row {
    int64_t rank = 0;
    double ms = 0;
    Strip strip{};
  };
  int32_t step = kNoStep;
  size_t rank_count = 0;  // The rows may be only some of them.
  std::vector<Row> rows;
};

struct Link {
  int64_t from = 0;
  int64_t to = 0;
  std::string transport;
  double megabytes = 0;
  double ms = 0;
  double usual_bandwidth = 0;  // Of links like it, in GB/s.

  double bandwidth() const { return ms > 0 ? megabytes / ms : 0; }
  double share_of_usual() const { return usual_bandwidth > 0 ? bandwidth() / usual_bandwidth : 1; }
};

struct Report {
  std::string title;
  std::string subtitle;                // For a page.
  std::vector<std::string> headlines;  // Each may have further lines, which explain its first.
  std::vector<Table> tables;
  std::vector<std::string> notes;
  std::vector<std::string> conclusions;  // Like headlines, but a terminal has them last.
  std::vector<RankBar> bars;
  why::HeatMap heat_map;
  StepTimeline timeline;
  std::vector<Link> links;
  std::vector<std::pair<std::string, double>> differences_ms;
  Json json = Json::object();
  std::vector<std::string> files;  // Those that were written.
};

inline Json OrNull(const std::optional<int64_t>& value) { return value ? Json(*value) : Json(); }

// A cell as people read it.
std::string CellText(const Json& cell);

// The head and the title of a page.
std::string PageStart(const std::string& title);
// What follows that.
std::string ReportHtml(const Report& report);

// These add the file to the report's. A file appears only once it is whole.
void WriteTextFile(const std::string& path, const std::string& text, Report& report);
void WriteHtml(const std::string& path, Report& report);
void WriteWorkbook(const std::string& path, Report& report);

// A file under a temporary name, which is removed unless it is published. One at a time.
class DraftFile {
 public:
  explicit DraftFile(std::string path);
  DraftFile(const DraftFile&) = delete;
  ~DraftFile();

  // For the handler of a signal that ends the process.
  static void RemoveUnpublished();

  const std::string& name() const { return draft_; }
  void Publish(Report& report);
  [[noreturn]] void Fail(const std::string& cause) const;

 private:
  std::string path_;
  std::string draft_;
};

// "20261225140501", in local time.
std::string Timestamp();

}  // namespace npud::analysis
