#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "monitor/recording/records.h"
#include "platform/file.h"
#include "platform/socket.h"

namespace lowtide {

/// A temporary folder with the probe's files. They are built into this program, so the job needs
/// nothing installed. Only this user can write there, since the job runs the code in it.
class ProbeFolder {
 public:
  /// Also removes the folders that killed watchers have left beside it. Throws Error.
  ProbeFolder();
  ProbeFolder(const ProbeFolder&) = delete;
  ProbeFolder& operator=(const ProbeFolder&) = delete;
  ~ProbeFolder() { remove(); }

  [[nodiscard]] const fs::path& path() const { return path_; }

 private:
  void remove();

  fs::path path_;
  File claim_;
};

struct ProbeFile {
  std::string_view path;
  std::string_view text;
};

/// Generated from python/lowtide/probe by cmake/embed_probe.cmake.
std::span<const ProbeFile> probe_files();

/// The watcher's end of the probe: puts it into every Python process, and receives its messages.
class ProbeLink {
 public:
  struct Received {
    ProbeMessage message;
    std::string reply_address;
    std::vector<std::string> locations;  // of source lines that it names; not masked
  };

  /// Tells the probes the run's folder, if there is one, for `lowtide.report()`. Throws Error.
  explicit ProbeLink(const std::optional<fs::path>& run_folder);

  /// The value of LOWTIDE_PROBE.
  [[nodiscard]] std::string address() const;

  /// `environment` ("NAME=value" each), changed so that Python loads the probe. The probe needs
  /// the other arguments before its first reply.
  [[nodiscard]] std::vector<std::string> inject(std::vector<std::string> environment, bool fix,
                                                bool watch_inputs,
                                                const std::optional<fs::path>& rescue_folder) const;

  [[nodiscard]] EventSource events() const { return socket_.events(); }

  /// Masks the secrets in it. Nothing if no message is waiting. Throws Error for an invalid one.
  std::optional<Received> receive();
  void reply(const Received& to, const ProbeReply& reply) const;
  void reply(const Received& to, std::string_view json) const {
    socket_.reply(to.reply_address, json);
  }

 private:
  ProbeFolder folder_;
  DatagramSocket socket_{std::size_t{64} * 1024};
};

}  // namespace lowtide
