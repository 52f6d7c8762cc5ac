"""The Trainer: `from_pretrained`, accumulation, the best model at the end, and resuming."""

import torch
import transformers
import true_counts


class Counting(transformers.TrainerCallback):
    def on_epoch_begin(self, *_, **__):
        true_counts.note("epoch")

    def on_evaluate(self, *_, **__):
        true_counts.note("validation")

    def on_save(self, *_, **__):
        true_counts.note("save")

    def on_step_end(self, *_, **__):
        true_counts.note_step()

    on_substep_end = on_step_end


def sentences(count):
    return [{"input_ids": ids, "labels": ids[0] % 2} for ids in torch.randint(32, (count, 6))]


def train(resume=None, **options):
    model = transformers.BertForSequenceClassification.from_pretrained("base")
    true_counts.note("load")
    arguments = transformers.TrainingArguments(
        "out",
        use_cpu=True,
        per_device_train_batch_size=2,
        disable_tqdm=True,
        report_to="none",
        **options,
    )
    trainer = transformers.Trainer(
        model, arguments, train_dataset=training, eval_dataset=validation, callbacks=[Counting()]
    )
    with true_counts.reloading_if_stopped(lambda: (model, trainer.optimizer)):
        trainer.train(resume_from_checkpoint=resume)
    true_counts.counts["load"] += bool(resume) + arguments.load_best_model_at_end
    return trainer


transformers.set_seed(0)
training, validation = sentences(20), sentences(12)
config = transformers.BertConfig(
    vocab_size=32, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16
)
transformers.BertForSequenceClassification(config).save_pretrained("base", max_shard_size="20KB")
true_counts.note("save")

by_steps = {"gradient_accumulation_steps": 4, "eval_strategy": "steps", "eval_steps": 2}
epochs = true_counts.FOREVER if true_counts.RESCUED_TO else 2
train(num_train_epochs=epochs, save_steps=2, load_best_model_at_end=True, **by_steps)
resumed = train("out/checkpoint-4", num_train_epochs=3, save_steps=4, **by_steps)
resumed.save_model()
true_counts.note("save")
# Each epoch is now read to its end before its first backward, and a validation is one batch.
by_epochs = {"eval_strategy": "epoch", "save_strategy": "no", "per_device_eval_batch_size": 12}
train(num_train_epochs=2, gradient_accumulation_steps=16, **by_epochs)
true_counts.write(resumed.model)
