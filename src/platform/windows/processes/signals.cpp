// Windows has no signals. The console's events stand in for those that this program gets. It wakes
// a probe through a named event, and can end a process only at once.

#include "platform/windows/processes/signals.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <mutex>

#include "base/error.h"
#include "platform/windows/processes/process_handle.h"

namespace lowtide {
namespace {

constexpr Bytes max_launcher_size = 32 * MiB;

struct ConsoleEvents {
  OwnedHandle event = own(::CreateEventW(nullptr, TRUE, FALSE, nullptr));
  std::mutex mutex;
  std::deque<ExitRequest> requests;
};

/// Never destroyed, since the console may call its handler while this process exits.
ConsoleEvents& console_events() {
  static auto* const events = new ConsoleEvents;
  return *events;
}

bool has_ended_a_process = false;

HANDLE handle_of(EventSource source) {
  return reinterpret_cast<HANDLE>(static_cast<std::intptr_t>(source));
}

/// Runs on a thread of its own.
BOOL WINAPI on_console_event(DWORD type) {
  const bool is_key = type == CTRL_C_EVENT || type == CTRL_BREAK_EVENT;
  ConsoleEvents& events = console_events();
  {
    const std::scoped_lock lock(events.mutex);
    events.requests.push_back({.signal = is_key ? sigint : sighup, .from_terminal = true});
    ::SetEvent(events.event.get());
  }
  // When the console closes, Windows ends the process as this returns, or else after five seconds.
  if (!is_key) ::Sleep(INFINITE);
  return TRUE;
}

void CALLBACK on_process_exit(void* event, BOOLEAN /*timed_out*/) {
  ::SetEvent(event);
}

/// A virtual environment's python.exe, or a script's .exe, only waits for the real program. It has
/// a Job Object of its own, so to end it would kill a program that is exiting in good order.
bool is_launcher(Pid pid) {
  const auto process = open_process(pid);
  if (!process || is_shell(process.get()) ||
      memory_of(process.get()).value_or(ProcessMemory{}).commit > max_launcher_size) {
    return false;
  }
  return std::ranges::any_of(list_pids(), [&](Pid other) {
    const auto info = Process(other).info();
    return info && info->parent == pid && !info->is_zombie && info->name != console_host_name;
  });
}

void end_as_if_by(int signal, Pid pid) {
  if (const auto process = open_process(pid, PROCESS_TERMINATE)) {
    ::TerminateProcess(process.get(), exit_code_of(signal));
  }
}

}  // namespace

// For recordings from Linux.
std::string describe_signal(int signal) {
  constexpr std::array names{"Hangup",
                             "Interrupt",
                             "Quit",
                             "Illegal instruction",
                             "Trace/breakpoint trap",
                             "Aborted",
                             "Bus error",
                             "Floating point exception",
                             "Killed",
                             "User defined signal 1",
                             "Segmentation fault",
                             "User defined signal 2",
                             "Broken pipe",
                             "Alarm clock",
                             "Terminated"};
  if (signal < 1 || signal > std::ssize(names)) return "a signal of Linux";
  return names.at(static_cast<std::size_t>(signal - 1));
}

void terminate_process(Pid pid) {
  has_ended_a_process = true;
  if (!is_launcher(pid)) end_as_if_by(sigterm, pid);
}

void resume_process(Pid /*pid*/) {}  // a console suspends no process

void kill_process(Pid pid) {
  has_ended_a_process = true;
  end_as_if_by(sigkill, pid);
}

void wake_process(Pid pid) {
  const auto name = widen(fmt::format("Local\\lowtide-wake-{}", pid));
  if (const auto event = own(::OpenEventW(EVENT_MODIFY_STATE, FALSE, name.c_str()))) {
    ::SetEvent(event.get());
  }
}

std::optional<int> signal_behind(DWORD exit_code) {
  for (const int signal : {sigterm, sigkill}) {
    if (has_ended_a_process && exit_code == exit_code_of(signal)) return signal;
  }
  return std::nullopt;
}

SignalListener::SignalListener() {
  HANDLE event = console_events().event.get();
  if (event == nullptr || !::SetConsoleCtrlHandler(on_console_event, TRUE)) {
    throw SystemError("cannot listen for Ctrl-C", last_error());
  }
  events_ = EventSource{reinterpret_cast<std::intptr_t>(event)};
}

SignalListener::~SignalListener() = default;

std::optional<ExitRequest> SignalListener::next_exit_request() const {
  ConsoleEvents& events = console_events();
  const std::scoped_lock lock(events.mutex);
  if (events.requests.empty()) {
    ::ResetEvent(handle_of(events_));
    return std::nullopt;
  }
  const ExitRequest request = events.requests.front();
  events.requests.pop_front();
  return request;
}

ExitWatch::ExitWatch(const SignalListener& signals, OwnedHandle process)
    : process_(std::move(process)) {
  if (!::RegisterWaitForSingleObject(&wait_, process_.get(), on_process_exit,
                                     handle_of(signals.events()), INFINITE,
                                     WT_EXECUTEONLYONCE | WT_EXECUTEINWAITTHREAD)) {
    throw SystemError("cannot wait for a process", last_error());
  }
}

ExitWatch::~ExitWatch() {
  ::UnregisterWaitEx(wait_, INVALID_HANDLE_VALUE);
}

std::vector<bool> wait_for_events(std::initializer_list<EventSource> sources, Seconds timeout) {
  std::vector<HANDLE> events;
  for (const EventSource source : sources) {
    if (source != EventSource::none) events.push_back(handle_of(source));
  }
  const auto milliseconds = static_cast<DWORD>(std::ceil(std::max(timeout, 0.0) * 1000));
  if (events.empty()) {
    ::Sleep(milliseconds);
  } else {
    ::WaitForMultipleObjects(static_cast<DWORD>(events.size()), events.data(), FALSE, milliseconds);
  }
  std::vector<bool> ready;
  for (const EventSource source : sources) {
    ready.push_back(source != EventSource::none &&
                    ::WaitForSingleObject(handle_of(source), 0) == WAIT_OBJECT_0);
  }
  return ready;
}

}  // namespace lowtide
