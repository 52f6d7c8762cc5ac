"""Prints the extra MiB of the examples' steps, lowtide's way and the usual way.

finetuning.py sd3 HEADS LAYERS | sdxl WIDTH DEPTH | averaging MIB
"""

import ctypes
import hashlib
import json
import sys
from pathlib import Path

import lowtide
import safetensors.torch
import torch
from support.peak_memory import MiB, extra_memory, resident


def size_of(*modules):
    return round(sum(p.nbytes for module in modules for p in module.parameters()) / MiB, 1)


def sd3(heads, layers):
    import sd3_controlnet as example

    def reloading():
        options = {"controlnet": trainer.controlnet, "torch_dtype": torch.bfloat16}
        pipe = example.Pipeline.from_pretrained("base", **options, **example.NO_TEXT)
        with torch.autocast("cpu", torch.bfloat16):
            return trainer.generate(pipe)

    # Freed activations go straight back to the system, so that two peaks can be compared.
    ctypes.CDLL(None).mallopt(-3, 64 * 1024)  # M_MMAP_THRESHOLD
    example.write_base_model(Path("base"), heads, layers)
    trainer = example.Trainer(Path("base"))
    trainer.step()
    pipe = trainer.live_pipeline()
    trainer.generate(pipe)  # imports and maps the code that both ways need
    live, image = extra_memory(trainer.validate)
    reloaded, same_image = extra_memory(reloading)
    return {
        "weights": size_of(trainer.transformer, trainer.vae, trainer.controlnet),
        "activations": extra_memory(lambda: trainer.generate(pipe))[0],
        "live": live,
        "reloading": reloaded,
        "identical": torch.equal(image, same_image) and image.std().item() > 0,
    }


def sdxl(width, depth):
    import sdxl_finetune as example

    def usual_backup():
        unet.to("cpu")
        torch.save({name: value.state_dict() for name, value in state.items()}, "usual.pt")

    def usual_export():
        backup = {name: tensor.clone() for name, tensor in unet.state_dict().items()}
        unet.load_state_dict(state["ema"].weights())
        fused = example.with_fused_attention(unet.state_dict(), torch.cat)
        weights = {name: tensor.bfloat16() for name, tensor in fused.items()}
        digest = hashlib.sha256()
        for name in sorted(weights):
            digest.update(weights[name].view(torch.uint8).numpy().tobytes())
        safetensors.torch.save_file(weights, "usual.safetensors", {"hash": digest.hexdigest()})
        unet.load_state_dict(backup)
        return digest.hexdigest()

    def usual_resume():
        for name, saved in torch.load("usual.pt").items():
            state[name].load_state_dict(saved)

    state = example.make_state(width, depth)
    unet = state["unet"]
    example.train_step(state)
    checkpoints = lowtide.Checkpoints("run")
    steps = {
        "backup": lambda: checkpoints.save(1, state),
        "export": lambda: example.export(state["ema"], Path("ema.safetensors")),
        "resume": lambda: checkpoints.resume(state),
        "usual backup": usual_backup,
        "usual export": usual_export,
        "usual resume": usual_resume,
    }
    results = {name: extra_memory(work) for name, work in steps.items()}
    figures = {name: extra for name, (extra, _) in results.items()}
    is_identical = results["export"][1] == results["usual export"][1]
    return {"weights": size_of(unet), **figures, "identical": is_identical}


def averaging(size):
    from support.toy_device import TOY

    def validate(**options):
        with lowtide.validation(**options):
            return resident()

    figures = {}
    cases = [(torch.float32, torch.float32, "cpu"), (torch.bfloat16, torch.bfloat16, "cpu")]
    cases += [(torch.bfloat16, torch.float32, "cpu")]  # parked below, so it has the full size
    cases += [(torch.float32, torch.float32, TOY)] if TOY else []
    for weights, shadow, device in cases:
        parts = [torch.ones(size * MiB // 8, dtype=weights).to(device) for _ in range(2)]
        model = torch.nn.ParameterList(parts)
        del parts
        ema = lowtide.EMA(model, dtype=shadow, device="cpu")
        case = f"{weights} on {device} into {shadow}".replace("torch.", "")
        figures[f"update, {case}"] = extra_memory(ema.update)[0]
        figures[f"swap, {case}"] = extra_memory(lambda ema=ema: validate(ema=ema))[0]
    before = resident()
    figures["parking"], inside = extra_memory(lambda: validate(park=ema))
    return {**figures, "freed by parking": round(before - inside, 1)}


work = {"sd3": sd3, "sdxl": sdxl, "averaging": averaging}[sys.argv[1]]
print(json.dumps(work(*map(int, sys.argv[2:]))))
