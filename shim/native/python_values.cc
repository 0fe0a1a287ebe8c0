#include "shim/native/python_values.h"

namespace npud::shim {
namespace {

// Found at import, so that no later call has to run the job's import hooks.
PyObject* problem_class = nullptr;
PyObject* namespace_class = nullptr;

}  // namespace

bool PreparePythonValues(PyObject* module) {
  const Ref types(PyImport_ImportModule("types"));
  namespace_class = types ? PyObject_GetAttrString(types.get(), "SimpleNamespace") : nullptr;
  if (namespace_class == nullptr) return false;
  problem_class = PyErr_NewException("npushim._native.Problem", nullptr, nullptr);
  return problem_class != nullptr && PyObject_SetAttrString(module, "Problem", problem_class) == 0;
}

void Raise(const Problem& problem) {
  PyErr_SetObject(problem_class, ToPython(problem.text).get());
  throw PythonError();
}

void Read(PyObject* object, std::string& text) {
  Ref bytes(PyUnicode_EncodeFSDefault(object));
  if (!bytes) {  // It is no path, then, but may be the text of an error.
    PyErr_Clear();
    bytes = Checked(PyUnicode_AsEncodedString(object, "ascii", "backslashreplace"));
  }
  text.assign(PyBytes_AsString(bytes.get()), PyBytes_Size(bytes.get()));
}

void Read(PyObject* object, bool& is_set) { is_set = PyObject_IsTrue(object) > 0; }

void Read(PyObject* object, int64_t& number) {
  number = PyLong_AsLongLong(object);
  if (PyErr_Occurred() != nullptr) throw PythonError();
}

void Read(PyObject* object, ipc::State& state) {
  state = ipc::StateNamed(Read<std::string>(object)).value();
}

void Read(PyObject* object, ipc::Strings& texts) {
  for (Py_ssize_t i = 0; i < PyList_Size(object); ++i) {
    Read(PyList_GetItem(object, i), texts.emplace_back());
  }
  if (PyErr_Occurred() != nullptr) throw PythonError();
}

void Read(PyObject* object, ipc::Options& options) {
  PyObject* name = nullptr;
  PyObject* list = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(object, &at, &name, &list) != 0;) {
    for (const std::string& text : Read<ipc::Strings>(list)) {
      options.emplace_back(Read<std::string>(name), text);
    }
  }
}

Ref ToPython(const std::string& text) {
  return Checked(
      PyUnicode_DecodeFSDefaultAndSize(text.data(), static_cast<Py_ssize_t>(text.size())));
}

Ref ToPython(bool is_set) { return Ref(PyBool_FromLong(is_set ? 1 : 0)); }
Ref ToPython(int64_t number) { return Checked(PyLong_FromLongLong(number)); }
Ref ToPython(double number) { return Checked(PyFloat_FromDouble(number)); }

Ref ToPython(ipc::State state) { return ToPython(std::string(NameOf(state))); }

Ref ToPython(const ipc::Strings& texts) {
  Ref list = Checked(PyList_New(0));
  for (const std::string& text : texts) {
    if (PyList_Append(list.get(), ToPython(text).get()) != 0) throw PythonError();
  }
  return list;
}

Ref ToPython(const ipc::Options& options) {
  Ref dict = Checked(PyDict_New());
  for (const auto& [name, text] : options) {
    const Ref key = ToPython(name);
    PyObject* list = PyDict_GetItem(dict.get(), key.get());
    const int result =
        list != nullptr ? PyList_Append(list, ToPython(text).get())
                        : PyDict_SetItem(dict.get(), key.get(), ToPython(ipc::Strings{text}).get());
    if (result != 0) throw PythonError();
  }
  return dict;
}

Ref ToNamespace(PyObject* dict) {
  return Checked(PyObject_Call(namespace_class, Checked(PyTuple_New(0)).get(), dict));
}

}  // namespace npud::shim
