#include "cli/help.h"

#include <fmt/format.h>

#include "report/text_layout.h"

namespace lowtide::cli {
namespace {

constexpr std::size_t label_width = 22;

/// The text begins beside its label if that leaves room, and else below.
std::string entry(const std::string& label, const std::string& text) {
  auto lines = wrapped(text, std::string(label_width, ' '));
  if (label.size() + 4 > label_width) return fmt::format("  {}\n{}", label, lines);
  return lines.replace(2, label.size(), label);
}

std::string label_of(const CLI::Option& option) {
  if (option.get_lnames().empty()) return option.get_name(true);
  std::string label;
  for (const auto& letter : option.get_snames()) label += fmt::format("-{}, ", letter);
  label += "--" + option.get_lnames().front();
  const auto value = option.get_type_name();
  return value.empty() ? label : label + ' ' + value;
}

}  // namespace

std::string help_for(const CLI::App& command, const Guide& guide) {
  auto text = fmt::format("{}.\n\nUsage: {}\n\n", guide.summary, guide.usage);
  const auto commands = command.get_subcommands({});
  for (const CLI::App* one : commands) text += entry(one->get_name(), one->get_description());
  if (!commands.empty()) text += '\n';
  for (const CLI::Option* option : command.get_options()) {
    if (option == command.get_help_ptr()) continue;
    text += entry(label_of(*option), option->get_description());
  }
  return fmt::format("{}\n{}\nExample:\n  {}\n", text, wrapped(guide.remarks), guide.example);
}

}  // namespace lowtide::cli
