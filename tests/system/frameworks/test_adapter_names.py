"""`load(into=)` against PEFT's own loaders, on the files of adapters."""

import diffusers
import lowtide
import peft
import pytest
import torch
from support.frameworks import diffusion_pipeline, language_model, unet
from support.pretrained import assert_same_weights, refusal, rename_in_file, vit

pytestmark = pytest.mark.filterwarnings("error:.*(stay on meta|left these out|does not use)")

ADAPTERS = {
    "lora": lambda: peft.LoraConfig(modules_to_save=["lm_head"]),
    "dora": lambda: peft.LoraConfig(use_dora=True, bias="all"),
    "embeddings": lambda: peft.LoraConfig(target_modules=["embed_tokens", "q_proj"]),
    "ia3": peft.IA3Config,
    "vera": peft.VeraConfig,
    "prompt": lambda: peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2),
}


def adapted(config, name="default", make=language_model):
    torch.manual_seed(0)
    return peft.get_peft_model(make(), config, name)


def trained(model):
    for weight in (weight for weight in model.parameters() if weight.requires_grad):
        weight.detach().normal_()
    return model


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
@pytest.mark.parametrize("kind", ADAPTERS)
def test_an_adapter_loads_whatever_its_name(kind):
    source = trained(adapted(ADAPTERS[kind]()))
    source.save_pretrained("out", safe_serialization=kind != "ia3")
    assert_same_weights(lowtide.load("out", into=adapted(ADAPTERS[kind]())), source)
    if kind != "vera":  # whose file has the adapter's name
        model = lowtide.load("out", into=adapted(ADAPTERS[kind](), "other"))
        ids = torch.arange(4)[None]
        assert torch.equal(model.eval()(ids).logits, source.eval()(ids).logits)


def test_each_of_several_adapters_goes_to_its_own():
    def with_two():
        model = adapted(peft.LoraConfig())
        model.add_adapter("second", peft.LoraConfig(r=2))
        model.set_adapter("second")
        return model

    source, model = with_two(), with_two()
    for name, weight in source.named_parameters():
        if "lora_" in name:
            weight.detach().normal_()
    source.save_pretrained("out")
    for folder in ("out", "out/second"):
        lowtide.load(folder, into=model)
    assert_same_weights(model, source)


def test_an_adapter_that_transformers_holds_itself():
    def make():
        torch.manual_seed(0)
        model = language_model()
        model.add_adapter(peft.LoraConfig())
        return model

    trained(source := make()).save_pretrained("out")
    assert_same_weights(lowtide.load("out", into=make()), source)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (None, "is only in the file"),
        ({"lora_alpha": 32}, "lora_alpha=32 here, but 8 in adapter_config.json"),
        ({"r": 2}, "has the shape"),
        ({"target_modules": ["q_proj"]}, "v_proj.lora_A"),
        ({"target_modules": ["q_proj", "k_proj", "v_proj"]}, "k_proj.lora_A"),
    ],
)
def test_another_adapter_is_refused_with_a_way_that_works(settings, said):
    source = trained(adapted(peft.LoraConfig()))
    source.save_pretrained("out")
    message = refusal(adapted(peft.LoraConfig(**settings)) if settings else language_model())
    assert said in message
    torch.manual_seed(0)
    names = {"peft": peft, "base_model": language_model(), "folder": "out"}
    assert_same_weights(eval(message.split("`")[-2], names), source)


def test_prompts_are_not_loaded_into_the_network_that_made_them():
    config = peft.PromptEncoderConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    config.encoder_hidden_size = 4
    adapted(config).save_pretrained("out")
    assert "has only the prompts" in refusal(adapted(config))


def test_a_pipeline_s_adapter_goes_to_its_model_or_else_to_the_pipeline():
    def make():
        torch.manual_seed(0)
        model = unet()
        model.add_adapter(peft.LoraConfig(target_modules=["to_q"]))
        return model

    layers = peft.get_peft_model_state_dict(source := trained(make()))
    diffusers.StableDiffusionPipeline.save_lora_weights("out", unet_lora_layers=layers)
    assert_same_weights(lowtide.load("out", into=make()), source)
    pipeline = diffusion_pipeline()
    eval(refusal(pipeline.unet).split("`")[-2], {"pipeline": pipeline, "folder": "out"})
    loaded = peft.get_peft_model_state_dict(pipeline.unet, adapter_name="default_0")
    torch.testing.assert_close(loaded, layers)


def test_an_adapter_from_before_transformers_renamed_the_layers():
    def make():
        return adapted(peft.LoraConfig(target_modules=r".*\.(query|q_proj)"), make=vit)

    trained(source := make()).save_pretrained("out")
    old = {"vit.layers": "vit.encoder.layer", "q_proj": "attention.query"}
    rename_in_file(old, "out/adapter_model.safetensors")
    assert_same_weights(lowtide.load("out", into=make()), source)


def test_base_weights_are_to_be_loaded_before_the_adapter_is_added():
    language_model().save_pretrained("out")
    assert "before you add an adapter" in refusal(adapted(peft.LoraConfig()))
