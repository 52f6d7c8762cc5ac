#include "monitor/supervise/output_watch.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace lowtide {
namespace {

constexpr Seconds interval = 0.5;
constexpr Bytes more_than_a_log_grows = 256 * KiB;  // in one interval
constexpr Seconds just_now = 2;
constexpr Seconds longest_pause_in_a_save = 30;

bool is_named_like_a_checkpoint(const fs::path& path) {
  constexpr std::array hints{".pt",   ".ckpt",   ".safetensors", ".bin",  ".pkl", ".pickle", ".np",
                             ".onnx", ".distcp", ".tmp",         ".part", ".tar", ".zip"};
  const auto suffix = lower_case(path.extension().native());
  return std::ranges::any_of(hints, [&](const char* hint) { return suffix.starts_with(hint); });
}

}  // namespace

Writing OutputWatch::look(const Members& members, Seconds now) {
  Writing writing = Writing::no;
  std::map<fs::path, Seen> seen;
  for (const auto& [pid, member] : members) {
    for (const auto& output : host::read_outputs("/", pid)) {
      if (output.idle > longest_pause_in_a_save) continue;
      // At first sight there is no telling a large old log from a new checkpoint: wait and see.
      const auto before = seen_.find(output.path);
      const bool is_new = before == seen_.end();
      const bool grew = output.size - (is_new ? 0 : before->second.size) > more_than_a_log_grows;
      seen[output.path] = {.size = output.size, .grew = grew};

      Writing this_one = output.idle <= just_now ? Writing::lately : Writing::no;
      if (is_named_like_a_checkpoint(output.path)) this_one = Writing::perhaps;
      if (grew || (!is_new && before->second.grew)) this_one = Writing::fast;
      if (this_one > writing) suspect_ = output.path;
      writing = std::max(writing, this_one);
    }
  }
  if (now >= seen_at_ + interval) {
    seen_ = std::move(seen);
    seen_at_ = now;
  }
  return writing;
}

}  // namespace lowtide
