#include "shim/native/utilities.h"

#include <unistd.h>

#include "common/base/json_check.h"
#include "common/base/text.h"
#include "common/request/config_file.h"
#include "ipc/codec.h"
#include "ipc/launch.h"
#include "ipc/local_socket.h"
#include "shim/native/folder_check.h"
#include "shim/native/own_request.h"
#include "shim/native/python_threads.h"
#include "shim/native/resources.h"

namespace npud::shim {
namespace {

template <typename T>
T OnlyArgument(PyObject* arguments) {
  PyObject* object = nullptr;
  Parse(arguments, "O", &object);
  return Read<T>(object);
}

struct Launch : ipc::Launch {
  void Fields(auto visit) {
    visit("rank", rank);
    visit("world_size", world_size);
    visit("scheduler_job", scheduler_job);
    visit("rendezvous", rendezvous);
    visit("is_namespaced", is_namespaced);
    visit("program", program);
    visit("is_launcher", is_launcher);
  }
};

Launch ReadOwnLaunch(PyObject* arguments) {
  std::vector<std::string> environment;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    environment.emplace_back(*entry);
  }
  return {ipc::ReadLaunch(environment, OnlyArgument<ipc::Strings>(arguments))};
}

bool IsLocal(PyObject* arguments) {
  return ipc::IsLocalRendezvous(OnlyArgument<std::string>(arguments));
}

bool IsFinalState(PyObject* arguments) { return IsFinal(OnlyArgument<ipc::State>(arguments)); }

std::string DefaultOf(PyObject* arguments) {
  return request::OptionSet(request::TraceTable()).Text(OnlyArgument<std::string>(arguments));
}

OwnRequest ReadOwnOptions(PyObject* arguments) {
  return OrRaise(ReadOptions(OnlyArgument<ipc::Options>(arguments)));
}

OwnRequest ReadOwnConfig(PyObject* arguments) {
  PyObject* entries = nullptr;
  int is_mindspore = 0;
  Parse(arguments, "Op", &entries, &is_mindspore);
  return OrRaise(ReadConfigEntries(Read<ipc::Options>(entries), is_mindspore != 0));
}

PyObject* TidyConfig(PyObject* arguments) {
  const char* text = nullptr;
  Py_ssize_t size = 0;
  Parse(arguments, "s#", &text, &size);
  const std::string tidy = request::TidyConfigText({text, static_cast<size_t>(size)});
  return PyUnicode_FromStringAndSize(tidy.data(), static_cast<Py_ssize_t>(tidy.size()));
}

template <typename Typed>
bool Send(PyObject* arguments, PyObject* keywords) {
  int socket = -1;
  int attachment = -1;
  Parse(arguments, "i|i", &socket, &attachment);
  const ipc::Message message = ToMessage(FromKeywords<Typed>(keywords));
  return ipc::Send(socket, message, attachment) == ipc::Transfer::kDone;
}

bool IsTaken(PyObject* arguments) {
  const char* bytes = nullptr;
  Py_ssize_t size = 0;
  Parse(arguments, "y#", &bytes, &size);
  const auto answer = ipc::Message::Decode({bytes, static_cast<size_t>(size)});
  return answer && ipc::As<ipc::Taken>(*answer);
}

double SecondsIn(PyObject* arguments) {
  return OrRaise(ParseSeconds(OnlyArgument<std::string>(arguments)));
}

void StartThread(PyObject* arguments) {
  PyObject* function = nullptr;
  Parse(arguments, "O", &function);
  StartWithGil([function] {
    PyObject* result = PyObject_CallObject(function, nullptr);
    result != nullptr ? Py_DecRef(result) : PyErr_WriteUnraisable(function);
    Py_DecRef(function);
  });
  Py_IncRef(function);  // The thread is still waiting for the GIL.
}

void SkipEarlierExitHandlers(PyObject*) {
  const auto leave = [](int status, void*) {
    std::fflush(nullptr);
    _exit(status);
  };
  on_exit(leave, nullptr);  // Handlers run newest first.
}

void PrepareFolder(PyObject* arguments) {
  const auto path = OnlyArgument<std::string>(arguments);
  OrRaise(WithoutGil([&] { return PrepareOutputFolder(path, {}); }));
}

void CheckFolder(PyObject* arguments) {
  const auto path = OnlyArgument<std::string>(arguments);
  OrRaise(WithoutGil([&] { return FolderCheck(path, {}, {}).Take(); }));
}

template <auto read>
int64_t OfPath(PyObject* arguments) {
  const auto path = OnlyArgument<std::string>(arguments);
  return WithoutGil([&] { return read(path); });
}

int64_t FreeDiskBytes(const std::string& path) { return ReadDisk(path).free_bytes; }

int64_t FreeMemory(PyObject*) { return FreeMemoryBytes(); }

PyObject* CheckJsonFile(PyObject* arguments) {
  int fd = -1;
  PyObject* list = nullptr;
  Parse(arguments, "iO", &fd, &list);
  const auto prefixes = Read<ipc::Strings>(list);
  const JsonCheck check = WithoutGil([&] { return CheckJson(fd, prefixes); });
  const Ref counts = Checked(PyList_New(0));
  for (const int64_t count : check.counts) {
    PyList_Append(counts.get(), ToPython(count).get());
  }
  return Py_BuildValue("LO", check.valid ? -1LL : check.bytes_read, counts.get());
}

}  // namespace

bool AddUtilities(PyObject* module) {
  static PyMethodDef methods[] = {
      Method<ReadOwnLaunch>("read_launch"),
      Method<IsLocal>("is_local_rendezvous"),
      Method<IsFinalState>("is_final"),
      Method<DefaultOf>("default_of"),
      Method<ReadOwnOptions>("read_options"),
      Method<ReadOwnConfig>("read_config"),
      Method<TidyConfig>("tidy_config"),
      Method<Send<ipc::File>>("send_file"),
      Method<Send<ipc::End>>("send_end"),
      Method<Send<ipc::Report>>("send_verdict"),
      Method<IsTaken>("is_taken"),
      Method<SecondsIn>("parse_seconds"),
      Method<StartThread>("start_thread"),
      Method<SkipEarlierExitHandlers>("skip_earlier_exit_handlers"),
      Method<PrepareFolder>("prepare_folder"),
      Method<CheckFolder>("check_folder"),
      Method<OfPath<TreeBytes>>("tree_bytes"),
      Method<OfPath<FreeDiskBytes>>("free_disk"),
      Method<FreeMemory>("free_memory"),
      Method<CheckJsonFile>("check_json"),
      {},
  };
  return PyModule_AddFunctions(module, methods) == 0;
}

}  // namespace npud::shim
