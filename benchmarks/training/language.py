"""Models from transformers."""

import json
import struct
import tempfile
from pathlib import Path

import torch
import transformers
from huggingface_hub import split_state_dict_into_shards_factory


def gpt2(checkpointing: bool) -> None:
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    if checkpointing:
        model.gradient_checkpointing_enable()
    model.cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(5):
        tokens = torch.randint(model.config.vocab_size, (4, 512))
        tokens, labels = tokens.cuda(), tokens.cuda()
        optimizer.zero_grad()
        outputs = model(input_ids=tokens, labels=labels)
        outputs.loss.backward()
        optimizer.step()


def bert_large(batch: int, checkpointing: bool = False) -> None:
    """Four samples to a step, as Trainer ran them under torch 1.

    Attention is not fused, AdamW takes one tensor at a time, and gradients are zeroed in place.
    """
    config = transformers.BertConfig(
        hidden_size=1024,
        intermediate_size=4096,
        num_hidden_layers=24,
        num_attention_heads=16,
        attn_implementation="eager",
    )
    model = transformers.BertForSequenceClassification(config).cuda()
    if checkpointing:
        model.gradient_checkpointing_enable()
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
    for _ in range(8):
        for _ in range(4 // batch):
            tokens = torch.randint(100, 30_000, (batch, 512)).cuda()
            model(tokens, labels=torch.zeros(batch, dtype=torch.long).cuda()).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=False)
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)


def llama_config(
    width: int, inner: int, layers: int, heads: int, key_heads: int
) -> transformers.LlamaConfig:
    return transformers.LlamaConfig(
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
        use_cache=False,
    )


def save_blank(config: transformers.LlamaConfig, folder: str) -> None:
    """Writes a bf16 checkpoint of zeros, in sparse shards of 5 GB, to stand in for a download."""
    config.save_pretrained(folder)
    with torch.device("meta"):
        weights = transformers.LlamaForCausalLM(config).bfloat16().state_dict()
    shards = split_state_dict_into_shards_factory(
        weights,
        get_storage_size=lambda weight: weight.nbytes,
        filename_pattern="model{suffix}.safetensors",
        max_shard_size="5GB",
    )
    for file_name, names in shards.filename_to_tensors.items():
        entries, end = {}, 0
        for name in names:
            offsets = end, (end := end + weights[name].nbytes)
            entries[name] = {"dtype": "BF16", "shape": weights[name].shape, "data_offsets": offsets}
        header = json.dumps(entries).encode()
        header += b" " * (-len(header) % 8)
        with Path(folder, file_name).open("wb") as file:
            file.write(struct.pack("<Q", len(header)) + header)
            file.truncate(file.tell() + end)
    index = {"metadata": shards.metadata, "weight_map": shards.tensor_to_filename}
    Path(folder, "model.safetensors.index.json").write_text(json.dumps(index))


def tinyllama_in_4_bits() -> None:
    """One pass each way with LoRA, in fp32. The model stays in eval mode, without checkpointing."""
    import peft

    with tempfile.TemporaryDirectory() as folder:
        save_blank(llama_config(2048, 5632, 22, 32, 4), folder)
        model = transformers.AutoModelForCausalLM.from_pretrained(
            folder,
            dtype=torch.float16,
            device_map="cuda",
            quantization_config=transformers.BitsAndBytesConfig(load_in_4bit=True),
        )
    adapters = peft.LoraConfig(r=16, lora_alpha=32, lora_dropout=0.05, task_type="CAUSAL_LM")
    model = peft.get_peft_model(peft.prepare_model_for_kbit_training(model), adapters)
    tokens = torch.randint(10_000, (1, 1000), device="cuda")
    outputs = model(tokens, labels=tokens)
    outputs.loss.backward()


def llama_with_lora(shape: list[int]) -> None:
    """Trainer on a checkpoint in bf16, with one sample of 1,024 tokens to a step."""
    import peft

    with tempfile.TemporaryDirectory() as folder:
        save_blank(llama_config(*shape), folder)
        model = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.bfloat16, device_map="cuda"
        )
        model = peft.get_peft_model(model, peft.LoraConfig(r=16, task_type="CAUSAL_LM"))
        samples = [{"input_ids": row, "labels": row} for row in torch.randint(32_000, (500, 1024))]
        arguments = transformers.TrainingArguments(
            folder, per_device_train_batch_size=1, bf16=True, report_to="none"
        )
        transformers.Trainer(model, arguments, train_dataset=samples).train()


def small_llama(checkpointing: bool = False) -> None:
    model = transformers.LlamaForCausalLM(llama_config(1024, 2816, 8, 16, 16)).cuda()
    if checkpointing:
        model.gradient_checkpointing_enable()
    optimizer = torch.optim.AdamW(model.parameters())
    for tokens in torch.randint(32_000, (8, 4, 1024)).cuda():
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
