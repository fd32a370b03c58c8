"""A perceptron in PyTorch. `--fault` draws each batch on the host as it is needed, and not on the GPU."""

import argparse
import time

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--fault", action="store_true")
parser.add_argument("--scale", type=int, default=1)
args = parser.parse_args()
WIDTH, BATCH, STEPS = 64 * args.scale**2, 512 * args.scale, 12 if args.fault else 60

torch.set_float32_matmul_precision("high")
device = "cuda" if torch.cuda.is_available() else "cpu"
layers = [layer for _ in range(4) for layer in (torch.nn.Linear(WIDTH, WIDTH), torch.nn.GELU())]
model = torch.nn.Sequential(*layers).to(device)
optimizer = torch.optim.Adam(model.parameters())


def train_step() -> torch.Tensor:
    batch = torch.randn(BATCH, WIDTH, device="cpu" if args.fault else device).to(device)
    loss = torch.nn.functional.mse_loss(model(batch), batch)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


train_step().item()
began = time.perf_counter()
for _ in range(STEPS):
    loss = train_step()
loss.item()
print("seconds a step:", (time.perf_counter() - began) / STEPS)
