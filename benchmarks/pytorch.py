"""The hardest baseline: gpuboltz's algorithms in PyTorch, tuned as far as PyTorch allows.

Products are bfloat16 where that measures faster, with float32 master weights. Widths are padded for the
tensor cores. On a GPU the pieces go through ``torch.compile`` and each step replays from a CUDA graph.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from benchmarks.contenders import Work
from benchmarks.inputs import Case
from benchmarks.workloads import MEAN_FIELD_PASSES, Workload
from gpuboltz.model import Model
from gpuboltz.training.recipe import OFFSET_RATE

ALWAYS_OFF = -1e4  # the bias of a padding unit
DTYPES = (torch.bfloat16, torch.float32)


def draw(probability: Tensor) -> Tensor:
    """Compared in float32: bfloat16 uniforms would turn every unit on once in 512 draws."""
    if probability.is_cuda:
        return (torch.rand_like(probability) < probability).float()
    # The CPU's generator is serial, and fastest at 64 raw bits a call.
    bits = torch.empty(probability.numel() // 2, dtype=torch.int64).random_(-(2**63), None)
    return bits.view(torch.int32).view(probability.shape).float().lt_((probability - 0.5).mul_(2.0**32))


class Stack:
    def __init__(self, model: Model, device: str, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self.weights = [self.padded(self.padded(w.T).T).contiguous() for w in model.weights]
        self.biases = [self.padded(bias, ALWAYS_OFF) for bias in model.biases]
        self.base = self.padded(model.base_layers()[0].bias, ALWAYS_OFF)
        self.rounded = [w.to(dtype) for w in self.weights]  # the same memory in float32
        self.offsets = [bias.sigmoid() for bias in (self.base, *self.biases[1:])]

    def padded(self, values: np.ndarray | Tensor, fill: float = 0.0) -> Tensor:
        return pad(torch.as_tensor(values, device=self.device), (0, -values.shape[-1] % 8), value=fill)

    def noise(self, rows: int) -> list[Tensor]:
        return [draw(b.sigmoid().repeat(rows, 1)).to(self.dtype) for b in (self.base, *self.biases[1:])]

    def field(self, states: list[Tensor], i: int) -> Tensor:
        total = states[i - 1] @ self.rounded[i - 1] if i else states[1] @ self.rounded[0].T
        if 0 < i < len(self.weights):
            total = total.addmm_(states[i + 1], self.rounded[i].T)
        return total.float().add_(self.biases[i])

    def sweep(self, states: list[Tensor]) -> list[Tensor]:
        states = list(states)
        for i in (*range(1, len(states), 2), *range(0, len(states), 2)):
            states[i] = draw(self.field(states, i).sigmoid_()).to(self.dtype)
        return states

    def mean_field(self, visible: Tensor) -> list[Tensor]:
        """For an RBM or a DBM of two hidden layers."""
        from_data = (visible @ self.rounded[0]).float()
        if len(self.weights) == 1:
            return [visible, from_data.add_(self.biases[1]).sigmoid_().to(self.dtype)]
        fixed = from_data + self.biases[1]
        states = [visible, (fixed + from_data).sigmoid_().to(self.dtype), visible]
        for _ in range(MEAN_FIELD_PASSES):
            states[2] = self.field(states, 2).sigmoid_().to(self.dtype)
            states[1] = (states[2] @ self.rounded[1].T).float().add_(fixed).sigmoid_().to(self.dtype)
        return states

    def learn(self, visible: Tensor, chains: list[Tensor], rate: float) -> None:
        """One centred step, as ``Backend.update`` defines it."""
        positive, rows = self.mean_field(visible), len(visible)
        negative = [chains[0], self.field(chains, 1).sigmoid_().to(self.dtype), *chains[2:]]
        centred = [
            torch.cat(x).float().sub_(o) for *x, o in zip(positive, negative, self.offsets, strict=True)
        ]
        signed = [torch.cat([x[:rows], -x[rows:]]).mul_(rate / rows) for x in centred]
        for i, (below, above) in enumerate(itertools.pairwise(self.offsets)):
            # The step's products with the offsets are taken through its thin factors, which is cheaper.
            self.biases[i] -= (signed[i + 1] @ above) @ centred[i]
            self.biases[i + 1] -= (centred[i] @ below) @ signed[i + 1]
            if self.dtype == torch.float32:
                self.weights[i].addmm_(centred[i].T, signed[i + 1])
            else:
                self.weights[i] += centred[i].to(self.dtype).T @ signed[i + 1].to(self.dtype)
                self.rounded[i].copy_(self.weights[i])
        for bias, x in zip(self.biases, signed, strict=True):
            bias += x.sum(0)
        for offset, x in zip(self.offsets[1:], centred[1:], strict=True):
            offset += OFFSET_RATE * x[:rows].mean(0)

    def anneal(self, visible: Tensor, log_weights: Tensor, betas: Tensor, t: Tensor) -> None:
        """One temperature of AIS for an RBM, in place."""
        before, after = betas.index_select(0, t), betas.index_select(0, t + 1)
        field, shift = self.field([visible], 1), self.biases[0] - self.base
        hotter = after * field
        gain = (softplus(hotter) - softplus(before * field)).sum(1)
        log_weights += gain + (after - before) * (visible.float() * shift).sum(1)
        hidden = draw(hotter.sigmoid_()).to(self.dtype)
        field = torch.lerp(self.base, self.field([visible, hidden], 0), after)
        visible.copy_(draw(field.sigmoid_()))
        t += 1


class TunedPyTorch:
    def __init__(self, device: str) -> None:
        torch.set_grad_enabled(False)
        torch.set_float32_matmul_precision("high" if device == "cuda" else "highest")
        self.device, self._dtypes = device, {}
        tuning = "torch.compile and CUDA graphs" if device == "cuda" else "eager"
        self.description = f"PyTorch {torch.__version__}, {tuning}"

    def runs(self, workload: Workload) -> bool:
        return workload.task != "fit"

    def work(self, case: Case) -> Work:
        workload, model = case.workload, case.model()
        if workload.name not in self._dtypes:
            self._dtypes[workload.name] = min(DTYPES, key=lambda d: self._sweep_time(model, workload.rows, d))
            self.description += f"; {workload.name} in {str(self._dtypes[workload.name]).split('.')[1]}"
        stack = Stack(model, self.device, self._dtypes[workload.name])
        if self.device == "cuda":
            torch.compiler.reset()  # or the shapes of all workloads together would pass its recompile limit
            for name in {"train": ["sweep", "learn"], "sample": ["sweep"]}.get(workload.task, ["anneal"]):
                setattr(stack, name, torch.compile(getattr(stack, name), dynamic=False))
        if workload.task == "train":
            return self.training(stack, workload, case.rows(), case.rate)
        return (self.sampling if workload.task == "sample" else self.annealing)(stack, workload)

    def training(self, stack: Stack, workload: Workload, rows: np.ndarray, rate: float) -> Work:
        data, chains = stack.padded(rows, 0), stack.noise(workload.rows)
        grey = bool(((rows > 0) & (rows < 255)).any())

        def update() -> None:
            batch = data[torch.randint(len(data), (workload.rows,), device=self.device)] / 255
            _advance(stack, chains, workload.k)
            stack.learn((draw(batch) if grey else batch).to(stack.dtype), chains, rate)

        updates = self._repeated(update, workload.steps)
        return lambda: (updates(), stack.biases[1].cpu())

    def sampling(self, stack: Stack, workload: Workload) -> Work:
        chains, together = stack.noise(workload.rows), 50
        sweeps = self._repeated(lambda: _advance(stack, chains, together), workload.steps // together)

        def sample() -> Tensor:
            chains[0].copy_(stack.noise(workload.rows)[0])
            sweeps()
            return chains[0][:, : workload.widths[0]].float().cpu()

        return sample

    def annealing(self, stack: Stack, workload: Workload) -> Work:
        betas, together = torch.linspace(0, 1, workload.steps + 1, device=self.device), 10
        visible, t = stack.noise(workload.rows)[0], torch.zeros(1, dtype=torch.int64, device=self.device)
        log_weights = torch.zeros(workload.rows, dtype=torch.float64, device=self.device)

        def some() -> None:
            for _ in range(together):
                stack.anneal(visible, log_weights, betas, t)

        temperatures = self._repeated(some, workload.steps // together)

        def log_z_per_chain() -> Tensor:
            visible.copy_(stack.noise(workload.rows)[0])
            t.zero_()
            # At beta = 0 each hidden unit adds log 2, the padding too, which the anneal takes off again.
            log_weights.fill_(len(stack.biases[1]) * np.log(2)).add_(softplus(stack.base).sum())
            temperatures()
            return log_weights.cpu()

        return log_z_per_chain

    def _repeated(self, step: Callable[[], object], times: int) -> Work:
        if self.device == "cuda":
            step = _captured(step)
        return lambda: [step() for _ in range(times)]

    def _sweep_time(self, model: Model, rows: int, dtype: torch.dtype) -> float:
        stack = Stack(model, self.device, dtype)
        chains = stack.noise(rows if self.device == "cuda" else min(rows, 128))
        sweeps = self._repeated(lambda: _advance(stack, chains, 1), 20 if self.device == "cuda" else 1)
        times = []
        for _ in range(4):
            began = time.perf_counter()
            sweeps()
            chains[0][0, 0].item()
            times.append(time.perf_counter() - began)
        return min(times)


def _advance(stack: Stack, chains: list[Tensor], sweeps: int) -> None:
    states = chains
    for _ in range(sweeps):
        states = stack.sweep(states)
    for chain, state in zip(chains[::2], states[::2], strict=True):
        chain.copy_(state)


def _captured(step: Callable[[], object]) -> Callable[[], None]:
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # compiling and cuBLAS's set-up cannot be captured
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        step()

    def replay(_keeps_its_tensors_alive: object = step) -> None:
        graph.replay()

    return replay
