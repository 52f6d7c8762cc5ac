#include "platform/child_tree.h"

#include "base/text.h"
#include "platform/windows/processes/job_object.h"
#include "platform/windows/processes/process_handle.h"
#include "platform/windows/processes/signals.h"

namespace lowtide {
namespace {

constexpr Seconds time_to_finish_recording = 3;

std::vector<std::string> environment_with(const std::map<std::string, std::string>& added) {
  auto environment = current_environment();
  const auto is_named = [](const std::string& name) {
    return [start = lower_case(name) + '='](const std::string& entry) {
      return lower_case(entry).starts_with(start);
    };
  };
  // In a file, Python would print in the system's code page, and fail on what a console can show.
  if (std::ranges::none_of(environment, is_named("PYTHONIOENCODING"))) {
    environment.emplace_back("PYTHONIOENCODING=utf-8");
  }
  for (const auto& [name, value] : added) {
    std::erase_if(environment, is_named(name));
    environment.push_back(name + '=' + value);
  }
  return environment;
}

/// It gets a hidden console of its own, where Ctrl-C does not reach it.
OwnedHandle start_instance(const JobObject& job, const ChildTree::Command& command) {
  const File log = open_or_throw(command.log, OpenMode::append, "cannot create");
  const auto null = own(::CreateFileW(L"NUL", GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_WRITE,
                                      nullptr, OPEN_EXISTING, 0, nullptr));
  std::vector words{narrow(current_program().native())};
  words.insert(words.end(), command.arguments.begin(), command.arguments.end());
  return job.start(Launch(words, environment_with(command.environment)),
                   {null.get(), handle_of(log), handle_of(log)}, CREATE_NO_WINDOW);
}

}  // namespace

struct ChildTree::Native {
  Native(const SignalListener& signals, const Command& command)
      : instance(signals, start_instance(job, command)) {}

  JobObject job{JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION};  // nobody is there to close a dialog
  ExitWatch instance;
};

ChildTree::ChildTree(const SignalListener& signals, const Command& command)
    : native_(std::make_unique<Native>(signals, command)) {}

ChildTree::~ChildTree() {
  for (const Pid pid : native_->job.pids()) {
    const auto process = open_process(pid);
    if (process && pid != native_->instance.pid() &&
        name_of_process(process.get()) != console_host_name) {
      terminate_process(pid);
    }
  }
  await_exit(native_->instance.process(), time_to_finish_recording);
}

bool ChildTree::has_ended() {
  return has_exited(native_->instance.process());
}

}  // namespace lowtide
