#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <optional>
#include <string>
#include <vector>

#include "monitor/recording/records.h"
#include "monitor/supervise/probe_folder.h"
#include "platform/file.h"

namespace lowtide {

/// The watcher's end of the probe: what puts it into every Python process, and the socket on which
/// it reports.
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

  /// `environment` ("NAME=value" each) with what makes Python load the probe.
  [[nodiscard]] std::vector<std::string> inject(std::vector<std::string> environment,
                                                const Duties& duties) const;

  [[nodiscard]] int fd() const { return socket_.get(); }

  /// With secrets masked. Nothing when none is waiting; throws Error if it cannot be understood.
  std::optional<Received> receive();
  void reply(const Sender& sender, const ProbeReply& reply) const;

 private:
  ProbeFolder folder_;
  Fd socket_;
  std::string address_;
  std::string buffer_;
};

}  // namespace lowtide
