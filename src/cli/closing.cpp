#include "cli/closing.h"

#include <fmt/format.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/store/staged_file.h"
#include "cli/console.h"
#include "platform/folder.h"
#include "report/html.h"
#include "report/text.h"

namespace lowtide::cli {
namespace {

void write_page(const fs::path& path, const RunSummary& summary, const Verdict& verdict) {
  if (is_taken(path)) throw Error(path.string() + " exists already");  // -o may name any folder
  StagedFile file(path);
  const auto write = [&](std::string_view text) {
    if (!write_all(file.fd(), text)) throw SystemError("cannot write", path, errno);
  };
  write_html_report(write, summary, verdict);
  if (::fdatasync(file.fd()) != 0 && errno != EINVAL)
    throw SystemError("cannot write", path, errno);
  file.commit();
}

void leave_page(const fs::path& folder, const RunSummary& summary, const Verdict& verdict) {
  // The latest run is found by its folder's time. It is the last to start, not the last to end.
  std::error_code error;
  const auto started = fs::last_write_time(folder, error);
  try {
    const auto path = folder / page_file_name;
    write_page(path, summary, verdict);
    say("the full report, with a timeline, is " + path.string());
  } catch (const std::exception& failure) {
    say(fmt::format("there is no HTML report: {}", failure.what()));
  }
  if (!error) fs::last_write_time(folder, started, error);
}

}  // namespace

void give_closing_report(const RunSummary& summary, const RunFolder& folder) {
  const Verdict verdict = diagnose(summary);
  if (const auto path = folder.path()) leave_page(*path, summary, verdict);
  if (const auto run = folder.shared_with_others()) {
    say(fmt::format("this is one node; `lowtide report {}` covers them all",
                    shell_line({run->string()})));
  }
  print('\n' + text_report(summary, verdict));
}

}  // namespace lowtide::cli
