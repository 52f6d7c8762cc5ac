#pragma once

#include <string>
#include <vector>

#include "report/passage.h"
#include "report/table.h"

namespace lowtide {

/// A result that is about several runs. Nothing in it is escaped yet.
struct Sheet {
  std::string title;
  std::vector<std::string> commands;
  std::vector<Table> tables;
  std::vector<Passage> passages;
  std::string conclusion;  // code is in backticks
};

std::string as_text(const Sheet& sheet);
std::string as_markdown(const Sheet& sheet);

}  // namespace lowtide
