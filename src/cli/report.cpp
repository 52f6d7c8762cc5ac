#include <iostream>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "report/html.h"
#include "report/json.h"
#include "report/markdown.h"
#include "report/text.h"
#include "watch/recorded_run.h"

namespace lowtide::cli {

int report(const ReportOptions& options) {
  const auto [account, verdict, recording] = RecordedRun::read(options.folder, say);
  if (options.format == Format::json) {
    write_json_report(std::cout, account, verdict);
  } else if (options.format == Format::markdown) {
    std::cout << markdown_report(account, verdict);
  } else if (options.format == Format::html) {
    write_html_report([](std::string_view text) { std::cout << text; }, account, verdict);
  } else {
    std::cout << text_report(account, verdict) << text_notices(account);
  }
  if (!std::cout.flush()) throw SystemError("cannot write the report", errno);
  return options.check && verdict.has_problem() ? exit_code::problem_found : 0;
}

}  // namespace lowtide::cli
