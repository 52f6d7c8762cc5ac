#include "platform/child_process.h"

#include <fcntl.h>
#include <io.h>

#include <list>

#include "platform/windows/processes/job_object.h"
#include "platform/windows/processes/process_handle.h"
#include "platform/windows/processes/signals.h"

namespace lowtide {
namespace {

std::array<HANDLE, 3> standard_streams() {
  return {::GetStdHandle(STD_INPUT_HANDLE), ::GetStdHandle(STD_OUTPUT_HANDLE),
          ::GetStdHandle(STD_ERROR_HANDLE)};
}

/// It shares this process's console, which tells it of Ctrl-C, so nothing is forwarded.
class ChildInJob final : public ChildProcess {
 public:
  ChildInJob(const SignalListener& signals, Launch launch) : signals_(signals) {
    command_.emplace_back(signals, job_.start(std::move(launch), standard_streams(), 0));
    status_ = {.pid = command_.front().pid(), .ends_orphans = true};
  }

  void handle_signals() override {
    while (const auto request = signals_.next_exit_request()) {
      status_.exit_requested = true;
      if (request->signal == sigint) saw_ctrl_c_ = true;
      if (exit_code_) abandons_orphans_ = true;
    }
    if (!status_.has_ended()) follow_command();
    if (status_.has_ended()) status_.has_orphans_to_await = !abandons_orphans_ && watch_an_orphan();
  }

  [[nodiscard]] const Status& status() const override { return status_; }

 private:
  void follow_command() {
    for (auto part = command_.begin(); part != command_.end();) {
      if (!has_exited(part->process())) {
        ++part;
        continue;
      }
      DWORD code = 0;
      ::GetExitCodeProcess(part->process(), &code);
      if (exit_code_.value_or(0) == 0) exit_code_ = code;
      if (is_shell(part->process())) adopt_children_of(part->pid());
      command_.erase(part);
      part = command_.begin();
    }
    if (!exit_code_ || !(command_.empty() || abandons_orphans_)) return;
    status_.signal = signal_behind(*exit_code_);
    if (!status_.signal) status_.exit_code = *exit_code_;
    status_.ended_by_ctrl_c = saw_ctrl_c_ && exit_code_ == STATUS_CONTROL_C_EXIT;
  }

  /// A batch file may hand its work to `start` and exit. That work must not end with it.
  void adopt_children_of(Pid shell) {
    for (const Pid pid : job_.pids()) {
      auto process = open_process(pid);
      if (process && creator_of(process.get()) == shell &&
          name_of_process(process.get()) != console_host_name) {
        command_.emplace_back(signals_, std::move(process));
      }
    }
  }

  /// False if none is left.
  bool watch_an_orphan() {
    for (const Pid pid : job_.pids()) {
      auto process = open_process(pid);
      if (!process || has_exited(process.get())) continue;
      orphan_.emplace(signals_, std::move(process));
      return true;
    }
    return false;
  }

  const SignalListener& signals_;
  JobObject job_;
  std::list<ExitWatch> command_;  // its first process, or what that has handed its work to
  std::optional<ExitWatch> orphan_;
  std::optional<DWORD> exit_code_;  // the first that is not zero
  Status status_;
  bool saw_ctrl_c_ = false;
  bool abandons_orphans_ = false;
};

}  // namespace

std::unique_ptr<ChildProcess> ChildProcess::start(const SignalListener& signals,
                                                  const std::vector<std::string>& command,
                                                  const std::vector<std::string>& environment) {
  return std::make_unique<ChildInJob>(signals, Launch(command, environment));
}

// No child outlives this process, so its pid can stand for them all.
Pid current_process_group() {
  return current_pid();
}

bool is_process_group_gone(Pid group) {
  const auto process = open_process(group);
  return process ? has_exited(process.get()) : ::GetLastError() == ERROR_INVALID_PARAMETER;
}

void release_stdin_and_stdout() {
  const auto streams = standard_streams();
  const int null = ::_open("NUL", _O_RDWR | _O_NOINHERIT);
  for (const int stream : {0, 1}) {
    HANDLE handle = streams.at(static_cast<std::size_t>(stream));
    if (::GetFileType(handle) == FILE_TYPE_PIPE && handle != streams[2]) ::_dup2(null, stream);
  }
  ::_close(null);
}

void raise_open_file_limit() {}  // handles have no such limit

}  // namespace lowtide
