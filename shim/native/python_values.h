// Passes values and errors between C++ and Python. Everything here needs the GIL.
//
// A struct with a Fields method comes from keyword arguments, and goes to a SimpleNamespace. The
// names are its keys; a list's is in the plural.
#pragma once

#include <Python.h>

#include <exception>
#include <memory>

#include "common/base/expected.h"
#include "ipc/protocol.h"

namespace npud::shim {

// Thrown where a Python exception is already set.
struct PythonError {};

struct Decref {
  // During shutdown, Python ends a thread by unwinding its stack, without the GIL.
  void operator()(PyObject* object) const {
    if (Py_IsInitialized() != 0) Py_DecRef(object);
  }
};
using Ref = std::unique_ptr<PyObject, Decref>;

inline Ref Checked(PyObject* object) {
  if (object == nullptr) throw PythonError();
  return Ref(object);
}

// Python's headers from 3.12 on treat None as immortal, which it is not in 3.8.
inline PyObject* None() {
  Py_IncRef(Py_None);
  return Py_None;
}

void Parse(PyObject* arguments, const char* format, auto... outputs) {
  if (PyArg_ParseTuple(arguments, format, outputs...) == 0) throw PythonError();
}

// Adds the exception class Problem to the module. Returns false with a Python exception set.
bool PreparePythonValues(PyObject* module);
[[noreturn]] void Raise(const Problem& problem);

template <typename T>
T OrRaise(Expected<T> result) {
  if (!result.ok()) Raise(result.problem());
  return std::move(*result);
}

// Text is in the file system's encoding, which lets any path make the round trip.
void Read(PyObject* object, std::string& text);
void Read(PyObject* object, bool& is_set);
void Read(PyObject* object, int64_t& number);
void Read(PyObject* object, ipc::State& state);
void Read(PyObject* object, ipc::Strings& texts);
void Read(PyObject* object, ipc::Options& options);  // A dict of lists.
template <typename T>
void Read(PyObject* object, std::optional<T>& value) {
  Read(object, value.emplace());
}
template <typename T>
T Read(PyObject* object) {
  T value{};
  Read(object, value);
  return value;
}

Ref ToPython(const std::string& text);
Ref ToPython(bool is_set);
Ref ToPython(int64_t number);
Ref ToPython(double number);
Ref ToPython(ipc::State state);
Ref ToPython(const ipc::Strings& texts);
Ref ToPython(const ipc::Options& options);
Ref ToNamespace(PyObject* dict);

template <typename T>
std::string AttributeName(std::string key, const T&) {
  if (!std::is_same_v<T, ipc::Strings> && !std::is_same_v<T, ipc::Options>) return key;
  return key.ends_with('y') ? key.substr(0, key.size() - 1) + "ies" : key + "s";
}

template <typename T>
Ref ToPython(const std::optional<T>& value);

template <typename T>
requires std::is_aggregate_v<T> Ref ToPython(T value) {
  const Ref dict = Checked(PyDict_New());
  value.Fields([&](const char* key, const auto& field) {
    const std::string name = AttributeName(key, field);
    if (PyDict_SetItemString(dict.get(), name.c_str(), ToPython(field).get()) != 0) {
      throw PythonError();
    }
  });
  return ToNamespace(dict.get());
}

template <typename T>
Ref ToPython(const std::optional<T>& value) {
  return value ? ToPython(*value) : Ref(None());
}

// None is the same as leaving a keyword out.
template <typename T>
T FromKeywords(PyObject* keywords) {
  T value{};
  if (keywords == nullptr) return value;
  Py_ssize_t unknown = PyDict_Size(keywords);
  value.Fields([&](const char* key, auto& field) {
    PyObject* object = PyDict_GetItemString(keywords, AttributeName(key, field).c_str());
    if (object != nullptr) --unknown;
    if (object != nullptr && object != Py_None) Read(object, field);
  });
  if (unknown == 0) return value;
  PyErr_Format(PyExc_TypeError, "an unknown keyword is among %R", keywords);
  throw PythonError();
}

auto WithoutGil(auto function) {
  PyThreadState* thread = PyEval_SaveThread();
  std::optional<decltype(function())> result;
  std::exception_ptr error;
  try {
    result = function();
  } catch (const std::exception&) {
    error = std::current_exception();
  }
  // Not in a destructor: during shutdown this call ends the thread, by unwinding.
  PyEval_RestoreThread(thread);
  if (error) std::rethrow_exception(error);
  return *std::move(result);
}

// The table entry for `function`, which takes the arguments and perhaps the keywords. Its result is
// converted, and no C++ exception reaches the interpreter.
template <auto function>
PyMethodDef Method(const char* name) {
  const PyCFunctionWithKeywords bound = [](PyObject*, PyObject* arguments,
                                           PyObject* keywords) -> PyObject* {
    const auto call = [&] {
      if constexpr (std::is_invocable_v<decltype(function), PyObject*>) {
        return function(arguments);
      } else {
        return function(arguments, keywords);
      }
    };
    try {
      if constexpr (std::is_void_v<decltype(call())>) {
        call();
        return None();
      } else if constexpr (std::is_same_v<decltype(call()), PyObject*>) {
        return call();
      } else {
        return ToPython(call()).release();
      }
    } catch (const PythonError&) {
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_RuntimeError, error.what());
    }
    return nullptr;
  };
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(bound)),
          METH_VARARGS | METH_KEYWORDS, nullptr};
}

}  // namespace npud::shim
