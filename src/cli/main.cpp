#include <exception>
#include <span>
#include <string_view>

#include "cli/arguments.h"
#include "cli/console.h"
#include "platform/terminal.h"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only if memory runs out
  using namespace lowtide::cli;
  lowtide::reserve_standard_streams();
  const std::span arguments(argv, static_cast<std::size_t>(argc));
  try {
    const auto command = parse_arguments(arguments);
    return command ? std::visit([](const auto& one) { return execute(one); }, *command) : 0;
  } catch (const std::exception& error) {
    print_message(error.what());
  }
  const bool is_run = arguments.size() > 1 && std::string_view(arguments[1]) == "run";
  return is_run ? exit_code::own_failure : exit_code::bad_input;
}
