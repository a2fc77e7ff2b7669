"""RAM grows with every batch, because each open image keeps its pixels once it has been read."""

import io

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Photos(Dataset):
    def __init__(self, files):
        self.images = [Image.open(file) for file in files]

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        pixels = np.array(self.images[index].resize((8, 8)))
        return torch.from_numpy(pixels).flatten() / 255, index % 2


photo = io.BytesIO()
Image.new("RGB", (256, 256)).save(photo, "JPEG")
photos = Photos(io.BytesIO(photo.getvalue()) for _ in range(480))
model = nn.Linear(8 * 8 * 3, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for inputs, labels in DataLoader(photos, batch_size=8, shuffle=True, num_workers=2):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(inputs), labels).backward()
    optimizer.step()
