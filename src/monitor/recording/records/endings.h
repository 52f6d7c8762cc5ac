#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/pid.h"
#include "base/units.h"
#include "monitor/recording/records/census.h"
#include "monitor/recording/records/common.h"

/// Evidence of why a job ended.
namespace lowtide {

/// Where the watcher can learn of OOM kills. Written at the start, and if the job changes cgroup.
struct OomSources {
  Seconds time = 0;
  Pid watcher = 0;
  bool kernel_log = false;     // the kernel log is readable
  bool pid_namespace = false;  // the job is in one, so the kernel log's pids are not the job's
  std::optional<std::string> cgroup;
  bool whole_group = false;            // memory.oom.group is set
  std::optional<std::string> counter;  // the file that counts kills: the cgroup's, or the machine's
  std::optional<std::int64_t> kills;   // the count in that file at `time`
};

/// A process of the job that was killed, as it was last seen.
struct Victim {
  std::optional<Pid> pid;  // nothing if the process started and died between two readings
  std::string name;
  Role role = Role::other;
  std::optional<std::int64_t> rank;
  std::optional<Bytes> bytes;  // anonymous and shared
};

enum class OomKiller : std::uint8_t { kernel, systemd_oomd, earlyoom };

struct OomKill {
  Seconds time = 0;
  OomKiller killer = OomKiller::kernel;
  Victim victim;
  Place place;
  std::optional<LimitSource> source;  // of the limit that was reached
  std::optional<std::string> cgroup;  // that has the limit, or that systemd-oomd chose
  std::optional<Bytes> limit;
  bool whole_group = false;
  bool inferred = false;               // not proven, but deduced from events at the same moment
  std::optional<std::string> counter;  // the file whose count of kills rose
  std::vector<std::string> log;        // the killer's log lines
};

/// The figures in the GPU out-of-memory error that ended a process.
struct GpuOom {
  Bytes requested = 0;
  std::optional<Bytes> capacity;
  std::optional<Bytes> free;
  std::optional<Bytes> allowed;  // by set_per_process_memory_fraction
  std::optional<Bytes> allocated;
  std::optional<Bytes> unused;  // reserved by torch, but not allocated
};

struct DescriptorUse {
  Pid pid = 0;
  std::int64_t open = 0;
  std::int64_t limit = 0;  // the soft limit, as `ulimit -n` shows it
};

/// The exception that ended a Python process.
struct ExceptionInfo {
  std::string type;
  std::string message;              // the middle of a long message is left out
  std::optional<std::string> line;  // "train.py:41", the innermost in the job's own code
  std::optional<std::string> function;
  std::vector<std::string> causes;           // "Type: message" for each chained exception
  std::vector<Holder> holders;               // of device memory, after a GPU OOM
  std::optional<DescriptorUse> descriptors;  // filled in by the watcher
  bool in_cell = false;                      // it ended only a notebook's cell
};

/// Windows grants an allocation only if RAM or a page file could hold it, used or not.
struct CommitUse {
  Bytes charge = 0;     // granted to all processes
  Bytes limit = 0;      // RAM and the page files
  Bytes max_limit = 0;  // once the page files have grown as far as they may
  std::optional<Bytes> job;

  [[nodiscard]] Bytes room() const { return std::max<Bytes>(limit - charge, 0); }
};

/// Readings from the job's last seconds. Written only if it failed, or other processes were killed.
struct ExitConditions {
  Seconds time = 0;
  std::int64_t other_kills = 0;  // kernel OOM kills during the run, not shown to be in the job
  bool journal = false;          // journalctl answered
  std::optional<Bytes> dev_shm_size;
  std::optional<Bytes> dev_shm_first;        // in use when the job began
  std::optional<Bytes> dev_shm_last;         // the highest use in the job's last seconds
  Seconds dev_shm_time = 0;                  // when /dev/shm was last read
  std::optional<DescriptorUse> descriptors;  // of the process that was nearest its limit
  std::optional<Victim> bus_error;           // a process that died of a bus error
  std::optional<CommitUse> commit;           // the highest charge in those seconds
};

enum class Outcome : std::uint8_t {
  lost,  // the recording has no Ending, and no watcher is writing it
  running,
  exited,
  stopped,
  killed,
  over_limit,
  rescued,
  oom_killed,
  gpu_oom
};

struct Ending {
  Seconds time = 0;
  Outcome outcome = Outcome::lost;
  std::optional<std::int64_t> exit_code;
  std::optional<std::int64_t> signal;
};

}  // namespace lowtide
