#pragma once

#include <array>
#include <string_view>

/// What --help says about each command, besides its options.
namespace lowtide::cli::help {

struct Topic {
  std::string_view name;  // empty for the program itself
  std::string_view summary;
  std::string_view usage;
  std::string_view remarks;
  std::string_view example;  // with its own line breaks, so that it can be pasted
};

inline constexpr Topic program{.summary = "Keeps a PyTorch training run inside its memory",
                               .usage = "lowtide COMMAND [ARGUMENTS]",
                               .remarks = "`lowtide COMMAND --help` gives a command's options.",
                               .example = "lowtide run -- python train.py"};

inline constexpr Topic run{
    .name = "run",
    .summary = "Run a command and record where its memory goes",
    .usage = "lowtide run [OPTIONS] -- COMMAND...",
    .remarks =
        "With no options it only watches, and reports when the job ends. It exits with the job's "
        "own code, or with 75 if the job was rescued, 124 if it was ended at --limit, and 125 if "
        "lowtide itself failed.",
    .example = "lowtide run --epochs 6 --limit 28G -- python train.py"};

inline constexpr Topic attach{
    .name = "attach",
    .summary = "Watch a running job, until it ends or Ctrl-C",
    .usage = "lowtide attach [-o DIR] PID",
    .remarks =
        "From outside it sees memory, but no epochs and no variables. Ctrl-C leaves the job "
        "running.",
    .example = "lowtide attach 4321"};

inline constexpr Topic report{
    .name = "report",
    .summary = "Report on a finished, live or cut-off run",
    .usage = "lowtide report [OPTIONS] [DIR]",
    .remarks = "The report goes to stdout. Its Markdown is made for a bug report.",
    .example = "lowtide report --format markdown"};

inline constexpr Topic live{
    .name = "live",
    .summary = "Follow a run in the terminal, until it ends or Ctrl-C",
    .usage = "lowtide live [DIR]",
    .remarks =
        "It shows RAM and GPU memory by phase, the time left to the limit, and findings as they "
        "come. It ends with the report. Ctrl-C leaves the job running.",
    .example = "lowtide live"};

inline constexpr Topic compare{
    .name = "compare",
    .summary = "Show two runs side by side, to prove a fix",
    .usage = "lowtide compare [OPTIONS] BEFORE AFTER",
    .remarks = "Record each with `lowtide run -o DIR`, for about as many epochs.",
    .example = "lowtide compare runs/leaking runs/mended"};

inline constexpr Topic isolate{
    .name = "isolate",
    .summary = "Find the input that brings a memory problem back",
    .usage = "lowtide isolate --vary NAME MINIMAL ORIGINAL ... [OPTIONS] -- COMMAND...",
    .remarks =
        "It runs COMMAND with the original values, then with the minimal ones, and then restores "
        "them one at a time. What a run writes is discarded, except in {run_dir}, which in "
        "COMMAND stands for a fresh folder for each run.",
    .example =
        "lowtide isolate --vary workers 0 8 --vary cache False disk --epochs 6 \\\n"
        "    -- yolo train workers={workers} cache={cache} project={run_dir}"};

inline constexpr Topic fit{
    .name = "fit",
    .summary = "Tell whether a job fits a GPU, with no GPU",
    .usage = "lowtide fit --gpu SIZE|CARD [OPTIONS] -- COMMAND...",
    .remarks =
        "It runs COMMAND on a simulated GPU until the optimizer's state exists and the peak is "
        "steady. The job has no network, and what it writes is discarded. It exits with 0 if the "
        "job fits, 1 if it does not, and 2 if it cannot tell.",
    .example =
        "lowtide fit --gpu A100-40G --largest batch 1 64 \\\n"
        "    -- python train.py --batch {batch}"};

inline constexpr Topic verify{.name = "verify",
                              .summary = "Check saved weights and checkpoints for damage",
                              .usage = "lowtide verify PATH...",
                              .remarks =
                                  "It exits with 1 if anything is damaged or a Trainer's folder is "
                                  "incomplete, and with 2 if something cannot be read.",
                              .example = "lowtide verify checkpoints/ model.safetensors"};

inline constexpr std::array commands{run, attach, report, live, compare, isolate, fit, verify};

}  // namespace lowtide::cli::help
