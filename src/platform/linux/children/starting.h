#pragma once

#include <unistd.h>

#include <string>
#include <vector>

#include "base/error.h"
#include "base/pid.h"
#include "platform/linux/file_descriptor.h"

/// Helpers for the code that starts processes.
namespace lowtide {

/// As fork(), but throws SystemError.
inline Pid fork_or_throw() {
  const Pid pid = ::fork();
  if (pid < 0) throw SystemError("cannot fork", last_error());
  return pid;
}

/// The null-terminated list that exec() takes. It points into `strings`.
inline std::vector<char*> as_c_strings(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const auto& string : strings) pointers.push_back(const_cast<char*>(string.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace lowtide
