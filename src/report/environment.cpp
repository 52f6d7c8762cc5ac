#include "report/environment.h"

#include <fmt/format.h>

#include <ranges>

#include "monitor/recording/codec.h"
#include "report/wording.h"

namespace lowtide {
namespace {

using wording::size_if_known;

const char* way_of_watching(const Header& header) {
  if (header.attached) return "attached, from outside";
  return header.probe ? "with the probe" : "with no probe";
}

Facts machine_facts(const RunSummary& summary) {
  const Header& header = summary.header;
  const auto& limit = summary.limit;
  Facts facts{
      "Machine",
      {{"limit", limit ? fmt::format("{} ({})", format_size(limit->bytes), name_of(limit->source))
                       : "unknown"},
       {"memory", size_if_known(header.memory)},
       {"swap", size_if_known(header.swap)},
       {"/dev/shm", size_if_known(header.dev_shm)},
       {"CPUs", header.cpus > 0 ? std::to_string(header.cpus) : "unknown"}}};
  for (const auto& gpu : std::views::values(summary.gpus)) {
    facts.entries.emplace_back("GPU", fmt::format("{}, {}", gpu.name, size_if_known(gpu.total)));
  }
  if (!header.started.empty()) facts.entries.emplace_back("started", header.started);
  facts.entries.emplace_back("watched", way_of_watching(header));
  return facts;
}

Facts version_facts(const RunSummary& summary) {
  Facts facts{"Versions", {summary.versions.begin(), summary.versions.end()}};
  const auto& system = summary.header.system;
  for (const char* name : {"kernel", "glibc"}) {
    if (system.contains(name)) facts.entries.emplace_back(name, system.at(name));
  }
  if (!summary.versions.contains("lowtide")) {
    facts.entries.emplace_back("lowtide", summary.header.lowtide);
  }
  return facts;
}

}  // namespace

std::vector<Facts> environment_of(const RunSummary& summary) {
  const auto& settings = summary.header.settings;
  return {machine_facts(summary),
          version_facts(summary),
          {"Memory settings", {settings.begin(), settings.end()}}};
}

}  // namespace lowtide
