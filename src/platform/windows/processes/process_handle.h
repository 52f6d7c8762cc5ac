#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/pid.h"
#include "platform/process.h"
#include "platform/windows/win32.h"

/// Facts about an open process. While it is open, Windows gives its pid to no other.
namespace lowtide {

/// For queries, for waiting, and for `access`. Null if the process is gone or is another user's.
OwnedHandle open_process(Pid pid, DWORD access = 0);

/// True if the process exits within `timeout`.
bool await_exit(HANDLE process, Seconds timeout);

inline bool has_exited(HANDLE process) {
  return await_exit(process, 0);
}

/// The pid of the process that started it. That one may have exited, and its pid been reused.
Pid creator_of(HANDLE process);

/// Windows starts this program beside a process that has a console. It is no part of any job.
inline constexpr std::string_view console_host_name = "conhost.exe";

/// "python.exe"
std::string name_of_process(HANDLE process);

/// Whether it runs commands one after another, and does not take them with it when it ends.
bool is_shell(HANDLE process);

std::optional<ProcessMemory> memory_of(HANDLE process);

/// The exit code that stands for a signal, as it does in a POSIX shell.
constexpr UINT exit_code_of(int signal) {
  return static_cast<UINT>(128 + signal);
}

}  // namespace lowtide
