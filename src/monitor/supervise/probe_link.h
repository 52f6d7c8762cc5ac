#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "monitor/recording/records.h"
#include "monitor/supervise/probe_folder.h"
#include "platform/socket.h"

namespace lowtide {

/// What the probe must know before its first reply.
struct ProbeOptions {
  bool fix = false;
  std::optional<fs::path> rescue_folder;
};

/// The watcher's end of the probe: puts it into every Python process, and receives its messages.
class ProbeLink {
 public:
  struct Received {
    ProbeMessage message;
    std::string reply_address;
  };

  /// `environment` ("NAME=value" each), changed so that Python loads the probe.
  [[nodiscard]] std::vector<std::string> inject(std::vector<std::string> environment,
                                                const ProbeOptions& options) const;

  [[nodiscard]] EventSource events() const { return socket_.events(); }

  /// Masks the secrets in it. Nothing if no message is waiting. Throws Error for an invalid one.
  std::optional<Received> receive();
  void reply(const Received& to, const ProbeReply& reply) const;

 private:
  ProbeFolder folder_;
  DatagramSocket socket_{std::size_t{64} * 1024};
};

}  // namespace lowtide
