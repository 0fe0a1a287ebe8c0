// The native half of the shim: one connection, and the features on it.
#pragma once

#include "shim/native/recorder.h"
#include "shim/native/stacks.h"

namespace npud::shim {

struct Agent {
  struct Options {
    std::vector<ipc::RuntimeDir> dirs;
    pthread_t main_thread{};
    std::function<bool(Captures::Route)> interrupt;
    Stacks::Readers read_stacks;
    std::function<void()> silence_recording = [] {};
    Recorder::CollectivesReader read_collectives;
  };

  Agent(StepCounter& steps, const Options& options, ipc::Facts facts)
      : connection(steps, options.dirs, std::move(facts)),
        captures(connection, steps, options.main_thread, options.interrupt,
                 options.silence_recording),
        stacks(connection, options.read_stacks),
        recorder(connection, captures, options.read_collectives) {
    connection.Start({&captures, &stacks, &recorder});
  }

  ~Agent() {
    Close("the shim was shut down");
    connection.Join();
  }

  // Fails any capture that holds the process, and disconnects for good.
  void Close(const std::string& reason) {
    const Lock lock = connection.Acquire();
    captures.Fail(reason);
    connection.Close();
  }

  Connection connection;
  Captures captures;
  Stacks stacks;
  Recorder recorder;
};

}  // namespace npud::shim
