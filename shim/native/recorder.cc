#include "shim/native/recorder.h"

#include "ipc/sealed_memory.h"
#include "shim/base/background.h"

namespace npud::shim {

void Recorder::Start(const StepCounter& steps, const GcClock& gc,
                     const Expected<FrameLayout>& layout, bool pauses) {
  const Lock lock = connection_.Acquire();
  if (sampler_ != nullptr || connection_.is_closed()) return;
  auto sampler = std::make_unique<Sampler>(steps, gc, layout);
  StartWithoutSignals([this, &running = *sampler, pauses] {
    pthread_setname_np(pthread_self(), "npushim-record");
    try {
      running.Run(pauses);
    } catch (const std::exception& error) {
      running.NoteFailure(error.what());
      SayThatItFailed(error);
    }
  }).detach();
  sampler_ = sampler.release();
  if (!connection_.Flush()) connection_.Wake();
}

void Recorder::NoteError(const std::string& error) {
  const Lock lock = connection_.Acquire();
  if (sampler_ != nullptr) sampler_->NoteError(error);
}

void Recorder::NoteExit() {
  const Lock lock = connection_.Acquire();
  if (sampler_ == nullptr) return;
  sampler_->NoteExit();
  sampler_->Stop();
}

void Recorder::AfterForkInChild() {
  if (sampler_ != nullptr) sampler_->AfterForkInChild();
}

void Recorder::OnMessage(const ipc::Message& message, Lock&) {
  if (!ipc::As<ipc::Collectives>(message) || sampler_ == nullptr || is_reading_collectives_ ||
      connection_.is_closed()) {
    return;
  }
  try {
    read_collectives_([this](const std::string& dumps) { SendCollectives(dumps); });
    is_reading_collectives_ = true;
  } catch (const std::system_error&) {
    // The job is at its limit of threads for now. The daemon does without.
  }
}

void Recorder::SendCollectives(const std::string& dumps) {
  const UniqueFd memory = ipc::CreateSealedMemory("npushim-collectives", dumps.size());
  const bool is_written = pwrite(memory.get(), dumps.data(), dumps.size(), 0) == std::ssize(dumps);
  const Lock lock = connection_.Acquire();
  if (is_written) connection_.Send(ToMessage(ipc::Collectives()), memory.get());
  is_reading_collectives_ = false;
}

Time Recorder::OnWake(Lock&) {
  if (sampler_ != nullptr) sampler_->SetCapturing(captures_.slows_the_job());
  return Time::max();
}

bool Recorder::Flush() {
  if (sampler_ == nullptr || is_handed_over_ || sampler_->fd() < 0) return true;
  return is_handed_over_ = connection_.Send(ToMessage(ipc::RecordHandover()), sampler_->fd());
}

}  // namespace npud::shim
