#include <CLI/CLI.hpp>
#include <algorithm>
#include <span>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"

namespace lowtide::cli {
namespace {

struct Arguments {
  std::optional<fs::path> output;
  RunPlan plan;
  pid_t pid = 0;
  ReportOptions report;
  std::vector<std::string> paths;
};

/// Adds an option whose text is read by `parse`, which throws Error.
template <typename Value, typename Parse>
CLI::Option* add(CLI::App& command, const std::string& name, Value& value, Parse parse,
                 const std::string& type, const std::string& help) {
  const auto store = [&value, parse, name](const std::string& text) {
    try {
      value = parse(text);
    } catch (const Error& error) {
      throw CLI::ValidationError(name, error.what());
    }
  };
  return command.add_option_function<std::string>(name, store, help)->type_name(type);
}

fs::path as_path(const std::string& text) {
  return text;
}

int as_count(const std::string& text) {
  const auto number = parse_integer(text);
  if (!number || *number < 1 || *number > INT_MAX) {
    throw Error("'" + text + "' is not a whole number above zero");
  }
  return static_cast<int>(*number);
}

Bytes as_limit(const std::string& text) {
  const Bytes size = parse_size(text);
  if (size < MiB) throw Error("'" + text + "' is less than 1 MiB; give a unit, as in 28G");
  return size;
}

void add_output(CLI::App& command, Arguments& arguments) {
  add(command, "-o,--output", arguments.output, as_path, "DIR",
      "Where to record (default: lowtide-runs/<date>-<time>)");
}

CLI::App* add_run(CLI::App& app, Arguments& arguments) {
  auto* run = app.add_subcommand("run", "Run a command and record where its memory goes");
  run->usage("Usage: lowtide run [OPTIONS] -- COMMAND...");
  run->footer("Example: lowtide run --epochs 6 -- python train.py");
  add_output(*run, arguments);
  Bounds& bounds = arguments.plan.bounds;
  auto* epochs = add(*run, "--epochs", bounds.epochs, as_count, "N", "End the job after N epochs");
  add(*run, "--for", bounds.duration, parse_duration, "DURATION",
      "End the job after a time, such as 90s or 1h30m")
      ->excludes(epochs);
  add(*run, "--limit", bounds.memory, as_limit, "SIZE",
      "End the job if it uses more than this, such as 28G");
  auto* rescue =
      run->add_flag("--rescue", bounds.rescue, "Save the job and stop it before memory runs out");
  auto* restart = add(*run, "--restart", arguments.plan.restarts, as_count, "N",
                      "Rescue, and start a job that stopped itself again, up to N times");
  auto* fix = run->add_flag("--fix", arguments.plan.fix,
                            "Apply the remedies that cannot change the job's results");
  run->add_flag_callback(
         "--no-probe", [&] { arguments.plan.probe = false; }, "Watch from outside only")
      ->excludes(epochs, rescue, restart, fix);
  return run;
}

CLI::App* add_attach(CLI::App& app, Arguments& arguments) {
  auto* attach = app.add_subcommand("attach", "Watch a running job, until it ends or Ctrl-C");
  attach->footer("Example: lowtide attach 4321");
  add_output(*attach, arguments);
  add(*attach, "PID", arguments.pid, as_count, "", "The job's topmost process")->required();
  return attach;
}

void add_report(CLI::App& app, ReportOptions& options) {
  auto* report = app.add_subcommand("report", "Report on a finished, live or cut-off run");
  report->footer("Example: lowtide report --format json");
  add(*report, "DIR", options.folder, as_path, "", "The run's folder (default: the latest run)");
  report->add_option("--format", options.format, "Default: text")
      ->check(CLI::IsMember({"text", "json", "markdown", "html"}));
  report->add_flag("--check", options.check, "Exit with 1 if there is a problem");
}

CLI::App* add_verify(CLI::App& app, Arguments& arguments) {
  auto* verify = app.add_subcommand("verify", "Check saved weights and checkpoints for damage");
  verify->footer("Example: lowtide verify checkpoints/ model.safetensors");
  // Taken one by one, since a list would read "[a,b]" as two paths.
  verify->add_option("PATH", arguments.paths, "Files, shard indexes or folders")
      ->required()
      ->allow_extra_args(false)
      ->expected(1, -1);
  return verify;
}

int dispatch(std::span<char*> words) {
  const bool is_run = words.size() > 1 && std::string_view(words[1]) == "run";
  const int failure = is_run ? exit_code::own_failure : exit_code::bad_input;
  Arguments arguments;
  // The job's words never meet the parser, which would take "[a,b]" or "++" for its own syntax.
  const auto dashes = std::ranges::find(words, std::string_view("--"));
  if (is_run && dashes != words.end()) {
    arguments.plan.command.assign(dashes + 1, words.end());
    words = {words.begin(), dashes};
  }

  CLI::App app("Keeps a PyTorch training run inside its memory.", "lowtide");
  app.set_version_flag("--version", "lowtide " LOWTIDE_VERSION);
  app.require_subcommand(0, 1);
  const auto* run_command = add_run(app, arguments);
  const auto* attach_command = add_attach(app, arguments);
  add_report(app, arguments.report);
  const auto* verify_command = add_verify(app, arguments);
  const std::string hint =
      is_run ? "; write `lowtide run [OPTIONS] -- COMMAND...`" : "; see `lowtide --help`";
  try {
    app.parse(static_cast<int>(words.size()), words.data());
    if (app.get_subcommands().empty()) {
      throw Error("name a command: run, attach, report or verify" + hint);
    }
    if (*verify_command) return verify(arguments.paths);
    if (*attach_command) return attach(arguments.pid, arguments.output);
    if (!*run_command) return report(arguments.report);
    if (arguments.plan.command.empty()) throw Error("there is no command to run" + hint);
    return run(arguments.plan, arguments.output);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ExtrasError& error) {
    say(error.what() + hint);
  } catch (const std::exception& error) {
    say(error.what());
  }
  return failure;
}

}  // namespace
}  // namespace lowtide::cli

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only if memory runs out
  lowtide::cli::reserve_standard_descriptors();
  return lowtide::cli::dispatch({argv, static_cast<std::size_t>(argc)});
}
