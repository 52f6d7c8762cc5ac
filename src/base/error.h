#pragma once

#include <cerrno>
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

/// Something the system refused: "<action>: <reason>", with the errno kept.
class SystemError : public Error {
 public:
  SystemError(const std::string& action, int code)
      : Error(action + ": " + std::generic_category().message(code)), code_(code) {}
  SystemError(const char* action, const std::filesystem::path& path, int code)
      : SystemError(action + (' ' + path.string()), code) {}

  [[nodiscard]] int code() const { return code_; }

 private:
  int code_;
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

/// Something sound that this release cannot store or read.
class UnsupportedError : public Error {
 public:
  using Error::Error;
};

}  // namespace lowtide
