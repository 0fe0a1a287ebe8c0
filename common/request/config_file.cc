#include "common/request/config_file.h"

#include <algorithm>

namespace npud::request {
namespace {

// The keys that tell the dialects apart.
constexpr char kTorchNpuKeys[] = "active, warmup, prof_dir, is_rank, experimental_config, metadata";
constexpr char kMindSporeKeys[] = "stop_step, analyse_mode, prof_path, parallel_strategy";
constexpr char kWholeRunKeys[] = "start, start_profile";
// The vendors have these, and npud has no such option.
constexpr char kUnsupportedKeys[] =
    "metadata, record_op_args, parallel_strategy, data_process, hbm_ddr, pcie, sync_enable";

struct Codes {
  const char* key;
  int64_t first;
  const char* values;  // Separated by spaces, from the code `first` on.
};

// MindSpore's.
constexpr Codes kCodes[] = {
    {"profiler_level", -1, "Level_none Level0 Level1 Level2"},
    {"aic_metrics", -1,
     "AiCoreNone PipeUtilization ArithmeticUtilization Memory MemoryL0 MemoryUB "
     "ResourceConflictRatio L2Cache MemoryAccess"},
    {"activities", 0, "CPU,NPU CPU NPU"},
    {"export_type", 0, "text db text,db"},
    {"analyse_mode", -1, "false false true"},
};

bool IsAmong(const std::string& key, const char* keys) {
  const std::vector<std::string> names = SplitList(keys);
  return std::any_of(names.begin(), names.end(), [&](const std::string& name) {
    return FoldWord(name) == FoldWord(key.substr(0, key.find('.')));
  });
}

class Reader {
 public:
  Expected<ConfigFile> Read(const ConfigEntries& entries, Dialect fallback) {
    for (const auto& [key, text] : entries) {
      if (IsAmong(key, kTorchNpuKeys)) has_torch_npu_key_ = true;
      if (IsAmong(key, kMindSporeKeys)) has_mindspore_key_ = true;
      if (IsAmong(key, kWholeRunKeys)) whole_run_ = true;
      if (const auto read = ReadEntry(key, text); !read.ok()) {
        return Problem{"\"" + Printable(key.substr(0, 100)) + "\": " + read.error()};
      }
    }
    config_.dialect = whole_run_           ? Dialect::kWholeRun
                      : stop_step_         ? Dialect::kMindSpore
                      : has_torch_npu_key_ ? Dialect::kTorchNpu
                      : has_mindspore_key_ ? Dialect::kMindSpore
                                           : fallback;
    if (const auto set = SetWindow(); !set.ok()) return set.problem();
    if (is_rank_ == false) config_.selector.Erase("rank_list");
    if (is_rank_ == true && !config_.selector.Has("rank_list")) {
      return Problem{R"("rank_list": it is empty, though "is_rank" is true)"};
    }
    return std::move(config_);
  }

 private:
  template <typename T>
  static Expected<void> Keep(const Expected<T>& parsed, std::optional<T>& slot) {
    if (!parsed.ok()) return parsed.problem();
    slot = *parsed;
    return {};
  }

  Expected<void> ReadEntry(std::string key, std::string text) {
    if (IsAmong(key, "experimental_config")) key.erase(0, key.find('.') + 1);
    for (const Codes& codes : kCodes) {
      const Expected<int64_t> code = ParseInteger(text);
      if (!IsAmong(key, codes.key) || !code.ok()) continue;
      const std::vector<std::string> values = SplitList(codes.values, ' ');
      const int64_t last = codes.first + static_cast<int64_t>(values.size()) - 1;
      if (*code < codes.first || *code > last) {
        return IsNot(text,
                     "a code from " + std::to_string(codes.first) + " to " + std::to_string(last));
      }
      text = values[*code - codes.first];
    }
    if (IsAmong(key, kUnsupportedKeys)) {
      if (const Expected<bool> on = ParseBool(text); !on.ok() || *on) {
        config_.warnings.push_back("\"" + Printable(key) +
                                   "\" is ignored: npud has no such option");
      }
      return {};
    }
    if (IsAmong(key, "start_step")) return Keep(ParseInteger(text), start_step_);
    if (IsAmong(key, "stop_step")) return Keep(ParseInteger(text), stop_step_);
    if (IsAmong(key, "is_rank")) return Keep(ParseBool(text), is_rank_);
    if (IsAmong(key, "start")) return Keep(ParseBool(text), start_);
    if (IsAmong(key, "start_profile")) return Keep(ParseBool(text), start_profile_);
    if (IsAmong(key, "rank_list"))
      return text.empty() ? Expected<void>() : config_.selector.Set(key, text);
    return ReadOption(key, text);
  }

  Expected<void> ReadOption(const std::string& key, const std::string& text) {
    OptionSet& trace = config_.trace;
    if (text.empty() && IsAmong(key, "host_sys, export_type, activities")) return {};
    if (IsAmong(key, "active")) return trace.Set("iterations", text);
    if (IsAmong(key, "analyse_mode")) return trace.Set("async_mode", text);
    // For MindSpore, "./" stands for no choice.
    if (IsAmong(key, "prof_path") && text == "./") return {};
    if (IsAmong(key, "prof_dir, prof_path, output_path")) return trace.Set("log_file", text);
    if (IsAmong(key, "mstx, msprof_tx")) {
      const bool is_on = trace.IsOn("msprof_tx") && ParseBool(text).ok();
      return trace.Set("msprof_tx", is_on ? "true" : text);
    }
    if (IsAmong(key, "export_type") && SplitList(text).size() == 2) {
      for (const std::string& type : SplitList(text)) {
        if (auto set = trace.Set(key, type); !set.ok()) return set;
      }
      return trace.Set(key, "Text");  // Which writes the database too.
    }
    return trace.Set(key, text);
  }

  Expected<void> SetWindow() {
    OptionSet& trace = config_.trace;
    if (config_.dialect == Dialect::kWholeRun) {
      if (start_ != true) config_.why_off = R"("start" is not true)";
      if (start_profile_ == false) config_.why_off = R"("start_profile" is false)";
      return trace.Has("analyse") ? Expected<void>() : trace.Set("analyse", "true");
    }
    const bool mindspore = config_.dialect == Dialect::kMindSpore;
    const int64_t off = mindspore ? -1 : 0;
    int64_t start = start_step_.value_or(off);
    if (start < -1 || start > 1'000'000'000'000)
      return Problem{R"("start_step": it must be -1 or more)"};
    if (start == off)
      config_.why_off = "\"start_step\" is " + std::to_string(off) + ", which means off";
    if (mindspore) {
      if (stop_step_ && trace.Has("iterations")) {
        return Problem{
            R"("stop_step" is for MindSpore and "active" is for torch_npu; use only one)"};
      }
      if (start != off && stop_step_ == -1)
        config_.why_off = R"("stop_step" is -1, which means off)";
      if (config_.why_off) return {};
      const int64_t stop = stop_step_.value_or(-1);
      if (stop < start || stop - start >= 1'000'000'000) {
        return Problem{
            R"("stop_step": it is the last step captured, so it must be "start_step" or more)"};
      }
      auto set = trace.Set("iterations", std::to_string(stop - start + 1));
      return set.ok() ? trace.Set("start_step", std::to_string(start)) : set;
    }
    if (config_.why_off) return {};
    // torch_npu's warm-up begins at start_step.
    if (start > 0) start += trace.Integer("warmup");
    const bool has_length = trace.Has("iterations") || trace.Has("duration_ms");
    auto set = trace.Set("start_step", std::to_string(start));
    return set.ok() && !has_length ? trace.Set("iterations", "1") : set;
  }

  ConfigFile config_;
  bool has_torch_npu_key_ = false;
  bool has_mindspore_key_ = false;
  bool whole_run_ = false;
  std::optional<int64_t> start_step_;
  std::optional<int64_t> stop_step_;
  std::optional<bool> is_rank_;
  std::optional<bool> start_;
  std::optional<bool> start_profile_;
};

}  // namespace

std::string TidyConfigText(const std::string& text) {
  std::string tidy;
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    end = std::min(text.find('"', at), text.size());
    std::string bare = ReplaceAll(Lower(PlainSpaces(text.substr(at, end - at))), "none", "null");
    for (size_t i = 0; i < bare.size(); ++i) {
      const size_t next = bare[i] == ',' ? bare.find_first_not_of(" \t\r\n", i + 1) : bare.size();
      if (next < bare.size() && (bare[next] == '}' || bare[next] == ']')) bare[i] = ' ';
    }
    const size_t quote = end;
    while (++end < text.size() && text[end] != '"') end += text[end] == '\\' ? 1 : 0;
    end = std::min(end + 1, text.size());
    tidy += bare + text.substr(quote, end - quote);
  }
  return tidy;
}

Expected<ConfigFile> ReadConfig(const ConfigEntries& entries, Dialect fallback) {
  return Reader().Read(entries, fallback);
}

}  // namespace npud::request
