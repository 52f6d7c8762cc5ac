#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <span>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/sorted_words.h"

namespace lowtide::cli {
namespace {

constexpr std::string_view isolate_usage =
    "lowtide isolate --vary NAME MINIMAL ORIGINAL... [OPTIONS] -- COMMAND...";

struct Arguments {
  std::optional<fs::path> output;
  RunPlan plan;
  pid_t pid = 0;
  ReportOptions report;
  CompareOptions compare;
  IsolateOptions isolate;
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

CLI::App* add_report(CLI::App& app, ReportOptions& options) {
  auto* report = app.add_subcommand("report", "Report on a finished, live or cut-off run");
  report->footer("Example: lowtide report --format json");
  add(*report, "DIR", options.folder, as_path, "", "The run's folder (default: the latest run)");
  report->add_option("--format", options.format, "Default: text")
      ->check(CLI::IsMember({"text", "json", "markdown", "html"}));
  report->add_flag("--check", options.check, "Exit with 1 if there is a problem");
  return report;
}

void add_result_format(CLI::App& command, std::string& format) {
  command.add_option("--format", format, "Default: text")
      ->check(CLI::IsMember({"text", "json", "markdown"}));
}

CLI::App* add_compare(CLI::App& app, CompareOptions& options) {
  auto* compare = app.add_subcommand("compare", "Show two runs side by side, to prove a fix");
  compare->footer("Example: lowtide compare runs/leaking runs/mended");
  add(*compare, "BEFORE", options.before, as_path, "", "The earlier run's folder")->required();
  add(*compare, "AFTER", options.after, as_path, "", "The later run's folder")->required();
  add_result_format(*compare, options.format);
  return compare;
}

CLI::App* add_isolate(CLI::App& app, Arguments& arguments) {
  auto* isolate = app.add_subcommand("isolate", "Find the input that brings a memory problem back");
  isolate->usage(fmt::format("Usage: {}", isolate_usage));
  isolate->footer(
      "In COMMAND, {run_dir} is a fresh folder for each run.\n\n"
      "Example: lowtide isolate --vary workers 0 8 --vary cache False disk --epochs 6 -- "
      "yolo train workers={workers} cache={cache} project={run_dir}");
  // For the help only: `sort_words` takes these.
  isolate->add_option("--vary", "An input whose value takes the place of {NAME} in COMMAND")
      ->type_name("NAME MINIMAL ORIGINAL");
  isolate->add_option("--vary-env", "An input that is an environment variable")
      ->type_name("NAME MINIMAL ORIGINAL");
  add(*isolate, "-o,--output", arguments.output, as_path, "DIR",
      "Where to keep the runs, or resume from (default: lowtide-runs/<date>-<time>-isolate)");
  Bounds& bounds = arguments.isolate.experiment.bounds;
  auto* epochs = add(*isolate, "--epochs", bounds.epochs, as_count, "N",
                     fmt::format("End each run after N epochs (default: {})", default_epochs));
  add(*isolate, "--for", bounds.duration, parse_duration, "DURATION",
      "End each run after a time, such as 90s or 1h30m")
      ->excludes(epochs);
  add(*isolate, "--limit", bounds.memory, as_limit, "SIZE",
      "End a run that uses more than this (default: most of what is available)");
  add_result_format(*isolate, arguments.isolate.format);
  return isolate;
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

std::string hint_for(std::string_view command) {
  if (command == "run") return "; write `lowtide run [OPTIONS] -- COMMAND...`";
  if (command == "isolate") return fmt::format("; write `{}`", isolate_usage);
  return "; see `lowtide --help`";
}

int dispatch(std::span<char*> words) {
  const std::string_view name = words.size() > 1 ? words[1] : "";
  const std::string hint = hint_for(name);
  Arguments arguments;
  CLI::App app("Keeps a PyTorch training run inside its memory.", "lowtide");
  app.set_version_flag("--version", "lowtide " LOWTIDE_VERSION);
  app.require_subcommand(0, 1);
  const auto* run_command = add_run(app, arguments);
  const auto* attach_command = add_attach(app, arguments);
  const auto* report_command = add_report(app, arguments.report);
  const auto* compare_command = add_compare(app, arguments.compare);
  const auto* isolate_command = add_isolate(app, arguments);
  const auto* verify_command = add_verify(app, arguments);
  try {
    SortedWords sorted = sort_words(words);
    app.parse(static_cast<int>(sorted.options.size()), sorted.options.data());
    if (*verify_command) return verify(arguments.paths);
    if (*attach_command) return attach(arguments.pid, arguments.output);
    if (*report_command) return report(arguments.report);
    if (*compare_command) return compare(arguments.compare);
    if (!*run_command && !*isolate_command) {
      throw Error("name a command: run, attach, report, compare, isolate or verify" + hint);
    }
    if (sorted.command.empty()) throw Error("there is no command to run" + hint);
    if (*isolate_command) {
      arguments.isolate.experiment.inputs = std::move(sorted.inputs);
      arguments.isolate.experiment.command = std::move(sorted.command);
      return isolate_inputs(std::move(arguments.isolate), arguments.output);
    }
    arguments.plan.command = std::move(sorted.command);
    return run(arguments.plan, arguments.output);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ExtrasError& error) {
    say(error.what() + hint);
  } catch (const std::exception& error) {
    say(error.what());
  }
  return name == "run" ? exit_code::own_failure : exit_code::bad_input;
}

}  // namespace
}  // namespace lowtide::cli

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only if memory runs out
  lowtide::cli::reserve_standard_descriptors();
  return lowtide::cli::dispatch({argv, static_cast<std::size_t>(argc)});
}
