"""LoRA under the Trainer, resuming from the last checkpoint if there is one."""

import os

import peft
import torch
import transformers
from support.jobs.rescued.mishaps import passing
from transformers.trainer_utils import get_last_checkpoint


def train(folder="out"):
    transformers.set_seed(0)
    data = [{"input_ids": ids, "labels": ids[0] % 2} for ids in torch.randint(32, (40, 6))]
    config = transformers.BertConfig(
        vocab_size=32,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
    )
    base = transformers.BertForSequenceClassification(config)
    base.bert.pooler.register_forward_hook(
        lambda layer, *_: passing("forward" if layer.training else "validation")
    )
    model = peft.get_peft_model(base, peft.LoraConfig(r=2, task_type="SEQ_CLS"))
    arguments = transformers.TrainingArguments(
        folder,
        use_cpu=True,
        num_train_epochs=3,
        per_device_train_batch_size=2,
        per_device_eval_batch_size=2,
        gradient_accumulation_steps=2,
        eval_strategy="steps",
        eval_steps=7,
        save_steps=4,
        save_total_limit=1,
        disable_tqdm=True,
        report_to="none",
    )
    os.makedirs(folder, exist_ok=True)
    trainer = transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data[:16])
    trainer.train(resume_from_checkpoint=get_last_checkpoint(folder))
    return list(model.parameters())


if __name__ == "__main__":
    torch.save(train(), "weights.pt")
