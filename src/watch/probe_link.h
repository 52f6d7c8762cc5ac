#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "recording/records.h"

namespace lowtide {

/// The watcher's end of the probe: the files that put it into every Python process, and the socket
/// on which it reports. The files travel inside this program, so the job needs nothing installed.
class ProbeLink {
 public:
  struct Sender {
    sockaddr_un address{};
    socklen_t length = 0;
  };

  struct Received {
    ProbeMessage message;
    Sender sender;
  };

  /// What the probe must know before it has heard from us.
  struct Duties {
    bool fix = false;
    std::optional<fs::path> rescue_to;
  };

  ProbeLink();  // throws Error
  ProbeLink(const ProbeLink&) = delete;
  ProbeLink& operator=(const ProbeLink&) = delete;
  ~ProbeLink();

  /// `environment` ("NAME=value" each) with what makes Python load the probe.
  [[nodiscard]] std::vector<std::string> inject(std::vector<std::string> environment,
                                                const Duties& duties) const;

  [[nodiscard]] int fd() const { return socket_.get(); }

  /// Nothing when none is waiting. Throws Error for a message that cannot be understood.
  std::optional<Received> receive();
  void reply(const Sender& sender, const ProbeReply& reply) const;

 private:
  fs::path folder_;
  std::string address_;
  Fd socket_;
  std::string buffer_;
};

struct ProbeFile {
  std::string_view path;
  std::string_view text;
};

/// Generated from python/lowtide/probe by cmake/embed_probe.cmake.
std::span<const ProbeFile> probe_files();

}  // namespace lowtide
