"""With compute_metrics, Trainer gathers the logits of the whole evaluation set.

https://github.com/huggingface/transformers/issues/15466
"""

import sys
import time

import torch
from torch import Tensor, nn
from transformers import EvalPrediction, Trainer, TrainingArguments

MENDED = "--mended" in sys.argv
VOCABULARY = 8000


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(VOCABULARY, 8), nn.Linear(8, VOCABULARY)

    def forward(self, input_ids: Tensor, labels: Tensor) -> dict[str, Tensor]:
        time.sleep(0.12)
        logits = self.head(self.embed(input_ids))
        return {"loss": nn.functional.cross_entropy(logits[:, -1], labels[:, -1]), "logits": logits}


def texts(count: int) -> list[dict[str, Tensor]]:
    return [{"input_ids": row, "labels": row} for row in torch.randint(VOCABULARY, (count, 64))]


def best_token(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.argmax(-1)


def accuracy(result: EvalPrediction) -> dict[str, float]:
    guesses = result.predictions if MENDED else result.predictions.argmax(-1)
    return {"accuracy": float((guesses == result.label_ids).mean())}


arguments = TrainingArguments(
    "output",
    num_train_epochs=2,
    per_device_train_batch_size=4,
    per_device_eval_batch_size=4,
    eval_strategy="epoch",
    save_strategy="no",
    disable_tqdm=True,
    use_cpu=True,
)
trainer = Trainer(  # culprit
    LanguageModel(),
    arguments,
    train_dataset=texts(64),
    eval_dataset=texts(96),
    compute_metrics=accuracy,  # culprit
    preprocess_logits_for_metrics=best_token if MENDED else None,
)
trainer.train()  # culprit
