#include "analysis/why/stacks.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <map>

namespace npud::why {
namespace {

constexpr size_t kMaxWhereFrames = 8;

bool HasAny(const std::string& text, std::initializer_list<const char*> parts) {
  return std::ranges::any_of(parts,
                             [&](const char* part) { return absl::StrContains(text, part); });
}

bool IsAny(const std::string& text, std::initializer_list<const char*> words) {
  return std::ranges::any_of(words, [&](const char* word) { return text == word; });
}

}  // namespace

// Only the frameworks' own files and the standard names of their operations are known here.
uint32_t Stacks::MarksOf(const std::string& name, const std::string& file) {
  uint32_t marks = 0;
  if (HasAny(file, {"/torch/utils/data/", "/mindspore/dataset/", "/torchdata/", "/webdataset/",
                    "/datasets/iterable_dataset.py", "/datasets/arrow_dataset.py"})) {
    marks |= kLoader;
  }
  if (HasAny(file, {"/torch/serialization.py", "/torch/distributed/checkpoint/", "/safetensors/",
                    "/mindspore/train/serialization.py", "/dist_checkpointing/"})) {
    marks |= kCheckpoint;
  }
  if (HasAny(file, {"/torch/_dynamo/convert_frame.py", "/torch/_inductor/compile_fx.py",
                    "/triton/compiler/"}) ||
      (name == "compile" && HasAny(file, {"/mindspore/"}))) {
    marks |= kCompiler;
  }
  const bool is_c10d = HasAny(file, {"/torch/distributed/distributed_c10d.py"});
  if (is_c10d && IsAny(name, {"_object_to_tensor", "_tensor_to_object"}))
    return kLibrary | kPickling;
  if (HasAny(file, {"/vllm/distributed/device_communicators/shm_broadcast.py"}) ||
      (HasAny(file, {"/ray/_private/worker.py"}) && IsAny(name, {"get", "get_objects", "wait"}))) {
    marks |= kProcessWait | kCollective;
  }
  if (name.ends_with("synchronize")) marks |= kSynchronization | kCollective;
  if (HasAny(file, {"/torch/nn/modules/module.py", "/torch/autograd/", "/mindspore/nn/cell.py"}))
    marks |= kModel;
  if (is_c10d || HasAny(file, {"/torch/distributed/_functional_collectives",
                               "/vllm/distributed/communication_op.py", "/mindspore/communication/",
                               "/mindspore/mint/distributed/", "/deepspeed/comm/", "/horovod/",
                               "/p2p_communication.py"})) {
    marks |= kCollective;
  }
  if ((is_c10d && IsAny(name, {"send", "recv", "isend", "irecv", "batch_isend_irecv"})) ||
      HasAny(file, {"/torch/distributed/pipelining/", "/p2p_communication.py",
                    "/deepspeed/runtime/pipe/"})) {
    marks |= kPipeline;
  }
  if (HasAny("_" + name + "_", {"_wait_", "_sync_", "_synchronize_", "_barrier_", "_asnumpy_"})) {
    marks |= kNamedWait;
  }
  if (HasAny(file, {"-packages/", "/lib/python", "/lib64/python", "<frozen ", "<npushim>"})) {
    marks |= kLibrary;
    if (HasAny(file, {"/threading.py", "/queue.py", "/selectors.py", "/multiprocessing/",
                      "/concurrent/futures/"})) {
      marks |= kLibraryWait;
    }
  }
  return marks;
}

int32_t Stacks::AddFunction(const std::string& name, const std::string& file) {
  const uint32_t marks = MarksOf(name, file);
  const auto [known, is_new] = function_ids_.try_emplace(
      std::pair(name, absl::StrCat(marks, file.substr(file.rfind('/') + 1))), functions_.size());
  if (is_new) functions_.push_back({name, file, marks});
  return known->second;
}

StackId Stacks::AddNode(StackId parent, int32_t function, int32_t line) {
  const auto [known, is_new] =
      node_ids_.try_emplace(std::tuple(parent, function, line), nodes_.size());
  if (!is_new) return known->second;
  const uint32_t own = functions_[function].marks;
  uint32_t inherited = nodes_[parent].marks & (kLibraryWait - 1);
  // The job's own code, called back from a collective or from a function that is named for a wait.
  if ((own & kLibrary) == 0 || (own & kPickling) != 0)
    inherited &= ~(kCollective | kNamedWait | kProcessWait);
  const StackId place =
      places_.try_emplace(std::pair(parent, function), known->second).first->second;
  nodes_.push_back({parent, function, line, place, own | inherited});
  return known->second;
}

std::vector<StackId> Stacks::Add(const v1::Record& record) {
  std::vector<StackId> ids = {0};
  absl::flat_hash_map<std::pair<int32_t, int32_t>, int32_t> functions;
  const auto text = [&](int32_t index) {
    return index >= 0 && index < record.texts_size() ? record.texts(index) : "?";
  };
  for (int at = 0; at + 3 < record.frames_size(); at += 4) {
    const int32_t* frame = record.frames().data() + at;
    const auto [function, is_new] = functions.try_emplace(std::pair(frame[1], frame[2]), 0);
    if (is_new) function->second = AddFunction(text(frame[1]), text(frame[2]));
    const StackId parent = frame[0] >= 0 && frame[0] < std::ssize(ids) ? ids[frame[0]] : 0;
    ids.push_back(AddNode(parent, function->second, frame[3]));
  }
  return ids;
}

Reading Stacks::Read(StackId stack, v1::Activity activity, bool has_accelerator) const {
  const uint32_t marks = nodes_[stack].marks;
  const auto known = [](Cause cause) { return Reading{Waiting::kNever, cause}; };
  if (activity == v1::ACTIVITY_GARBAGE_COLLECTION) return known(Cause::kGarbageCollection);
  if (activity == v1::ACTIVITY_GIL) return known(Cause::kGilContention);
  if ((marks & kCollective) != 0) return {Waiting::kCertain};
  if ((marks & kCompiler) != 0) return known(Cause::kCompilation);
  if (activity == v1::ACTIVITY_FILE || (marks & kCheckpoint) != 0) return known(Cause::kStorage);
  if ((marks & kLoader) != 0) return known(Cause::kDataLoader);
  if (activity == v1::ACTIVITY_PAGING) return known(Cause::kMemory);
  // A host that waits for its device spins in whichever operator synchronises.
  if (has_accelerator && activity != v1::ACTIVITY_PYTHON && activity != v1::ACTIVITY_SLEEP &&
      activity != v1::ACTIVITY_INPUT && (marks & kLibraryWait) == 0) {
    return {Waiting::kCertain};
  }
  if (activity == v1::ACTIVITY_LOCK && (marks & kLibraryWait) == 0)
    return {Waiting::kAlmostCertain, Cause::kHostCode};
  if (activity == v1::ACTIVITY_LOCK || activity == v1::ACTIVITY_INPUT ||
      (marks & kNamedWait) != 0) {
    return {Waiting::kLikely, Cause::kHostCode};
  }
  if (activity == v1::ACTIVITY_UNKNOWN) return {Waiting::kLikely};
  return {Waiting::kUnlikely, activity == v1::ACTIVITY_NATIVE ? Cause::kCompute : Cause::kHostCode};
}

StackId Stacks::Hottest(const TimeByStack& times) const {
  std::map<StackId, double, std::greater<>> inclusive(times.begin(), times.end());
  std::map<StackId, std::vector<StackId>> children;
  for (const auto& [stack, time] : inclusive) {
    if (stack == 0) break;
    inclusive[nodes_[stack].parent] += time;
    children[nodes_[stack].parent].push_back(stack);
  }
  const double most = (inclusive[0] - (times.contains(0) ? times.at(0) : 0)) / 2;
  // A function's lines count together on the way down.
  std::vector<StackId> level = {0};
  while (most > 0) {
    std::map<int32_t, std::pair<double, std::vector<StackId>>> callees;
    for (const StackId caller : level) {
      for (const StackId child : children[caller]) {
        callees[nodes_[child].function].first += inclusive[child];
        callees[nodes_[child].function].second.push_back(child);
      }
    }
    const auto best =
        std::ranges::max_element(callees, {}, [](auto& each) { return each.second.first; });
    if (best == callees.end() || best->second.first < most) break;
    level = best->second.second;
  }
  return std::ranges::max(level, {}, [&](StackId stack) { return inclusive[stack]; });
}

std::string Stacks::Frame(StackId stack) const {
  if (stack == 0) return "an unknown place";
  const Function& function = functions_[nodes_[stack].function];
  const int32_t line = nodes_[stack].line;
  return absl::StrCat(function.name, " (", function.file, ":", line > 0 ? absl::StrCat(line) : "?",
                      ")");
}

std::vector<std::string> Stacks::Where(StackId stack) const {
  // Every layer is called through these.
  while (stack != 0 && functions_[nodes_[stack].function].name.ends_with("_call_impl"))
    stack = nodes_[stack].parent;
  std::vector<std::string> own;
  std::vector<std::string> all;
  for (StackId at = stack; at != 0 && own.size() < kMaxWhereFrames; at = nodes_[at].parent) {
    if (all.size() < kMaxWhereFrames) all.push_back(Frame(at));
    if (at == stack || (nodes_[at].marks & kLibrary) == 0) own.push_back(Frame(at));
  }
  // A job that is installed as a package has no frames outside libraries.
  return own.size() > 1 ? own : all;
}

std::vector<FlameNode> Stacks::Flames(const TimeByStack& times, const TimeByStack& usual) const {
  std::map<StackId, std::pair<double, double>, std::greater<>> inclusive = {{0, {}}};
  for (const auto& [stack, time] : times) inclusive[stack].first = time;
  for (const auto& [stack, time] : usual) inclusive[stack].second = time;
  for (const auto& [stack, time] : inclusive) {
    if (stack == 0) break;
    inclusive[nodes_[stack].parent].first += time.first;
    inclusive[nodes_[stack].parent].second += time.second;
  }
  std::vector<FlameNode> flames;
  std::map<StackId, size_t> index;
  for (auto each = inclusive.rbegin(); each != inclusive.rend(); ++each) {
    const auto& [stack, time] = *each;
    index[stack] = flames.size();
    flames.push_back(
        {index[nodes_[stack].parent], stack == 0 ? "all" : Frame(stack), time.first, time.second});
  }
  return flames;
}

}  // namespace npud::why
