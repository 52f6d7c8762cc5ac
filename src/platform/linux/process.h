#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/memory_split.h"
#include "base/pid.h"
#include "platform/file.h"

/// Everything here takes the file system's root, so that tests can lay out their own /proc.
namespace lowtide::host {

struct Identity {
  std::string name;
  Pid parent = 0;
  bool dead = false;                // a zombie: it has no memory any more
  bool forked = false;              // forked with no exec since, so it may share its parent's pages
  std::optional<int> fatal_signal;  // once it is ending: what ends it, or 0 if it is no signal
};

struct Status {
  MemorySplit rss;
  std::optional<Bytes> high_water;  // the most that `rss` has ever totalled
  std::optional<Bytes> swap;
};

/// The cheapest reading there is. It cannot tell shared memory from file pages.
struct Resident {
  Bytes anonymous = 0;
  Bytes backed = 0;
};

fs::path process_folder(const fs::path& root, Pid pid);

/// Each gives nothing once the process is gone.
std::optional<Identity> read_identity(const fs::path& root, Pid pid);
std::optional<Status> read_status(const fs::path& root, Pid pid);
std::optional<Bytes> read_transferred(const fs::path& root, Pid pid);  // read and written
std::optional<std::int64_t> read_descriptor_limit(const fs::path& root, Pid pid);
std::vector<std::string> read_command(const fs::path& root, Pid pid);
std::vector<std::string> read_environment(const fs::path& root, Pid pid);

/// The rank that a launcher such as torchrun started it with.
std::optional<std::int64_t> read_rank(const fs::path& root, Pid pid);

/// Whether it is the helper through which multiprocessing forks, by default from Python 3.14.
bool is_fork_server(const fs::path& root, Pid pid);

/// Whether our pids differ from those that the kernel logs.
bool is_in_pid_namespace(const fs::path& root);

/// Holds `statm` open, which makes a reading one system call and ties it to this very process,
/// whoever gets its pid next.
class ResidentGauge {
 public:
  ResidentGauge(const fs::path& root, Pid pid);

  /// Nothing once the process has ended.
  [[nodiscard]] std::optional<Resident> read() const;

 private:
  Fd statm_;
};

}  // namespace lowtide::host
