#include "checkpoint/store/verify.h"

#include <iostream>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"

namespace lowtide::cli {

int verify(const std::vector<std::string>& paths) {
  ProgressBar bar;
  Ticker ticker([&](Bytes done, Bytes total) { bar.show(done, total); });
  Health worst = Health::good;
  for (const std::string& path : paths) {
    verify_path(path, ticker, [&](const Checkup& checkup) {
      bar.clear();
      ticker.restart();
      worst = std::max(worst, checkup.health);
      std::cout << printable(checkup.summary) << '\n' << std::flush;
    });
  }
  if (!std::cout) throw Error("cannot write the results");
  if (worst == Health::unreadable) return exit_code::bad_input;
  return worst == Health::damaged ? exit_code::problem_found : 0;
}

}  // namespace lowtide::cli
