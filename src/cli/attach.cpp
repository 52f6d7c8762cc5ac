#include "cli/closing.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "watch/attachment.h"
#include "watch/run_folder.h"

namespace lowtide::cli {

int attach(pid_t pid, const std::optional<fs::path>& output) {
  Attachment attachment(pid);
  RunFolder folder(output);
  say(folder.announcement());
  Journal journal(folder.take_file(), say);
  attachment.watch(journal);
  give_closing_report(journal.account(), folder);
  return 0;
}

}  // namespace lowtide::cli
