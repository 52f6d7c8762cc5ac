#include "report/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "report/table.h"

namespace lowtide {
namespace {

constexpr std::size_t line_width = 80;
constexpr std::ptrdiff_t screen_height = 24;

std::string wrapped(std::string_view text, std::string_view indent = "") {
  const auto safe = printable(text);
  std::string lines(indent);
  std::size_t column = indent.size();
  for (const auto word : split(safe)) {
    if (column > indent.size()) {
      const bool fits = column + 1 + word.size() <= line_width;
      lines += fits ? " " : "\n" + std::string(indent);
      column = fits ? column + 1 : indent.size();
    }
    lines += word;
    column += word.size();
  }
  return lines + '\n';
}

std::string command_line(const Header& header) {
  auto line = printable(fmt::format("$ {}", fmt::join(header.command, " ")));
  if (line.size() <= line_width) return line + '\n';
  auto cut = line_width - 3;
  while ((static_cast<unsigned char>(line[cut]) & 0xc0U) == 0x80) --cut;  // not inside a character
  return line.substr(0, cut) + "...\n";
}

std::string in_place(const Place& place) {
  if (place.phase == "epoch") return fmt::format("in epoch {}", place.epoch);
  const auto when = place.epoch > 0 ? fmt::format("after epoch {}", place.epoch) : "";
  if (place.phase) return fmt::format("in {} {}", *place.phase, when);
  return place.epoch > 0 ? when : "outside any marked phase";
}

std::string how_it_ended(const Account& account) {
  const Ending& ending = account.ending;
  const auto after = format_duration(account.duration());
  switch (ending.outcome) {
    case Outcome::running:
      return fmt::format("Still running after {}", after);
    case Outcome::stopped:
      if (const auto code = ending.exit_code.value_or(0); code != 0) {
        return fmt::format("Stopped as asked, but with code {}, after {}", code, after);
      }
      return fmt::format("Stopped as asked after {}", after);
    case Outcome::over_limit:
      return fmt::format("Ended for passing --limit after {}", after);
    case Outcome::killed: {
      const auto signal = static_cast<int>(ending.signal.value_or(0));
      return fmt::format("Killed by signal {} ({}) after {}", signal, ::strsignal(signal), after);
    }
    case Outcome::exited:
      if (!ending.exit_code)
        return fmt::format("Ended, with an unknown exit code, after {}", after);
      return fmt::format("Exited with code {} after {}", *ending.exit_code, after);
    case Outcome::lost:
      break;
  }
  return fmt::format("Lost (a freeze, a power cut, or lowtide was killed too) after {}", after);
}

std::string what_it_did(const Account& account) {
  std::vector<std::string> done;
  const auto add = [&](std::int64_t count, const char* noun) {
    if (count > 0) done.push_back(fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s"));
  };
  for (const char* phase : {"epoch", "validation", "save", "load"}) {
    add(account.count_of(phase), phase);
  }
  add(account.steps.value_or(0), "step");
  return done.empty() ? "." : fmt::format(": {}.", fmt::join(done, ", "));
}

std::string the_limit(const Limit& limit) {
  const auto size = format_size(limit.bytes);
  switch (limit.source) {
    case LimitSource::cgroup:
      return fmt::format("the cgroup's {}", size);
    case LimitSource::flag:
      return fmt::format("the --limit of {}", size);
    case LimitSource::machine:
      break;
  }
  return fmt::format("the machine's {}", size);
}

std::string the_peak(const Account& account) {
  if (!account.peak) return "It ended before its memory could be read.";
  const Peak& peak = *account.peak;
  auto text = "Peak " + format_size(peak.bytes);
  if (account.limit && account.limit->bytes > 0) {
    const double share =
        static_cast<double>(peak.bytes) / static_cast<double>(account.limit->bytes);
    text += fmt::format(", {:.0f}% of {}", 100 * share, the_limit(*account.limit));
  }
  const bool has_place = peak.place.phase || peak.place.epoch > 0 || account.last_step;
  const auto when = has_place ? in_place(peak.place) : "at " + format_duration(peak.time);
  text += fmt::format(", {}.", trim(when));
  if (account.gpu_peak) text += fmt::format(" GPU peak {}.", format_size(*account.gpu_peak));
  if (const auto swap = account.swap_peak.value_or(0); swap >= MiB) {
    text += fmt::format(" Up to {} more was in swap.", format_size(swap));
  }
  return text;
}

std::string the_verdict(const Account& account, const Verdict& verdict) {
  if (!verdict.window) return "The run is too short to tell whether memory grows.\n";
  const Window& window = *verdict.window;
  if (verdict.findings.empty()) {
    const bool few_epochs = !window.by_epoch && account.count_of("epoch") > 1;
    return wrapped(fmt::format("{}No steady growth: the total went from {} to {} over {}.",
                               few_epochs ? "There are too few epochs to compare. " : "",
                               format_size(window.rows.front().usage.total()),
                               format_size(window.rows.back().usage.total()), window.describe()));
  }
  std::string text;
  for (const auto& finding : verdict.findings) {
    const bool is_problem = finding.severity == Severity::problem;
    text += wrapped(fmt::format("{} ({}): {}", is_problem ? "PROBLEM" : "Note", finding.cause,
                                finding.summary));
    if (&finding != &verdict.findings.front()) continue;  // the JSON has all of it
    text += wrapped(fmt::format("{}", fmt::join(finding.evidence, " ")), "  ");
    text +=
        wrapped(is_problem ? finding.remedy : "That is too little to call a leak so far.", "  ");
  }
  return text;
}

}  // namespace

std::string text_report(const Account& account, const Verdict& verdict) {
  const auto head = command_line(account.header) +
                    wrapped(how_it_ended(account) + what_it_did(account)) +
                    wrapped(the_peak(account)) + '\n';
  const auto foot = the_verdict(account, verdict);
  const auto taken = std::ranges::count(head + foot + text_notices(account), '\n') + 3;
  const auto rows = std::max<std::ptrdiff_t>(screen_height - taken, 4);
  const auto table = memory_table(account, static_cast<std::size_t>(rows));
  return head + (table.empty() ? "" : table + '\n') + foot;
}

std::string text_notices(const Account& account) {
  if (account.notices.empty()) return {};
  return wrapped(fmt::format("Notices: {}.", fmt::join(account.notices, " | ")));
}

}  // namespace lowtide
