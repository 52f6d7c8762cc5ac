#include <iostream>

#include "cli/commands.h"
#include "cli/node_folders.h"
#include "cli/run_folder.h"
#include "report/html.h"
#include "report/json.h"
#include "report/markdown.h"
#include "report/text.h"

namespace lowtide::cli {

int report(const ReportOptions& options) {
  const auto [account, verdict] = read_run(find_run(options.folder));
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
