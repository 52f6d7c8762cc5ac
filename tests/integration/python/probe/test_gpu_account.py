"""The probe's accounts of the GPU, for jobs whose memory has known owners."""

import json
import subprocess
from collections import Counter

import pytest
from support import gpu
from support.harness import JOBS, MiB, Run, job, marked_line

pytestmark = pytest.mark.card

SOURCE = JOBS / "gpu" / "accounted.py"
TRACKED = ["small_batch", "large_batch", "late_zero_grad", "autocast", "plain_sgd", "checkpointed"]
PEAKS = [
    *(f"step_of:{name}" for name in (*TRACKED, "frozen")),
    *("one_long_batch", "validation_without_gradients", "wrapped_in_ddp", "compiled"),
    *("brings_a_model_between_steps", "in_a_cuda_graph", "peaks_in_its_set_up"),
    *("validation_with_gradients", "encodes_only_at_first", "many_short_steps"),
    *("on_a_torch_that_hides_hooks", "on_a_torch_that_hides_hooks:checkpointed"),
]
FAILURES = [
    *("fails_in_forward", "fails_in_backward", "fails_in_a_recomputed_block"),
    *("fails_in_the_optimizer", "fails_in_compiled_code", "fails_in_a_convolution", "fails_often"),
    *("keeps_outputs", "keeps_many_small_tensors", "keeps_graphs", "sums_graphs", "makes_cycles"),
    *("keeps_tensors_in_a_library", "carries_a_graph", "reloads_models", "fragments"),
    *("fails_in_the_first_step:forward", "fails_in_the_first_step:later", "fails_in_a_copy"),
    *("resnet:32", "fails_with_idle_attributes"),
    "fails_with:expandable_segments=True",
]
OTHERS = ["resnet:8", "phases", "native_memory", "observations", "leaves_cuda_alone"]
SIMULATED = ["on_two_cards", "convolution_without_its_workspace", "work_asked_of_the_device"]
SIMULATED *= not gpu.USE_REAL


class Case:
    def __init__(self, pid, result, run):
        self.result = result
        self.accounts = [x for x in run.records("gpu_account") if x["pid"] == pid]
        self.messages = [x for x in run.records("probe") if x["pid"] == pid]
        self.failures = [x for x in self.accounts if x["moment"] == "oom"]

    @property
    def account(self):
        """Of the last failure, or else of the peak."""
        return (self.failures or sorted(self.accounts, key=lambda x: x["allocated"]))[-1]

    def kinds(self):
        sizes = Counter()
        for owner in self.account["owners"]:
            sizes[owner["kind"]] += owner["bytes"]
        return sizes

    def largest(self, kind=None):
        return next(x for x in self.account["owners"] if kind in (None, x["kind"]))

    def model(self, holder):
        [model] = [x for x in self.account["models"] if x["holder"] == holder]
        return model


def environment(folder):
    return gpu.Card(2048, ledger=folder / "ledger", real=gpu.USE_REAL, count=2).env


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("watched")
    command = job("gpu/accounted", *PEAKS, *FAILURES, *OTHERS, *SIMULATED)
    run = Run(folder / "run", command, env=environment(folder), cwd=folder)
    assert [notice["text"] for notice in run.records("notice")] == []
    lines = map(json.loads, run.stdout.splitlines())
    return {name: Case(pid, result, run) for name, pid, result in lines}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    cases = [f"step_of:{name}:tracked" for name in TRACKED]
    command = job("gpu/accounted", *cases, "observations", *SIMULATED[-1:])
    output = subprocess.check_output(command, env=environment(tmp_path_factory.mktemp("alone")))
    return {name: result for name, _, result in map(json.loads, output.splitlines())}


def line(comment):
    return f"{SOURCE}:{marked_line(SOURCE, comment)}"


def about(mib):
    return pytest.approx(mib * MiB, rel=0.02)


@pytest.mark.parametrize("name", [*PEAKS, *FAILURES])
def test_nearly_every_byte_has_an_owner(watched, name):
    for account in watched[name].accounts:
        assert sum(owner["bytes"] for owner in account["owners"]) == account["allocated"]
    account = watched[name].account
    assert account["moment"] == ("oom" if name in FAILURES else "peak")
    assert watched[name].kinds()["unattributed"] <= 0.01 * account["allocated"]


@pytest.mark.parametrize("name", TRACKED)
def test_the_kinds_at_the_peak_agree_with_torchs_tracker(watched, alone, name):
    case, tracked = watched[f"step_of:{name}"], Counter(alone[f"step_of:{name}:tracked"])
    kinds = case.kinds()
    # The tracker calls the batch an activation, and the optimizer's temporaries its state.
    kinds["activations"] += kinds["kept"]
    if case.account["stage"] == "optimizer":
        kinds["optimizer"] += case.largest("temporary")["bytes"]
    expected = {
        "weights": tracked["Parameter"] + tracked["Buffer"],
        "gradients": tracked["Gradient"],
        "optimizer": tracked["Optstate"],
        "activations": tracked["Activation"],
    }
    assert {kind: kinds[kind] for kind in expected} == pytest.approx(expected, rel=0.02, abs=MiB)
    assert case.account["allocated"] == case.result


def test_each_phase_has_its_own_peak_though_the_job_resets_it(watched):
    case, peaks = watched["phases"], Counter()
    for peak in (peak for message in case.messages for peak in message.get("gpu_peaks", ())):
        peaks[peak.get("phase")] = max(peaks[peak.get("phase")], peak["allocated"])
    assert case.result["save"] < case.result["validation"] < case.result["epoch"]
    assert {phase: peaks[phase] for phase in case.result} == case.result


def test_a_rare_long_batch_is_the_peak(watched):
    case = watched["one_long_batch"]
    step = case.account["step"]
    assert (case.account["allocated"], case.account["steps"]) == (case.result, 21)
    assert (step["input_shape"], step["usual_shape"]) == ([8, 1024, 1024], [8, 64, 1024])
    assert step["usual_peak"] < case.result / 3
    assert len(case.accounts) <= 5


def test_a_creeping_peak_stays_exact_and_is_not_sent_at_every_step(watched):
    case = watched["many_short_steps"]
    peaks = [peak for message in case.messages for peak in message.get("gpu_peaks", ())]
    assert max(peak["allocated"] for peak in peaks) == case.result
    assert case.account["allocated"] == pytest.approx(case.result, rel=0.002)
    assert case.largest()["kind"] == "activations"
    assert case.account["step"]["optimizer_peak"] < 400 * MiB
    assert len(case.accounts) <= 30


def test_a_validation_may_be_the_peak(watched):
    case = watched["validation_without_gradients"]
    assert (case.account["phase"], case.account["stage"]) == ("validation", "inference")
    assert (case.account["allocated"], case.largest()["kind"]) == (case.result, "temporary")


def test_a_graph_that_no_backward_follows_is_seen(watched):
    case = watched["validation_with_gradients"]
    owner = case.largest()
    assert (owner["holder"], owner["line"]) == (
        "model.layers[*].mlp",
        line("the validation's call"),
    )
    assert (case.account["phase"], case.account["step"]["grad_enabled"]) == ("validation", True)


def test_a_model_that_ran_only_before_training_is_told_from_one_that_still_runs(watched):
    case = watched["encodes_only_at_first"]
    assert (case.model("encoder")["ran"], case.model("teacher")["ran"]) == ("earlier", "now")


@pytest.mark.parametrize(("stage", "use"), [("forward", "unknown"), ("later", "now")])
def test_idle_models_are_known_in_the_first_step(watched, stage, use):
    case = watched[f"fails_in_the_first_step:{stage}"]
    uses = [case.model(name)["ran"] for name in ("encoder", "spare", "teacher", "listed")]
    assert uses == ["earlier", "never", use, use]


def test_an_attribute_that_no_step_can_reach_is_idle_in_the_first_forward_pass(watched):
    models = watched["fails_with_idle_attributes"].account["models"]
    idle = {model["holder"] for model in models if model["ran"] == "never"}
    assert (len(models), idle) == (6, {"model.spare", "model.scorer"})


def test_the_set_up_has_a_peak_of_its_own(watched):
    case = watched["peaks_in_its_set_up"]
    assert case.account["phase"] == "set-up"
    owners = [(x["kind"], x["holder"], x["bytes"]) for x in case.account["owners"]]
    assert owners == [("temporary", "set-up", 1200 * MiB)]
    training = case.accounts[-1]
    assert (training["stage"], training["allocated"] < 300 * MiB) == ("backward", True)


def test_an_unfinished_deepcopy_is_one_copy_of_the_weights(watched):
    case = watched["fails_in_a_copy"]
    copied = case.largest("kept")
    assert (copied["holder"], copied["line"]) == ("best", line("the model is copied"))
    assert copied["like_weights"] == copied["bytes"] > 200 * MiB
    assert [model["holder"] for model in case.account["models"]] == ["model"]


def test_the_stages_that_have_not_run_are_estimated(watched):
    blocks = watched["resnet:32"].account["step"]["blocks"]
    assert [one["holder"] for one in blocks] == [f"model.layer{n}[*]" for n in (1, 2, 3, 4)]
    whole = sum(one["bytes"] for one in watched["resnet:8"].account["step"]["blocks"])
    assert sum(one["each"] * one["count"] for one in blocks) == pytest.approx(4 * whole, rel=0.1)


def test_autocast_would_halve_what_convolutions_and_batch_norms_save(watched):
    step = watched["resnet:8"].account["step"]
    halved = step["autocast_activations"] - step["autocast_weights"]
    assert halved == pytest.approx(step["activations"] / 2, rel=0.1)


def test_a_model_that_comes_and_goes_between_steps_owns_the_peak(watched):
    case = watched["brings_a_model_between_steps"]
    owner = case.largest()
    assert (owner["kind"], owner["bytes"]) == ("weights", about(384))
    assert case.account["allocated"] == case.result
    assert case.account["step"]["forward_peak"] < 250 * MiB


def test_memory_that_only_torch_holds_is_named(watched):
    buckets = watched["wrapped_in_ddp"].largest("gradients")
    assert (buckets["holder"], buckets["bytes"]) == ("DDP buckets", about(64))
    case = watched["step_of:autocast"]
    [casts] = [owner for owner in case.account["owners"] if owner["holder"] == "autocast cache"]
    assert (casts["bytes"], casts["fixed"]) == (about(96), True)
    assert case.account["step"]["autocast"] == "bfloat16"


def test_memory_that_nothing_shows_is_not_given_an_owner(watched):
    assert watched["native_memory"].kinds()["unattributed"] == pytest.approx(500 * MiB, rel=0.1)


def test_compiled_code_has_activations(watched):
    for name in ("compiled", "fails_in_compiled_code"):
        owner, step = watched[name].largest(), watched[name].account["step"]
        assert (owner["kind"], owner["holder"], step["compiled"]) == ("activations", "model", True)


def test_a_torch_that_hides_hooks_gives_the_same_sizes_and_recomputes_nothing(watched):
    assert watched["on_a_torch_that_hides_hooks"].largest()["holder"] == "model.layers[*].mlp"
    old, new = watched["on_a_torch_that_hides_hooks:checkpointed"], watched["step_of:checkpointed"]
    assert old.account["step"]["activations"] == about(new.account["step"]["activations"] / MiB)
    assert old.result == 3 * 2  # a block runs twice in each of three steps


def test_a_failure_in_forward_tells_how_far_it_had_come(watched):
    case = watched["fails_in_forward"]
    account, owner = case.account, case.largest()
    assert (account["stage"], account["requested"]) == ("forward", 128 * MiB)
    assert (owner["holder"], owner["line"]) == ("model.layers[*].mlp", line("the forward call"))
    weights, kept = case.largest("weights"), case.largest("kept")
    assert (weights["bytes"], weights["line"]) == (about(256), line("the model is built"))
    assert (kept["holder"], kept["bytes"], kept.get("of_batch")) == ("data", 100 * MiB, None)
    [blocks], [optimizer] = account["step"]["blocks"], account["optimizers"]
    assert (blocks["holder"], blocks["done"], blocks["count"]) == ("model.layers[*]", 4, 8)
    assert (blocks["each"], blocks["input"]) == (about(312), 32 * MiB)
    assert (optimizer["state"], optimizer["full_state"]) == (0, about(512))
    assert account["step"]["batch_size"] == 8192


def test_a_failure_on_autograds_thread_has_the_jobs_line(watched):
    case = watched["fails_in_backward"]
    assert case.account["stage"] == "backward"
    assert line("the backward call") in case.account["stack"]
    assert (case.kinds()["gradients"], case.kinds()["activations"]) == (about(144), about(240))


def test_a_failure_in_a_recomputed_block(watched):
    case = watched["fails_in_a_recomputed_block"]
    assert (case.account["stage"], case.account["step"]["checkpointing"]) == ("backward", True)
    assert case.largest()["kind"] == "activations"


def test_a_failure_in_the_optimizer(watched):
    case = watched["fails_in_the_optimizer"]
    assert (case.account["stage"], case.account["line"]) == (
        "optimizer",
        line("the optimizer's step"),
    )
    assert case.kinds()["weights"] == case.kinds()["gradients"] == about(448)
    assert case.account["optimizers"][0]["full_state"] == about(896)


@pytest.mark.parametrize(
    ("name", "holder", "comment", "is_graph"),
    [
        ("keeps_outputs", "recorder.history['outputs']", "the outputs are kept", False),
        ("keeps_many_small_tensors", "rows_by_index", "the rows are kept", False),
        ("keeps_graphs", "losses", "the graphs are kept", True),
        ("sums_graphs", "total", "the graphs are summed", True),
        ("carries_a_graph", "state", "the state is carried", True),
        ("keeps_tensors_in_a_library", "json.cache", "the library is called", False),
    ],
)
def test_what_is_kept_has_its_variable_and_line(watched, name, holder, comment, is_graph):
    owner = watched[name].largest()
    assert (owner["kind"], owner["holder"], owner["line"]) == ("kept", holder, line(comment))
    assert owner["bytes"] > 0.8 * watched[name].account["allocated"]
    assert owner.get("graph", 0) == about(owner["bytes"] / MiB * is_graph)


def test_garbage_is_told_from_what_is_kept(watched):
    owner = watched["makes_cycles"].largest()
    assert (owner["garbage"], owner["bytes"]) == (True, 1728 * MiB)


def test_models_that_are_reloaded_deleted_or_averaged(watched):
    case = watched["reloads_models"]
    again, deleted = case.model("again"), case.model("encoders[0]")
    assert case.account["stage"] == "loading"
    assert (again["twin_of"], again["equal"]) == ("encoders[0]", "yes")
    assert again["line"] == line("the model is loaded again")
    assert (deleted["deleted"], deleted["kept_by"]) == ("encoder_one", ["encoders", "embed"])
    assert (deleted["kept_line"], deleted["ran"]) == (line("the list is made"), "never")
    assert (case.model("ema")["ema"], case.model("model")["ran"]) == (True, "now")


def test_fragmentation_has_its_figures(watched):
    account = watched["fragments"].account
    sizes = [account[name] // MiB for name in ("requested", "fragmented", "largest_free")]
    assert sizes == [400, 800, 100]


def test_the_allocators_settings_are_known(watched):
    assert watched["fails_with:expandable_segments=True"].account["expandable_segments"]
    assert "expandable_segments" not in watched["fails_in_forward"].account


def test_a_job_that_fails_in_a_loop_sends_few_accounts_and_its_last(watched):
    case = watched["fails_often"]
    assert len(case.failures) <= 6
    assert max(message.get("gpu_ooms", 0) for message in case.messages) == 101
    assert case.account["step"]["batch_size"] == 16384
    assert case.largest()["holder"] == "model.layers[*].mlp"


def test_the_job_sees_the_statistics_and_history_that_it_would_see_alone(watched, alone):
    *_, is_model_freed = alone["observations"]
    assert is_model_freed
    assert watched["observations"].failures
    assert watched["observations"].result == alone["observations"]


def test_watching_does_not_start_cuda(watched):
    assert watched["leaves_cuda_alone"].result is False


@pytest.mark.simulated
def test_watching_adds_no_wait_copy_or_kernel(watched, alone):
    assert watched["work_asked_of_the_device"].accounts
    assert watched["work_asked_of_the_device"].result == alone["work_asked_of_the_device"]


@pytest.mark.simulated
def test_each_card_has_its_own_account(watched):
    case = watched["on_two_cards"]
    for index, holder in enumerate(("first", "second")):
        account = [x for x in case.accounts if x["device"] == f"cuda:{index}"][-1]
        assert account["allocated"] == case.result[index]
        assert [model["holder"] for model in account["models"]] == [holder]


@pytest.mark.simulated
def test_a_failure_that_cudnn_recovers_from_is_none(watched):
    case = watched["convolution_without_its_workspace"]
    assert case.result > 0
    assert (case.failures, [x for x in case.messages if "gpu_ooms" in x]) == ([], [])
