#pragma once

#include <filesystem>
#include <stdexcept>
#include <string>
#include <system_error>

namespace lowtide {

/// A failure that the user can act on. The message is one line and names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An operation that the operating system refused. The message is "<action> [<path>]: <reason>".
class SystemError : public Error {
 public:
  SystemError(const std::string& action, std::error_code code)
      : Error(action + ": " + code.message()), code_(code) {}
  SystemError(const char* action, const std::filesystem::path& path, std::error_code code)
      : SystemError(action + (' ' + path.string()), code) {}

  [[nodiscard]] std::error_code code() const { return code_; }

 private:
  std::error_code code_;
};

/// A file that is not of the kind that was asked for.
class FormatError : public Error {
 public:
  using Error::Error;
};

/// A file of the right kind that is damaged.
class CorruptError : public Error {
 public:
  using Error::Error;
};

/// Valid data that this release cannot store or read.
class UnsupportedError : public Error {
 public:
  using Error::Error;
};

}  // namespace lowtide
