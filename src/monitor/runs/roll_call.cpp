#include "monitor/runs/roll_call.h"

#include <fstream>

#include "base/text.h"
#include "monitor/runs/node_folders.h"
#include "monitor/runs/run_folder.h"

namespace lowtide {
namespace {

constexpr const char* attempts_file_name = ".attempts-ended";

}  // namespace

Run::Roll call_the_roll(const fs::path& run, const fs::path& own, int attempts) {
  const auto has_ended = [&](const fs::path& folder) {
    return parse_integer(read_file(folder / attempts_file_name).value_or("")) >= attempts;
  };
  if (!has_ended(own)) std::ofstream(own / attempts_file_name) << attempts;
  auto roll = Run::Roll::all_have_ended;
  for (const fs::path& recording : recordings_in(run)) {
    const fs::path folder = recording.parent_path();
    std::error_code ignored;
    const bool has_left = fs::exists(folder / page_file_name, ignored);  // written last
    if (has_ended(folder) || fs::equivalent(folder, own, ignored)) continue;
    if (has_left) return Run::Roll::one_has_left;
    roll = Run::Roll::some_still_run;
  }
  return roll;
}

}  // namespace lowtide
