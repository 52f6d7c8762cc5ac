#include "report/findings/causes/remedies.h"

#include <fmt/format.h>

#include "monitor/summary/censuses.h"

namespace lowtide {
namespace {

Addition addition_of(const Holder& holder) {
  return holder.addition.value_or(Addition{});
}

std::string code_or(const std::optional<std::string>& code, std::string_view otherwise) {
  return code ? '`' + *code + '`' : std::string(otherwise);
}

/// "`(a + b).detach()`", or just "`.detach()`" if the expression is unknown.
std::string with_method(const std::optional<std::string>& expression, std::string_view method) {
  bool has_operator = false;
  int depth = 0;
  for (const char letter : expression.value_or("")) {
    depth += std::string_view("([{").find(letter) != std::string_view::npos ? 1 : 0;
    depth -= std::string_view(")]}").find(letter) != std::string_view::npos ? 1 : 0;
    has_operator |= depth == 0 && std::string_view(" +-*/@%~").find(letter) != std::string::npos;
  }
  const auto operand = expression.value_or("");
  return fmt::format("`{}.{}`", has_operator ? '(' + operand + ')' : operand, method);
}

bool holds_tensors_directly(const Holder& holder) {
  return holder.item_kind ? holder.item_kind == "torch.Tensor" : holder.kind != "tuple";
}

/// What to store in place of the value that the line adds, so that `method` is called on tensors.
std::string each_with(const Holder& holder, std::string_view method) {
  const Addition addition = addition_of(holder);
  const bool is_one_tensor = holds_tensors_directly(holder) || addition.how == "sum";
  if (addition.value && is_one_tensor) return with_method(addition.value, method);
  return fmt::format("a `.{}` of each tensor{}", method,
                     addition.value ? " in `" + *addition.value + '`' : "");
}

/// The keepers are those of probe/census/keepers.py.
std::optional<std::string> remedy_for_keeper(const Holder& holder) {
  const Addition addition = addition_of(holder);
  const auto object = addition.how == "call" ? addition.target : std::nullopt;
  if (holder.keeper == "hooks") {
    return "Register the hook once, outside the loop. Or keep the handle that this call returns, "
           "and call `handle.remove()` when you are done with it.";
  }
  if (holder.keeper == "figures") {
    return "Call `plt.close(figure)` once each figure is saved or logged: pyplot keeps it until "
           "then.";
  }
  if (holder.keeper == "accelerate") {
    return fmt::format(
        "Call {} when you are done with one model, before you prepare the next: accelerate keeps "
        "all that it has prepared. Prepare again whatever you go on using.",
        with_method(object.value_or("accelerator"), "free_memory()"));
  }
  if (holder.keeper == "predictions") {
    return "Write each batch's predictions out as they come, with a `BasePredictionWriter`, and "
           "then pass `return_predictions=False`.";
  }
  if (holder.keeper == "logged") {
    return "Log numbers under a fixed set of names, and call `.reset()` on a metric after each "
           "`.compute()`.";
  }
  if (holder.keeper == "metric") {
    return fmt::format("Call {} after each `compute()`: this metric keeps every input until then.",
                       with_method(object.value_or("metric"), "reset()"));
  }
  if (holder.keeper == "lru_cache") {
    return fmt::format(
        "Give the cache a {} `maxsize`, as in `@functools.lru_cache(maxsize=4)`, or remove it. It "
        "keeps each call's arguments and result.",
        holder.max_items ? "smaller" : "small");
  }
  if (holder.keeper == "cycle" || holder.kind == "itertools.cycle") {
    return "`itertools.cycle` keeps every item that it has yielded. Loop over the loader again "
           "instead: `while True: yield from loader`.";
  }
  if (holder.keeper == "ctx") {
    return fmt::format(
        "Use `ctx.save_for_backward({})`, and read `ctx.saved_tensors` in `backward`. An output "
        "that is an attribute of `ctx` is never freed.",
        addition.value.value_or("output"));
  }
  return std::nullopt;
}

std::string remedy_for_carried_graph(const Holder& holder) {
  const auto target = addition_of(holder).target;
  std::string change = "detach it";
  if (target && holder.kind == "tensor") {
    change = fmt::format("add `{0} = {0}.detach()`", *target);
  } else if (target) {
    change = fmt::format("detach each tensor in `{}`", *target);
  }
  return fmt::format(
      "Between one call and the next, {}. Its value carries on, and gradients no longer flow into "
      "earlier calls.",
      change);
}

}  // namespace

bool is_mostly_views(const Holder& holder) {
  return holder.beyond_views > total_bytes(holder) / 2;
}

std::string remedy_for_graphs(const Holder& holder, bool trains, Os os) {
  if (holder.keeper && holder.keeper != "metric") return remedy_for_objects(holder, os);
  const Addition addition = addition_of(holder);
  // A state that every step's loss depends on, such as a neuron's potential, is no running total.
  const bool is_state = addition.needs_graph && holder.graph_steps > 0 && trains;
  if (addition.how == "in_place" && !is_state) {
    return fmt::format(
        "Put this statement under `with torch.no_grad():`. Otherwise {} keeps the working data of "
        "every call.",
        code_or(addition.target, "the tensor"));
  }
  const auto detached =
      each_with(holder, is_mostly_views(holder) ? "detach().clone()" : "detach()");
  std::string remedy;
  if (is_state || addition.how == "carry" || (addition.how == "assign" && holder.graph_steps > 0)) {
    remedy = remedy_for_carried_graph(holder);
  } else if (addition.needs_graph) {
    return fmt::format(
        "{} feeds `backward`, so detaching would change the gradients. Call `backward` on each "
        "term as it is made, or empty it after each `backward`. Only if no gradient should reach "
        "earlier terms, keep {}.",
        code_or(addition.target, "It"), detached);
  } else if (addition.how == "call") {
    remedy = "Call `.detach()` on the tensors that you pass here.";
  } else {
    const bool is_loss = addition.value.value_or("loss").find("loss") != std::string::npos;
    remedy = fmt::format("{} {} instead{}.", addition.how == "sum" ? "Use" : "Keep", detached,
                         is_loss ? ", or `.item()` where a plain number will do" : "");
  }
  if (trains) return remedy;
  return remedy +
         " The job never called `backward`: if it needs no gradients, it is better to run the "
         "model under `with torch.no_grad():`, which `eval()` does not imply.";
}

std::string remedy_for_objects(const Holder& holder, Os os) {
  if (auto remedy = remedy_for_keeper(holder)) return *remedy;
  const Addition addition = addition_of(holder);
  const auto target = code_or(addition.target, "it");
  if (is_mostly_views(holder)) {
    const bool is_array = holder.item_kind == "numpy.ndarray";
    return fmt::format(
        "Keep {} instead: a copy holds only what it shows.{}",
        is_array ? with_method(addition.value, "copy()") : each_with(holder, "clone()"),
        is_array || is_mostly_on_gpu(holder) || os != Os::linux
            ? ""
            : " Also set `MALLOC_MMAP_THRESHOLD_=65536`, or the RAM that this frees may not go "
              "back to the system.");
  }
  if (holder.max_items) return "If that is too much, lower its `maxlen`.";
  if (addition.how == "key") {
    return fmt::format(
        "Limit the size of {}: remove each entry once it has been used, or keep only the last few. "
        "If it is a cache whose keys seldom come again, do without it.",
        target);
  }
  if (addition.how == "field") {
    return fmt::format(
        "Setting {} stores the value in an item that lives on. Set it on a copy of the item "
        "instead.",
        target);
  }
  if (addition.how == "call") {
    return "This call adds to it each time. Make the call less often, pass it less, or empty what "
           "it has gathered once that has been used.";
  }
  const bool can_clear = addition.target && addition.how == "item";
  return fmt::format(
      "Empty {} once its contents have been used{}, or keep only a summary of {}. If you need all "
      "of it, write it to disk as it comes.",
      target, can_clear ? ", with " + with_method(addition.target, "clear()") : "",
      code_or(addition.value, "each item"));
}

std::string remedy_for_handles(const Holder& holder) {
  if (auto remedy = remedy_for_keeper(holder)) return *remedy;
  return fmt::format(
      "Keep only the few that are in use in {}, and close and remove the others: each may take "
      "memory of its own, as an open file does for its cache. Or open each in a `with` block, for "
      "one read.",
      code_or(addition_of(holder).target, "it"));
}

std::string remedy_for_batches(const Holder& holder) {
  if (auto remedy = remedy_for_keeper(holder)) return *remedy;
  if (!holder.addition) {
    return "Keep a `.clone()` of the part that you need, not the batch. `itertools.cycle(loader)` "
           "keeps every batch: loop over the loader again instead.";
  }
  const bool is_array = holder.item_kind == "numpy.ndarray";
  return fmt::format(
      "Keep {} instead, and only of the part that you need. Even a slice of a batch keeps all of "
      "it, and an open file.",
      is_array ? with_method(holder.addition->value, "copy()") : each_with(holder, "clone()"));
}

std::string remedy_for_cycle(const Holder& garbage) {
  if (auto remedy = remedy_for_keeper(garbage)) return *remedy;
  const Addition addition = addition_of(garbage);
  const auto path = garbage.path.value_or("");
  std::string change = "Break the cycle, with a `weakref` or by clearing the reference back";
  if (path.find(".<closure>.") != std::string::npos) {
    change = "Define this function outside the one that encloses it, and pass it what it needs";
  } else if (addition.target && path.find(".<locals>.") != std::string::npos) {
    change = fmt::format("Set `{} = None` before the function returns", *addition.target);
  } else if (addition.target && addition.how != "call") {
    const bool is_container = addition.how == "item" || addition.how == "key";
    change = fmt::format("Break the cycle when you are done with each object: {}",
                         is_container ? "call " + with_method(addition.target, "clear()")
                                      : fmt::format("set `{} = None`", *addition.target));
  }
  return change + ". Or call `gc.collect()` now and then.";
}

}  // namespace lowtide
