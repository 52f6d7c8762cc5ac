#include <iostream>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "monitor/runs/recorded_run.h"
#include "report/html.h"
#include "report/json.h"
#include "report/markdown.h"
#include "report/text.h"

namespace lowtide::cli {

int report(const ReportOptions& options) {
  const auto [summary, verdict, recording] = RecordedRun::read(options.folder, say);
  if (options.format == Format::json) {
    write_json_report(std::cout, summary, verdict);
  } else if (options.format == Format::markdown) {
    std::cout << markdown_report(summary, verdict);
  } else if (options.format == Format::html) {
    write_html_report([](std::string_view text) { std::cout << text; }, summary, verdict);
  } else {
    std::cout << text_report(summary, verdict) << text_notices(summary);
  }
  if (!std::cout.flush()) throw SystemError("cannot write the report", errno);
  return options.check && verdict.has_problem() ? exit_code::problem_found : 0;
}

}  // namespace lowtide::cli
