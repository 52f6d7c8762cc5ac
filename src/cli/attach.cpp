#include "base/error.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "monitor/runs/run_folder.h"
#include "monitor/supervise/run.h"
#include "platform/child_process.h"
#include "report/messages.h"

namespace lowtide::cli {
namespace {

/// The caller reads stdout to its end: the probe's address, or why there is none.
void answer_caller(const std::string& text) {
  print_result(text, "cannot answer lowtide.watch()");
  release_stdin_and_stdout();
}

int watch_caller(const AttachCommand& command) try {
  Attachment attachment(command.pid);
  RunFolder folder(command.output);
  if (const auto& failure = folder.failure()) throw Error(*failure);
  ProbeLink link(folder.path());
  RunLog log(folder.take_file(), print_message);
  ReportPage page(folder, log);
  attachment.watch_with_probe(log, messages::job_event, link, command.caller == "notebook",
                              [&] { answer_caller("LOWTIDE_PROBE=" + link.address()); });
  print_closing_report(log.history(), folder, page);
  return 0;
} catch (const Error& error) {
  answer_caller(error.what());
  return exit_code::bad_input;
}

}  // namespace

int execute(const AttachCommand& command) {
  if (!command.caller.empty()) return watch_caller(command);
  Attachment attachment(command.pid);
  RunFolder folder(command.output);
  print_message(messages::recording_to(folder));
  RunLog log(folder.take_file(), print_message);
  ReportPage page(folder, log);
  attachment.watch(log, messages::job_event);
  print_closing_report(log.history(), folder, page);
  return 0;
}

}  // namespace lowtide::cli
