// The one conversion between the types of ipc/protocol.h and the wire's keys and values.
#pragma once

#include "ipc/message.h"
#include "ipc/protocol.h"

namespace npud::ipc {

struct FieldWriter {
  void operator()(const char* key, const std::string& text) const {
    if (!text.empty()) message.Add(key, text);
  }
  void operator()(const char* key, bool is_set) const {
    if (is_set) message.Set(key, 1);
  }
  void operator()(const char* key, int64_t number) const { message.Set(key, number); }
  template <typename T>
  void operator()(const char* key, const std::optional<T>& value) const {
    if (value) message.Set(key, *value);
  }
  void operator()(const char* key, const std::optional<State>& state) const {
    if (state) message.Add(key, NameOf(*state));
  }
  void operator()(const char* key, const Strings& texts) const {
    for (const std::string& text : texts) message.Add(key, text);
  }
  void operator()(const char* key, const Options& options) const {
    for (const auto& [name, text] : options) message.Add(key + ("." + name), text);
  }
  void operator()(const char* key, const std::vector<Thread>& threads) const {
    for (const Thread& thread : threads) {
      message.Add(key, thread.name);
      (*this)("frame", thread.frames);
    }
  }

  Message& message;
};

// A value that is absent or malformed leaves its field as it is.
struct FieldReader {
  void operator()(const char* key, std::string& text) const { text = message.Get(key); }
  void operator()(const char* key, bool& is_set) const { is_set = message.GetInt(key) != 0; }
  void operator()(const char* key, int64_t& number) const { number = message.GetInt(key, number); }
  void operator()(const char* key, Number& number) const { number = message.FindInt(key); }
  template <typename T>
  void operator()(const char* key, std::optional<T>& value) const {
    if (message.Has(key)) (*this)(key, value.emplace());
  }
  void operator()(const char* key, std::optional<State>& state) const {
    state = StateNamed(message.Get(key));
  }
  void operator()(const char* key, Strings& texts) const { texts = message.GetAll(key); }
  void operator()(const char* key, Options& options) const {
    const std::string prefix = std::string(key) + ".";
    for (const auto& [name, text] : message.fields()) {
      if (name.starts_with(prefix)) options.emplace_back(name.substr(prefix.size()), text);
    }
  }
  void operator()(const char* key, std::vector<Thread>& threads) const {
    for (const auto& [name, text] : message.fields()) {
      if (name == key) threads.push_back({text});
      if (name == "frame" && !threads.empty()) threads.back().frames.push_back(text);
    }
  }

  const Message& message;
};

template <typename Typed>
Message ToMessage(Typed typed) {
  Message message(Typed::kType);
  typed.Fields(FieldWriter{message});
  return message;
}

// Nothing if the message is of another type.
template <typename Typed>
std::optional<Typed> As(const Message& message) {
  if (message.type() != Typed::kType) return std::nullopt;
  Typed typed;
  typed.Fields(FieldReader{message});
  return typed;
}

}  // namespace npud::ipc
