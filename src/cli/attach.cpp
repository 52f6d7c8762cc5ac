#include "cli/commands.h"
#include "cli/console.h"
#include "monitor/runs/run_folder.h"
#include "monitor/supervise/run.h"
#include "report/messages.h"

namespace lowtide::cli {

int execute(const AttachCommand& command) {
  Attachment attachment(command.pid);
  RunFolder folder(command.output);
  print_message(messages::recording_to(folder));
  RunLog log(folder.take_file(), print_message);
  attachment.watch(log, messages::job_event);
  print_closing_report(log.history(), folder);
  return 0;
}

}  // namespace lowtide::cli
