#include "monitor/supervise/attachment.h"

#include <fmt/format.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "monitor/runs/header.h"
#include "monitor/supervise/watcher.h"

namespace lowtide {

Attachment::Attachment(Pid pid) : pid_(pid) {
  const auto identity = host::read_identity("/", pid);
  if (!identity) throw Error(fmt::format("there is no process {}", pid));
  if (identity->dead) throw Error(fmt::format("process {} has already ended", pid));
  const auto status = read_file(host::process_folder("/", pid) / "status").value_or("");
  if (const auto owner = keyed_number(status, "Tgid:"); owner && owner != pid) {
    throw Error(fmt::format("{} is a thread; attach to its process, {}", pid, *owner));
  }
  if (!host::read_status("/", pid)) throw Error(fmt::format("{} is a kernel thread", pid));
}

void Attachment::watch(Journal& journal) {
  Header header =
      make_header(pid_, host::read_command("/", pid_), host::read_environment("/", pid_));
  header.attached = true;
  journal.recorder().write(header);
  journal.notice(
      "from outside, lowtide cannot see epochs, validations, saves, malloc's and torch's own "
      "figures, earlier peaks or the exit code; `lowtide run` can");

  Watcher watcher(Tree("/", pid_, std::nullopt, {::getpid()}), pid_, nullptr, {}, journal);
  watcher.survey_now();  // we missed the forks, so there is no telling what is shared
  while (!watcher.members().empty()) {
    if (watcher.work(signals_.fd()) && is_told_to_leave()) break;
  }
  watcher.finish();
  const Outcome outcome = watcher.members().empty() ? Outcome::exited : Outcome::running;
  journal.close(watcher.conclude({.outcome = outcome}));
}

bool Attachment::is_told_to_leave() {
  while (const auto signal = signals_.next()) {
    const auto number = static_cast<int>(signal->ssi_signo);
    if (number == SIGTSTP) Signals::suffer(number);
    struct sigaction inherited{};  // nohup asks us to ignore SIGHUP
    ::sigaction(number, nullptr, &inherited);
    if (number == SIGHUP && inherited.sa_handler == SIG_IGN) continue;
    if (number == SIGINT || number == SIGTERM || number == SIGHUP || number == SIGQUIT) return true;
  }
  return false;
}

}  // namespace lowtide
