"""Lightning on several ranks. The argument is its strategy."""

import sys

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader


class Model(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 1024))

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        return self.layers(batch).square().mean()

    def validation_step(self, batch: torch.Tensor) -> None:
        self.log("loss", self.layers(batch).square().mean(), sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters())


loader = DataLoader(torch.randn(128, 1024), batch_size=8)
trainer = lightning.Trainer(strategy=sys.argv[1], max_epochs=1, enable_progress_bar=False)
trainer.fit(Model(), loader, loader)
print("saved", trainer.checkpoint_callback.best_model_path.rpartition("/")[2])
