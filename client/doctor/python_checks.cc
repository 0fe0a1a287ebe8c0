#include <nlohmann/json.hpp>

#include "client/base/program.h"
#include "client/doctor/checks.h"
#include "client/shell/output.h"

namespace npud {
namespace {

constexpr std::chrono::seconds kImportLimit{180};
constexpr const char* kFrameworks[] = {"torch", "torch_npu", "mindspore"};

// It imports no framework, which takes seconds, and runs on any Python 3.
constexpr char kProbe[] = R"py(
import importlib.util, json, sys
def version(name):
    if not importlib.util.find_spec(name):
        return ""
    try:
        from importlib import metadata
        return metadata.version(name)
    except Exception:
        return "(version unknown)"
found = {name: version(name) for name in ("torch", "torch_npu", "mindspore")}
found.update(python=sys.version.split()[0], path=sys.executable, old=sys.version_info < (3, 8))
found["plugin"] = bool(importlib.util.find_spec("IPCMonitor"))
found["boots"] = "_npushim_boot" in sys.modules
try:
    import npushim
    found["shim"] = npushim.__version__
except Exception as error:
    found["shim_error"] = str(error)
print(json.dumps(found))
)py";

// The last line of output as a JSON object; else why there is none.
absl::StatusOr<Json> AskPython(const Row& words) {
  const auto result = RunProgram(words, kImportLimit,
                                 {{"NPUD_ENABLE", "1"}, {"NPUD_RUN", ""}, {"NPUD_CONFIG_DIR", ""}});
  if (!result.ok()) return result.status();
  const Row lines = SplitList(result->out, '\n');
  for (auto line = lines.rbegin(); result->code == 0 && line != lines.rend(); ++line) {
    if (Json answer = Json::parse(*line, nullptr, false); answer.is_object()) return answer;
  }
  return absl::UnknownError(result->LastLine());
}

Finding CheckShim(const Json& found) {
  const std::string remedy =
      "in npud's source folder, run: " + ShellQuote(found.value("path", "python3")) +
      " -m pip install .";
  if (!found.contains("shim"))
    return {"shim", Health::kFailed, found.value("shim_error", ""), remedy};
  const std::string name = "npushim " + found.value("shim", "");
  if (found.value("boots", false)) return {"shim", Health::kOk, name};
  return {"shim", Health::kFailed,
          name + " can be imported, but its npushim.pth does not run at start-up", remedy};
}

Finding CheckTorchNpu(const std::string& python) {
  const auto answer = AskPython(
      {python, "-c",
       "import json, torch, torch_npu; print(json.dumps({'on': bool(torch.npu.is_available())}))"});
  if (answer.ok() && answer->value("on", false))
    return {"torch_npu", Health::kOk, "torch.npu.is_available()"};
  return {"torch_npu", Health::kFailed,
          answer.ok() ? "torch.npu.is_available() is false" : ErrorText(answer.status()),
          "source CANN's set_env.sh, and use a torch_npu that matches PyTorch and CANN"};
}

void CheckPrivateNames(const std::string& python, const std::string& framework,
                       Findings& findings) {
  const std::string check = framework + " internals";
  const auto answer = AskPython({python, "-m", "npushim._private", framework});
  if (!answer.ok()) {
    findings.push_back({check, Health::kSkipped, "not checked: " + ErrorText(answer.status())});
    return;
  }
  const Json missing = answer->value("missing", Json::array());
  if (missing.empty())
    findings.push_back({check, Health::kOk, "all the internals that npushim uses are present"});
  for (const Json& name : missing) {
    findings.push_back({check, name.value("is_needed", false) ? Health::kFailed : Health::kWarning,
                        name.value("name", "") + " is missing, so " + name.value("without", ""),
                        "upgrade npushim, or use a version of " + framework + " that it supports"});
  }
}

}  // namespace

bool CheckPython(const std::string& python, Findings& findings) {
  const char* remedy = "activate the job's environment, or specify its Python with --python";
  const auto found = AskPython({python, "-c", kProbe});
  if (!found.ok()) {
    findings.push_back({"Python", Health::kFailed, ErrorText(found.status()), remedy});
    return false;
  }
  const std::string name = found->value("python", "") + " at " + found->value("path", "");
  if (found->value("old", false)) {
    findings.push_back({"Python", Health::kFailed, name, "npushim needs Python 3.8 or later"});
    return false;
  }
  findings.push_back({"Python", Health::kOk, name});
  Row frameworks;
  for (const std::string module : kFrameworks) {
    if (const std::string version = found->value(module, ""); !version.empty())
      frameworks.push_back(module + " " + version);
  }
  findings.push_back(frameworks.empty()
                         ? Finding{"frameworks", Health::kFailed,
                                   "neither PyTorch nor MindSpore is installed", remedy}
                         : Finding{"frameworks", Health::kOk, Join(frameworks, ", ")});
  if (!found->value("torch_npu", "").empty()) findings.push_back(CheckTorchNpu(python));
  findings.push_back(CheckShim(*found));
  for (const std::string module : kFrameworks) {
    if (found->contains("shim") && !found->value(module, "").empty())
      CheckPrivateNames(python, module, findings);
  }
  return found->value("plugin", false);
}

}  // namespace npud
