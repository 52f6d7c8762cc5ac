#include "monitor/supervise/job.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace lowtide {
namespace {

std::vector<char*> as_c_strings(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const auto& string : strings) pointers.push_back(const_cast<char*>(string.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

Pid launch(const Signals& signals, const std::vector<std::string>& command,
           const std::vector<std::string>& environment) {
  const auto arguments = as_c_strings(command);
  const auto variables = as_c_strings(environment);
  Pipe failure;  // a successful exec closes it
  const Pid pid = ::fork();
  if (pid < 0) throw SystemError("cannot fork", errno);
  int code = 0;
  if (pid == 0) {
    signals.restore();
    ::execvpe(arguments.front(), arguments.data(), variables.data());
    code = errno;
    ::_exit(::write(failure.write_end.get(), &code, sizeof code) < 0 ? 126 : 127);
  }
  failure.write_end = Fd();
  if (::read(failure.read_end.get(), &code, sizeof code) != sizeof code) return pid;
  ::waitpid(pid, nullptr, 0);
  throw LaunchError("cannot run '" + command.front() + "'", code);
}

}  // namespace

void let_go_of_stdin_and_stdout() {
  const Fd nothing(::open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO}) ::dup2(nothing.get(), fd);
}

Job::Job(Signals& signals, const std::vector<std::string>& command,
         const std::vector<std::string>& environment)
    : signals_(signals), witness_(command), witness_pid_(witness_->pid()) {
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);  // orphans come to us, and so stay in the tree
  pid_ = launch(signals, command, environment);
}

void Job::attend() {
  while (const auto signal = signals_.next()) {
    const auto number = static_cast<int>(signal->ssi_signo);
    if (number == SIGINT && signal->ssi_code == SI_KERNEL) saw_ctrl_c_ = true;
    if (number == SIGINT || number == SIGTERM || number == SIGQUIT) asked_to_end_ = true;
    if (ending_ && (number == SIGINT || number == SIGTERM)) told_to_leave_ = true;
    reap();
    if (number != SIGCHLD) relay(number);
  }
  // The shell waits for us, so we must stop too. But not if the job alone was sent a stop: then it
  // alone will be sent SIGCONT.
  if (is_stopped_ && stop_request_) {
    Signals::suffer(*stop_request_);
    stop_request_.reset();
  }
}

void Job::relay(int number) {
  if (!witness_) return;
  if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU) stop_request_ = number;
  if (number == SIGCONT) stop_request_.reset();

  if (!witness_->also_got(number)) {
    ::kill(pid_, number);
  } else if (::getpgid(pid_) == pid_) {
    ::kill(-pid_, number);  // it made itself a group, which without us would have been this one
  }
}

void Job::reap() {
  int status = 0;
  Pid pid = 0;
  while ((pid = ::waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0) {
    if (pid != pid_ || ending_) continue;
    is_stopped_ = WIFSTOPPED(status);
    if (WIFEXITED(status)) {
      ending_ = {.outcome = Outcome::exited, .exit_code = WEXITSTATUS(status)};
    } else if (WIFSIGNALED(status)) {
      ending_ = {.outcome = Outcome::killed, .signal = WTERMSIG(status)};
    }
    if (ending_) witness_.reset();
  }
  has_children_ = pid == 0;
}

bool Job::was_interrupted() const {
  return saw_ctrl_c_ && ending_ && ending_->signal == SIGINT;
}

}  // namespace lowtide
