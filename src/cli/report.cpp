#include <fmt/format.h>

#include <iostream>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/run_folder.h"
#include "recording/reader.h"
#include "report/html.h"
#include "report/json.h"
#include "report/markdown.h"
#include "report/text.h"

namespace lowtide::cli {
namespace {

constexpr std::size_t most_epochs = 200'000;

Account read_account(const fs::path& recording) {
  Account account(most_epochs);
  const auto state = read_recording(recording, [&](const Record& record) { account.add(record); });
  if (state.live && account.ending.outcome == Outcome::lost)
    account.ending.outcome = Outcome::running;
  if (state.damaged_lines > 0) {
    say(fmt::format("{} is damaged ({}); the report leaves out {} line{}", recording.string(),
                    state.first_damage, state.damaged_lines, state.damaged_lines == 1 ? "" : "s"));
  }
  return account;
}

}  // namespace

int report(const ReportOptions& options) {
  const Account account = read_account(find_recording(options.folder));
  const Verdict verdict = diagnose(account);
  if (options.format == "json") {
    write_json_report(std::cout, account, verdict);
  } else if (options.format == "markdown") {
    std::cout << markdown_report(account, verdict);
  } else if (options.format == "html") {
    write_html_report([](std::string_view text) { std::cout << text; }, account, verdict);
  } else {
    std::cout << text_report(account, verdict) << text_notices(account);
  }
  if (!std::cout.flush()) throw SystemError("cannot write the report", errno);
  return options.check && verdict.has_problem() ? exit_code::problem_found : 0;
}

}  // namespace lowtide::cli
