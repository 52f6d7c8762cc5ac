#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>

namespace lowtide {

/// A failure that the user can act on. The message is one line and names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Something the system refused: "<action>: <reason>", with the errno kept.
class SystemError : public Error {
 public:
  SystemError(const std::string& action, int code)
      : Error(action + ": " + std::generic_category().message(code)), code_(code) {}

  [[nodiscard]] int code() const { return code_; }

 private:
  int code_;
};

}  // namespace lowtide
