#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "monitor/recording/codec.h"
#include "report/findings/phrases.h"
#include "report/run/run_report.h"

// The machine and the versions that a job ran with.
namespace lowtide {
namespace {

const char* watching_mode(const Header& header) {
  if (header.attached) return header.probe ? "from lowtide.watch() on" : "attached, from outside";
  return header.probe ? "with the probe" : "with no probe";
}

EnvironmentInfo::Group machine_group(const RunSummary& summary) {
  const Header& header = summary.header;
  const auto& limit = summary.limit;
  EnvironmentInfo::Group group{
      "Machine",
      {{"limit", limit ? fmt::format("{} ({})", format_size(limit->bytes), name_of(limit->source))
                       : "unknown"},
       {"memory", size_or_unknown(header.memory)},
       {header.os == Os::windows ? "page file" : "swap", size_or_unknown(header.swap)}}};
  if (header.os == Os::linux)
    group.entries.emplace_back("/dev/shm", size_or_unknown(header.dev_shm));
  group.entries.emplace_back("CPUs", header.cpus > 0 ? std::to_string(header.cpus) : "unknown");
  const auto gpus = std::views::values(summary.gpus);
  const bool knows_own =
      std::ranges::any_of(gpus, [](const GpuSample& gpu) { return gpu.job > 0; });
  for (const auto& gpu : gpus) {
    if (knows_own && !gpu.job) continue;
    group.entries.emplace_back("GPU", fmt::format("{}, {}", gpu.name, size_or_unknown(gpu.total)));
  }
  if (!header.started.empty()) group.entries.emplace_back("started", header.started);
  group.entries.emplace_back("watched", watching_mode(header));
  return group;
}

EnvironmentInfo::Group versions_group(const RunSummary& summary) {
  EnvironmentInfo::Group group{"Versions", {summary.versions.begin(), summary.versions.end()}};
  const auto& system = summary.header.system;
  const char* kernel = summary.header.os == Os::windows ? "Windows" : "kernel";
  if (system.contains("kernel")) group.entries.emplace_back(kernel, system.at("kernel"));
  if (system.contains("glibc")) group.entries.emplace_back("glibc", system.at("glibc"));
  if (!summary.versions.contains("lowtide")) {
    group.entries.emplace_back("lowtide", summary.header.lowtide);
  }
  return group;
}

}  // namespace

EnvironmentInfo environment_info(const RunSummary& summary) {
  const auto& settings = summary.header.settings;
  return {.groups = {machine_group(summary),
                     versions_group(summary),
                     {"Memory settings", {settings.begin(), settings.end()}}},
          .notices = summary.notices};
}

}  // namespace lowtide
