#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <span>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/guides.h"
#include "cli/sorted_words.h"

namespace lowtide::cli {
namespace {

struct Arguments {
  std::optional<fs::path> output;
  RunPlan plan;
  Pid pid = 0;
  ReportOptions report;
  CompareOptions compare;
  IsolateOptions isolate;
  std::vector<std::string> paths;
};

/// Adds an option whose text is read by `parse`, which throws Error.
template <typename Value, typename Parse>
CLI::Option* add(CLI::App& command, const std::string& name, Value& value, Parse parse,
                 const std::string& type, const std::string& help) {
  const auto store = [&value, parse = std::move(parse), name](const std::string& text) {
    try {
      value = parse(text);
    } catch (const Error& error) {
      throw CLI::ValidationError(name, error.what());
    }
  };
  return command.add_option_function<std::string>(name, store, help)->type_name(type);
}

fs::path as_folder(const std::string& text) {
  if (text.empty()) throw Error("a folder's name cannot be empty");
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

void give_guide(CLI::App& command, const Guide& guide) {
  command.formatter_fn([&guide](const CLI::App* app, const std::string&, CLI::AppFormatMode) {
    return help_for(*app, guide);
  });
}

CLI::App* add_command(CLI::App& app, const Guide& guide) {
  auto* command = app.add_subcommand(std::string(guide.name), std::string(guide.summary));
  give_guide(*command, guide);
  return command;
}

/// Offers the formats up to `last`.
void add_format(CLI::App& command, Format& format, Format last) {
  static constexpr std::array<std::string_view, 4> all{"text", "json", "markdown", "html"};
  const auto names = std::span(all).first(static_cast<std::size_t>(last) + 1);
  const auto listed =
      fmt::format("{} or {}", fmt::join(names.first(names.size() - 1), ", "), names.back());
  const auto as_format = [names, listed](const std::string& text) {
    const auto name = std::ranges::find(names, text);
    if (name == names.end()) throw Error(fmt::format("'{}' is not {}", text, listed));
    return static_cast<Format>(name - names.begin());
  };
  add(command, "--format", format, as_format, "FORMAT", listed + " (default: text)");
}

void add_output(CLI::App& command, Arguments& arguments) {
  add(command, "-o,--output", arguments.output, as_folder, "DIR",
      "Where to record (default: lowtide-runs/<date>-<time>)");
}

CLI::App* add_run(CLI::App& app, Arguments& arguments) {
  auto* run = add_command(app, guides::run);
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
                      "Like --rescue, and then start the job again, up to N times. It must poll "
                      "lowtide.should_stop(), and resume from its own checkpoint");
  auto* fix = run->add_flag("--fix", arguments.plan.fix,
                            "Apply the remedies that cannot change the job's results: stream its "
                            "saves, trim its heap and collect its garbage");
  run->add_flag_callback(
         "--no-probe", [&] { arguments.plan.probe = false; },
         "Watch from outside only, so with no epochs, --rescue or --fix")
      ->excludes(epochs, rescue, restart, fix);
  return run;
}

CLI::App* add_attach(CLI::App& app, Arguments& arguments) {
  auto* attach = add_command(app, guides::attach);
  add_output(*attach, arguments);
  add(*attach, "PID", arguments.pid, as_count, "", "The job's topmost process")->required();
  return attach;
}

CLI::App* add_report(CLI::App& app, ReportOptions& options) {
  auto* report = add_command(app, guides::report);
  add(*report, "DIR", options.folder, as_folder, "",
      "The run's folder (default: the latest in lowtide-runs)");
  add_format(*report, options.format, Format::html);
  report->add_flag("--check", options.check, "Exit with 1 if a finding is a problem");
  return report;
}

CLI::App* add_compare(CLI::App& app, CompareOptions& options) {
  auto* compare = add_command(app, guides::compare);
  add(*compare, "BEFORE", options.before, as_folder, "", "The earlier run's folder")->required();
  add(*compare, "AFTER", options.after, as_folder, "", "The later run's folder")->required();
  add_format(*compare, options.format, Format::markdown);
  return compare;
}

CLI::App* add_isolate(CLI::App& app, Arguments& arguments) {
  auto* isolate = add_command(app, guides::isolate);
  // For the help only: `sort_words` takes these.
  isolate
      ->add_option(
          "--vary",
          "An input whose value takes the place of {NAME} in COMMAND. Give it once for each input")
      ->type_name("NAME MINIMAL ORIGINAL");
  isolate->add_option("--vary-env", "Likewise, for the environment variable NAME")
      ->type_name("NAME MINIMAL ORIGINAL");
  add(*isolate, "-o,--output", arguments.output, as_folder, "DIR",
      "Where to keep the runs, or resume from (default: lowtide-runs/<date>-<time>-isolate)");
  Bounds& bounds = arguments.isolate.experiment.bounds;
  auto* epochs = add(*isolate, "--epochs", bounds.epochs, as_count, "N",
                     fmt::format("End each run after N epochs (default: {})", default_epochs));
  add(*isolate, "--for", bounds.duration, parse_duration, "DURATION",
      "End each run after a time, such as 90s or 1h30m")
      ->excludes(epochs);
  add(*isolate, "--limit", bounds.memory, as_limit, "SIZE",
      "End a run that uses more than this (default: most of what is available)");
  add_format(*isolate, arguments.isolate.format, Format::markdown);
  return isolate;
}

CLI::App* add_verify(CLI::App& app, Arguments& arguments) {
  auto* verify = add_command(app, guides::verify);
  // Taken one by one, since a list would read "[a,b]" as two paths.
  verify->add_option("PATH", arguments.paths, "Files, shard indexes or folders")
      ->required()
      ->allow_extra_args(false)
      ->expected(1, -1);
  return verify;
}

/// To follow an error in the words of the command with this `name`.
std::string hint_for(std::string_view name) {
  for (const Guide& guide : {guides::run, guides::attach, guides::report, guides::compare,
                             guides::isolate, guides::verify}) {
    if (guide.name == name) return fmt::format("; write `{}`", guide.usage);
  }
  return "; see `lowtide --help`";
}

int dispatch(std::span<char*> words) {
  const std::string_view name = words.size() > 1 ? words[1] : "";
  const std::string hint = hint_for(name);
  Arguments arguments;
  CLI::App app;
  give_guide(app, guides::program);
  app.set_version_flag("--version", "lowtide " LOWTIDE_VERSION)->description("Print the version");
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
  } catch (const CLI::RequiredError& error) {
    say(error.what() + hint);
  } catch (const CLI::ArgumentMismatch& error) {
    const std::string text = error.what();  // "--limit: 1 required SIZE missing"
    say(text.substr(0, text.find(':')) + " needs exactly one value");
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
