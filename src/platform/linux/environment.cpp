#include "platform/environment.h"

#include <unistd.h>

namespace lowtide {

const char path_list_separator = ':';

Pid current_pid() {
  return ::getpid();
}

std::vector<std::string> current_environment() {
  std::vector<std::string> environment;
  for (char* const* entry = environ; *entry != nullptr; ++entry) environment.emplace_back(*entry);
  return environment;
}

}  // namespace lowtide
