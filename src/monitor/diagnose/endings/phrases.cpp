#include "monitor/diagnose/endings/phrases.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cctype>

namespace lowtide::endings {

std::string named(const Victim& victim) {
  std::string text = "a process of the job";
  if (victim.role == Role::trainer) text = "the trainer";
  if (victim.role == Role::worker) text = "a loader worker";
  if (victim.rank) {
    text += fmt::format(" {} rank {}", victim.role == Role::other ? "in" : "of", *victim.rank);
  }
  std::vector<std::string> details;
  if (!victim.name.empty()) details.push_back('`' + victim.name + '`');
  if (victim.pid) details.push_back(fmt::format("pid {}", *victim.pid));
  return details.empty() ? text : fmt::format("{} ({})", text, fmt::join(details, ", "));
}

std::string last_reading(const RunSummary& summary) {
  const auto& last = summary.last;
  if (!last) return {};
  const auto room = room_at(*last);
  return fmt::format("At the last reading the job held {}{}.", format_size(last->usage.total()),
                     room ? fmt::format(", with room for {} more", format_size(*room)) : "");
}

std::string journal_command(const Header& header) {
  // The boot's id finds the log after a freeze and a restart, too.
  auto boot = header.system.contains("boot_id") ? header.system.at("boot_id") : "";
  std::erase_if(boot, [](unsigned char letter) { return std::isxdigit(letter) == 0; });
  return fmt::format("sudo journalctl{} | grep -i oom", boot.size() == 32 ? " -b " + boot : "");
}

}  // namespace lowtide::endings
