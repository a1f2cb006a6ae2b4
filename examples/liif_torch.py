"""The model of liif.py in torch. Images are channels-last, as in liif_flax.py."""

import torch
from torch import nn

from xutils import coords

WIDTH, HIDDEN, LAYERS = 32, 64, 4


class LIIF(nn.Module):
    """An encoder gives a feature map, and a decoder gives the colour at any point of it."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, WIDTH, 3, padding=1)
        self.layers = nn.ModuleList(nn.Conv2d(WIDTH, WIDTH, 3, padding=1) for _ in range(LAYERS))
        self.decoder = nn.Sequential(
            nn.Linear(WIDTH + 4, HIDDEN),
            nn.ReLU(),
            nn.Linear(HIDDEN, HIDDEN),
            nn.ReLU(),
            nn.Linear(HIDDEN, 3),
        )

    def forward(self, low, coord, cell):
        features = self.stem(4 * low.movedim(-1, 1) - 2)
        for layer in self.layers:
            features = features + layer(features.relu())
        vectors, offsets, weights = coords.local_ensemble(features, coord)
        cell = cell * cell.new_tensor(low.shape[1:3])  # in the units of the offsets
        cells = cell[..., None, :].expand_as(offsets)
        guesses = self.decoder(torch.cat([vectors, offsets, cells], dim=-1))
        detail = (guesses * weights[..., None]).sum(-2)
        return coords.sample_at(low, coord, channel_axis=-1) + detail / 4


def fit(batches, steps):
    torch.manual_seed(0)
    model = LIIF()
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for batch in batches:
        low, coord, cell, colours = map(torch.from_numpy, batch)
        optimizer.zero_grad()
        (model(low, coord, cell) - colours).abs().mean().backward()
        optimizer.step()
        schedule.step()
    return model


@torch.no_grad()
def enlarge(model, low, size):
    low = torch.from_numpy(low)
    coord, cell = coords.make_coord(size, like=low), coords.make_cell(size, like=low)
    colours = model(low[None], coord[None], cell[None])[0]
    return coords.from_pixel_samples(colours, size, channel_axis=-1).numpy()
