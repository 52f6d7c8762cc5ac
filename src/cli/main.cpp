// Parses the arguments, and calls the command that they name.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <functional>
#include <limits>
#include <memory>
#include <span>

#include "base/error.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/help.h"
#include "monitor/trials/trial_runner.h"
#include "platform/machine.h"
#include "platform/terminal.h"
#include "platform/user_path.h"
#include "report/render/render.h"

namespace lowtide::cli {
namespace {

/// CLI11's layout, with a topic's usage line and example, in 80 columns with any CLI11 release.
class HelpFormatter : public CLI::Formatter {
 public:
  explicit HelpFormatter(const help::Topic& topic) : topic_(topic) { column_width(name_columns); }

  /// The example is not set as CLI11's footer, which newer releases of CLI11 would reflow.
  std::string make_help(const CLI::App* app, std::string name,
                        CLI::AppFormatMode mode) const override {
    return std::string(trim(CLI::Formatter::make_help(app, std::move(name), mode))) + "\n\n" +
           wrap_text(topic_.remarks) + "\nExample:\n  " + std::string(topic_.example) + '\n';
  }

  std::string make_usage(const CLI::App* /*app*/, std::string /*name*/) const override {
    return "Usage: " + std::string(topic_.usage) + '\n';
  }

  /// Only the value's name, without the lists of excluded options.
  std::string make_option_opts(const CLI::Option* option) const override {
    const auto value = option->get_positional() ? "" : option->get_type_name();
    return value.empty() ? "" : ' ' + value;
  }

  /// CLI11 2.1 does not wrap.
  std::string make_option_desc(const CLI::Option* option) const override {
    return std::string(trim(wrap_text(option->get_description(), "", text_columns - name_columns)));
  }

 private:
  static constexpr std::size_t name_columns = 26;
  help::Topic topic_;
};

/// The job's command and the values of --vary are kept from CLI11, which would take "[a,b]", "--x"
/// or "" for its own syntax.
struct SplitArguments {
  std::vector<char*> options;  // for CLI11
  std::vector<trials::Input> inputs;
  std::vector<std::string> job_command;
};

/// `arguments` begins with --vary or --vary-env.
trials::Input parse_input(std::span<char*> arguments) {
  const std::string flag = arguments.front();
  const auto has_separator = [](std::span<char*> words) {
    return std::ranges::find(words, std::string_view("--")) != words.end();
  };
  // "--" can be a value, provided that another one comes before the job's command.
  if (flag.find('=') != std::string::npos || arguments.size() < 4 ||
      (has_separator(arguments.first(4)) && !has_separator(arguments.subspan(4)))) {
    throw Error(flag.substr(0, flag.find('=')) +
                " needs three words after it: NAME MINIMAL ORIGINAL");
  }
  return {arguments[1], arguments[2], arguments[3], flag == "--vary-env"};
}

SplitArguments split_arguments(std::span<char*> arguments, std::string_view command) {
  SplitArguments parts;
  while (!arguments.empty()) {
    const std::string_view argument = arguments.front();
    const auto flag = argument.substr(0, argument.find('='));
    if (argument == "--" && (command == "run" || command == "isolate" || command == "fit")) {
      parts.job_command.assign(arguments.begin() + 1, arguments.end());
      break;
    }
    if (command == "isolate" && (flag == "--vary" || flag == "--vary-env")) {
      parts.inputs.push_back(parse_input(arguments));
      arguments = arguments.subspan(4);
    } else {
      parts.options.push_back(arguments.front());
      arguments = arguments.subspan(1);
    }
  }
  return parts;
}

int parse_count(const std::string& text) {
  const auto number = parse_integer(text);
  if (!number || *number < 1 || *number > std::numeric_limits<int>::max()) {
    throw Error("'" + text + "' is not a whole number above zero");
  }
  return static_cast<int>(*number);
}

Bytes parse_limit(const std::string& text) {
  const Bytes size = parse_size(text);
  if (size < MiB) throw Error("'" + text + "' is less than 1 MiB; give a unit, as in 28G");
  return size;
}

/// Adds an option whose text is read by `parse`, which throws Error.
template <typename Value, typename Parse>
CLI::Option* add_option(CLI::App& app, const std::string& name, Value& value, const Parse& parse,
                        const std::string& value_name, const std::string& description) {
  const auto store = [&value, parse = std::function(parse), name](const std::string& text) {
    try {
      value = parse(text);
    } catch (const Error& error) {
      throw CLI::ValidationError(name, error.what());
    }
  };
  return app.add_option_function<std::string>(name, store, description)->type_name(value_name);
}

void add_format(CLI::App& app, Format& format, bool with_html) {
  const std::string choices = with_html ? "text, json, markdown or html" : "text, json or markdown";
  const auto parse_format = [=](const std::string& text) {
    if (text == "text") return Format::text;
    if (text == "json") return Format::json;
    if (text == "markdown") return Format::markdown;
    if (text == "html" && with_html) return Format::html;
    throw Error("'" + text + "' is not " + choices);
  };
  add_option(app, "--format", format, parse_format, "FORMAT", choices + " (default: text)");
}

void add_output(CLI::App& app, std::optional<std::filesystem::path>& output) {
  add_option(app, "-o,--output", output, user_path, "DIR",
             "Where to record (default: lowtide-runs/<date>-<time>)");
}

void add_options(CLI::App& app, RunCommand& command) {
  RunPlan& plan = command.plan;
  StopConditions& stop = plan.stop_conditions;
  add_output(app, command.output);
  auto* epochs =
      add_option(app, "--epochs", stop.epochs, parse_count, "N", "End the job after N epochs");
  add_option(app, "--for", stop.duration, parse_duration, "DURATION",
             "End the job after a time, such as 90s or 1h30m")
      ->excludes(epochs);
  add_option(app, "--limit", stop.memory, parse_limit, "SIZE",
             "End the job if it uses more than this, such as 28G");
  auto* rescue =
      app.add_flag("--rescue", stop.rescue,
                   "Save the job before memory runs out, on SIGTERM, and after a GPU OOM");
  auto* restart = add_option(app, "--restart", plan.restarts, parse_count, "N",
                             "Like --rescue, and then start the job again, up to N times. It must "
                             "resume from a checkpoint by itself");
  auto* fix = app.add_flag("--fix", plan.fix,
                           "Apply the remedies that cannot change the job's results: keep its "
                           "backups out of RAM, share frozen weights, stream its saves, trim its "
                           "heap and collect its garbage");
  auto* inputs = app.add_flag("--watch-inputs", plan.watch_inputs,
                              "Find a module whose inputs are scaled differently in training and "
                              "in validation, or that gives NaN");
  app.add_flag_callback(
         "--no-probe", [&plan] { plan.probe = false; },
         "Watch from outside only, so with no epochs, --rescue or --fix")
      ->excludes(epochs, rescue, restart, fix, inputs);
}

void add_options(CLI::App& app, AttachCommand& command) {
  add_output(app, command.output);
  add_option(app, "PID", command.pid, parse_count, "", "The job's topmost process")->required();
  app.add_option("--called-by", command.caller)->group("");  // hidden: it is for lowtide.watch()
}

void add_options(CLI::App& app, ReportCommand& command) {
  add_option(app, "DIR", command.folder, user_path, "",
             "The run's folder (default: the latest in lowtide-runs)");
  add_format(app, command.format, /*with_html=*/true);
  app.add_flag("--check", command.check, "Exit with 1 if a finding is a problem");
}

void add_options(CLI::App& app, LiveCommand& command) {
  add_option(app, "DIR", command.folder, user_path, "",
             "The run's folder (default: the latest in lowtide-runs)");
}

void add_options(CLI::App& app, CompareCommand& command) {
  add_option(app, "BEFORE", command.before, user_path, "", "The earlier run's folder")->required();
  add_option(app, "AFTER", command.after, user_path, "", "The later run's folder")->required();
  add_format(app, command.format, /*with_html=*/false);
}

void add_options(CLI::App& app, IsolateCommand& command) {
  // These two are only for the help: split_arguments() takes them.
  app.add_option(
         "--vary",
         "An input whose value takes the place of {NAME} in COMMAND. Give it once for each input")
      ->type_name("NAME MINIMAL ORIGINAL");
  app.add_option("--vary-env", "Likewise, for the environment variable NAME")
      ->type_name("NAME MINIMAL ORIGINAL");
  add_option(
      app, "-o,--output", command.output, user_path, "DIR",
      "Where to keep the runs, or resume from (default: lowtide-runs/<date>-<time>-isolate)");
  StopConditions& stop = command.experiment.stop_conditions;
  auto* epochs = add_option(
      app, "--epochs", stop.epochs, parse_count, "N",
      "End each run after N epochs (default: " + std::to_string(trials::default_epochs) + ')');
  add_option(app, "--for", stop.duration, parse_duration, "DURATION",
             "End each run after a time, such as 90s or 1h30m")
      ->excludes(epochs);
  add_option(app, "--limit", stop.memory, parse_limit, "SIZE",
             "End a run that uses more than this (default: most of what is available)");
  app.add_flag("--allow-writes", command.experiment.allow_writes,
               "Run without the sandbox, so that the job's writes reach your files");
  add_format(app, command.format, /*with_html=*/false);
}

void add_options(CLI::App& app, FitCommand& command) {
  fit::Question& question = command.question;
  add_option(app, "--gpu", question.card, fit::Card::parse, "SIZE|CARD",
             "Such as 24G or A100-40G; 4x24G for several")
      ->required();
  auto* steps = add_option(app, "--steps", question.steps, parse_count, "N",
                           "End the job after N backward passes");
  add_option(app, "--epochs", question.epochs, parse_count, "N",
             "End the job after N epochs, with their validations and saves")
      ->excludes(steps);
  const auto store_search = [&question](const std::vector<std::string>& words) {
    try {
      question.largest = {words.at(0), {parse_count(words.at(1)), parse_count(words.at(2))}};
    } catch (const Error& error) {
      throw CLI::ValidationError("--largest", error.what());
    }
  };
  app.add_option_function<std::vector<std::string>>(
         "--largest", store_search,
         "Find the largest whole number that fits in place of {NAME} in COMMAND")
      ->type_name("NAME LOW HIGH")
      ->expected(3);
  app.add_flag("--allow-writes", question.allow_writes,
               "Run without the sandbox, so that the job's writes reach your files");
  add_option(app, "-o,--output", command.output, user_path, "DIR",
             "Where to keep the runs (default: lowtide-runs/<date>-<time>-fit)");
  add_format(app, command.format, /*with_html=*/true);
}

void add_options(CLI::App& app, VerifyCommand& command) {
  // Taken one by one, since CLI11 would read "[a,b]" in a list as two paths.
  app.add_option("PATH", command.paths, "Files, shard indexes or folders")
      ->required()
      ->allow_extra_args(false)
      ->expected(1, -1);
}

/// The result converts to true once the arguments have named this command.
const CLI::App& add_command(CLI::App& program, const help::Topic& topic, auto& command) {
  auto* app = program.add_subcommand(std::string(topic.name), std::string(topic.summary));
  app->formatter(std::make_shared<HelpFormatter>(topic));
  add_options(*app, command);
  return *app;
}

/// The end of an error message about the arguments of `command`.
std::string usage_hint(std::string_view command) {
  for (const help::Topic& topic : help::commands) {
    if (topic.name == command) return "; write `" + std::string(topic.usage) + '`';
  }
  return "; see `lowtide --help`";
}

/// False if the help or the version was printed. Rewords CLI11's errors.
bool parse_options(CLI::App& program, std::vector<char*>& options, const std::string& hint) {
  try {
    program.parse(static_cast<int>(options.size()), options.data());
    return true;
  } catch (const CLI::Success& request) {
    program.exit(request);
    return false;
  } catch (const CLI::ExtrasError& error) {
    throw Error(error.what() + hint);
  } catch (const CLI::RequiredError& error) {
    throw Error(error.what() + hint);
  } catch (const CLI::ArgumentMismatch& error) {
    const std::string text = error.what();  // "--limit: 1 required SIZE missing"
    const auto flag = text.substr(0, text.find(':'));
    throw Error(flag + (flag == "--largest" ? " needs three words after it: NAME LOW HIGH"
                                            : " needs exactly one value"));
  }
}

/// Returns the exit code. Throws an exception with a one-line message if the arguments are wrong.
int parse_and_execute(std::span<char*> arguments, std::string_view command_name) {
  CLI::App program{std::string(help::program.summary)};
  program.formatter(std::make_shared<HelpFormatter>(help::program));
  program.set_version_flag("--version", "lowtide " LOWTIDE_VERSION)
      ->description("Print the version");
  program.require_subcommand(0, 1);
  RunCommand run;
  AttachCommand attach;
  ReportCommand report;
  LiveCommand live;
  CompareCommand compare;
  IsolateCommand isolate;
  FitCommand fit;
  VerifyCommand verify;
  const auto& is_run = add_command(program, help::run, run);
  const auto& is_attach = add_command(program, help::attach, attach);
  const auto& is_report = add_command(program, help::report, report);
  const auto& is_live = add_command(program, help::live, live);
  const auto& is_compare = add_command(program, help::compare, compare);
  const auto& is_isolate = add_command(program, help::isolate, isolate);
  const auto& is_fit = add_command(program, help::fit, fit);
  const auto& is_verify = add_command(program, help::verify, verify);

  if (command_name == "fit" && this_os != Os::linux) {
    throw Error(
        "`fit` needs Linux, since its simulated GPU stands in for Linux's driver; install lowtide "
        "in WSL2 (`wsl --install`), where it needs no GPU");
  }
  const std::string hint = usage_hint(command_name);
  SplitArguments parts = split_arguments(arguments, command_name);
  if (!parse_options(program, parts.options, hint)) return 0;
  if (is_attach) return execute(attach);
  if (is_report) return execute(report);
  if (is_live) return execute(live);
  if (is_compare) return execute(compare);
  if (is_verify) return execute(verify);
  if (!is_run && !is_isolate && !is_fit) {
    throw Error("name a command: run, attach, report, live, compare, isolate, fit or verify" +
                hint);
  }
  if (parts.job_command.empty()) throw Error("there is no command to run" + hint);
  if (is_run) {
    run.plan.command = std::move(parts.job_command);
    return execute(run);
  }
  if (is_fit) {
    fit.question.command = std::move(parts.job_command);
    return execute(fit);
  }
  isolate.experiment.inputs = std::move(parts.inputs);
  isolate.experiment.command = std::move(parts.job_command);
  return execute(isolate);
}

}  // namespace
}  // namespace lowtide::cli

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only if memory runs out
  using namespace lowtide::cli;
  lowtide::reserve_standard_streams();
  auto words = lowtide::current_arguments({argv, argv + argc});
  std::vector<char*> arguments;
  arguments.reserve(words.size());
  for (auto& word : words) arguments.push_back(word.data());
  const std::string_view command_name = arguments.size() > 1 ? arguments[1] : "";
  try {
    return parse_and_execute(arguments, command_name);
  } catch (const std::exception& error) {
    print_message(error.what());
    return command_name == "run" ? exit_code::own_failure : exit_code::bad_input;
  }
}
