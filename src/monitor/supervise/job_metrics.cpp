#include "monitor/supervise/job_metrics.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <vector>

namespace lowtide {

std::string encode_metrics(const Sampler& sampler, const RunLog& run_log, const Outlook& outlook) {
  std::vector<std::string> entries;
  const auto add = [&](std::string_view name, auto figure) {
    entries.push_back(fmt::format(R"("memory/{}":{})", name, figure));
  };
  const auto add_if_known = [&](std::string_view name, auto figure) {
    if (figure) add(name, *figure);
  };
  const Usage usage = sampler.usage();
  add("ram_bytes", usage.total());
  add("ram_trainer_bytes", usage.trainer);
  add("ram_workers_bytes", usage.workers);
  add("ram_other_bytes", usage.other);
  add("ram_shared_bytes", usage.shared);
  add("ram_peak_bytes", std::max(sampler.highest_total(), usage.total()));
  if (const auto& limit = run_log.summary().limit) add("ram_limit_bytes", limit->bytes);
  add_if_known("ram_headroom_bytes", sampler.machine_and_limits().headroom_at(usage.total()));
  add_if_known("ram_growth_bytes_per_second", outlook.ram.bytes_per_second);
  add_if_known("ram_seconds_to_limit", outlook.ram.time_left(run_log.now()));
  add_if_known("gpu_growth_bytes_per_second", outlook.gpu.bytes_per_second);
  add_if_known("gpu_seconds_to_limit", outlook.gpu.time_left(run_log.now()));
  add("problems", outlook.problem_count());
  return fmt::format("{{{}}}\n", fmt::join(entries, ","));
}

}  // namespace lowtide
