#include "monitor/policy/save_detector.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace lowtide {
namespace {

constexpr Seconds baseline_interval = 0.5;
constexpr Bytes max_log_growth = 256 * KiB;  // in one interval
constexpr Seconds recent_write = 2;
constexpr Seconds max_pause_in_save = 30;

bool is_named_like_a_checkpoint(const std::filesystem::path& path) {
  constexpr std::array hints{".pt",   ".ckpt",   ".safetensors", ".bin",  ".pkl", ".pickle", ".np",
                             ".onnx", ".distcp", ".tmp",         ".part", ".tar", ".zip"};
  const auto suffix = lower_case(path.extension().string());
  return std::ranges::any_of(hints, [&](const char* hint) { return suffix.starts_with(hint); });
}

}  // namespace

Writing SaveDetector::update(std::span<const OutputFile> files, Seconds now) {
  Writing strongest = Writing::no;
  std::map<std::filesystem::path, FileState> current;
  for (const auto& file : files) {
    if (file.idle > max_pause_in_save) continue;
    // At first sight a large old log looks like a new checkpoint, so both count as growing.
    const auto known = baseline_.find(file.path);
    const FileState before = known == baseline_.end() ? FileState{} : known->second;
    const bool grew = file.size - before.size > max_log_growth;
    current[file.path] = {.size = file.size, .grew = grew};

    Writing sign = file.idle <= recent_write ? Writing::recently : Writing::no;
    if (is_named_like_a_checkpoint(file.path)) sign = Writing::checkpoint_open;
    if (grew || before.grew) sign = Writing::fast;
    if (sign > strongest) likeliest_file_ = file.path;
    strongest = std::max(strongest, sign);
  }
  if (now >= baseline_time_ + baseline_interval) {
    baseline_ = std::move(current);
    baseline_time_ = now;
  }
  return strongest;
}

}  // namespace lowtide
