#include "monitor/supervise/attachment.h"

#include <fmt/format.h>

#include "base/error.h"
#include "monitor/runs/header.h"
#include "monitor/supervise/watcher.h"
#include "platform/environment.h"

namespace lowtide {

Attachment::Attachment(Pid pid) : job_(pid) {
  const auto info = job_.info();
  if (!info) throw Error(fmt::format("there is no process {}", pid));
  if (info->is_zombie) throw Error(fmt::format("process {} has already ended", pid));
  if (const auto owner = job_.thread_owner()) {
    throw Error(fmt::format("{} is a thread; attach to its process, {}", pid, *owner));
  }
  if (!job_.memory()) throw Error(fmt::format("{} is a kernel thread", pid));
}

void Attachment::watch(RunLog& run_log, const DescribeEvent& describe) {
  Header header = make_header(job_.pid(), job_.command(), job_.environment());
  header.attached = true;
  run_log.recorder().write(header);
  run_log.notice(
      "from outside, lowtide cannot see epochs, validations, saves, malloc's and torch's own "
      "figures, earlier peaks or the exit code; `lowtide run` can");

  Watcher watcher(ProcessTree(job_, std::nullopt, {current_pid()}), job_, nullptr, {}, run_log,
                  describe);
  watcher
      .scan_pages_now();  // the forks went unseen, so only a scan can tell which pages are shared
  while (!watcher.processes().empty()) {
    if (watcher.run_once(signals_.events()) && signals_.next_exit_request()) break;
  }
  watcher.finish();
  const Outcome outcome = watcher.processes().empty() ? Outcome::exited : Outcome::running;
  run_log.close(watcher.conclude({.outcome = outcome}));
}

}  // namespace lowtide
