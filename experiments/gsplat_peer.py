"""gsplat's side of `against_gsplat`: rendering and an MCMC training step, under each of its fast settings."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nerfjax import Gaussians, SplatConfig
from nerfjax.data.feed import Views

try:
    import gsplat
    import torch
except ModuleNotFoundError as error:
    raise SystemExit(f'{error}. This needs an NVIDIA GPU, and `pip install ".[cuda,gsplat]"`.') from None

Call = Callable[[int], Any]

# gsplat empties PyTorch's cache whenever it densifies. At a fixed count that only costs it time.
torch.cuda.empty_cache = lambda: None


class Settings(NamedTuple):
    packed: bool
    tile_size: int
    adam: str = "fused"


RENDER_SETTINGS = [Settings(packed, tile_size) for packed in (False, True) for tile_size in (16, 8)]
ADAMS = "fused", "selective"


class Peer:
    """Views and Gaussians are on the host, and in scene coordinates."""

    def __init__(self, gaussians: Gaussians, views: Views, background: tuple[float, ...]) -> None:
        self._gaussians, cameras = gaussians, views.cameras
        fx, fy, cx, cy = np.asarray(cameras.intrinsics).T
        zero = np.zeros_like(fx)
        self._intrinsics = _on_gpu(
            np.array([[fx, zero, cx], [zero, fy, cy], [zero, zero, zero + 1]]).transpose(2, 0, 1)
        )
        self._poses = _on_gpu(np.linalg.inv(np.asarray(cameras.world_from_camera, np.float64)).astype(np.float32))
        self._size = cameras.width, cameras.height
        self._photos, self._background = _on_gpu(views.images), _on_gpu(np.array(background, np.float32))

    def renderer(self, settings: Settings, cotangent: np.ndarray | None = None) -> Call:
        """From a view's number to its image, or with a `cotangent` to gradients. Activations are done beforehand."""
        means, quats, log_scales, logits, sh = map(_on_gpu, self._gaussians)
        inputs = [
            x.requires_grad_(cotangent is not None) for x in (means, quats, log_scales.exp(), logits.sigmoid(), sh)
        ]
        if cotangent is None:
            return lambda view: self._rasterize(inputs, view, settings)[0][0]
        by_image = _on_gpu(cotangent[None])
        return lambda view: torch.autograd.grad(self._rasterize(inputs, view, settings)[0], inputs, by_image)

    def trainer(self, settings: Settings, config: SplatConfig, decay: float) -> Call:
        """From a step's number to that step, with an L1 loss alone. `decay` is what is left of the positions' rate."""
        means, quats, log_scales, logits, sh = self._gaussians
        rates, mcmc = config.rates, config.mcmc
        groups = {
            "means": (means, rates.means * decay),
            "quats": (quats, rates.quats),
            "scales": (log_scales, rates.scales),
            "opacities": (logits, rates.opacities),
            "sh0": (sh[:, :1], rates.color),
            "shN": (sh[:, 1:], rates.harmonics),
        }
        params = {name: torch.nn.Parameter(_on_gpu(x)) for name, (x, _) in groups.items()}
        optimizers = {name: _adam(settings.adam, params[name], rate) for name, (_, rate) in groups.items()}
        strategy = gsplat.MCMCStrategy(cap_max=len(means), noise_lr=mcmc.noise, refine_start_iter=0)
        state = strategy.initialize_state()

        def step(number: int) -> None:
            view = number % len(self._photos)
            scales, opacities = params["scales"].exp(), params["opacities"].sigmoid()
            inputs = [params["means"], params["quats"], scales, opacities, torch.cat([params["sh0"], params["shN"]], 1)]
            colors, alphas, info = self._rasterize(inputs, view, settings)
            photo = self._photos[view] / 255
            error = colors[0] - photo[..., :3] + (photo[..., 3:] - alphas[0]) * self._background
            penalty = mcmc.opacity_penalty * opacities.mean() + mcmc.scale_penalty * scales.mean()
            (error.abs().mean() + penalty).backward()
            arguments = [_visible(info, len(means))] if settings.adam == "selective" else []
            for optimizer in optimizers.values():
                optimizer.step(*arguments)
                optimizer.zero_grad(set_to_none=True)
            strategy.step_post_backward(params, optimizers, state, number, info, lr=rates.means * decay)

        return step

    def _rasterize(self, inputs: list[torch.Tensor], view: int, settings: Settings) -> Any:
        camera = self._poses[view : view + 1], self._intrinsics[view : view + 1], *self._size
        options = {"packed": settings.packed, "tile_size": settings.tile_size}
        return gsplat.rasterization(*inputs, *camera, sh_degree=self._gaussians.sh_degree, **options)


def wait(_: Any) -> None:
    torch.cuda.synchronize()


def peak_memory_since_last_asked() -> int:
    peak = torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    return peak


def _adam(kind: str, parameter: torch.Tensor, rate: float) -> torch.optim.Optimizer:
    groups = [{"params": [parameter], "lr": rate}]
    if kind == "selective":
        return gsplat.SelectiveAdam(groups, eps=1e-15, betas=(0.9, 0.999))
    return torch.optim.Adam(groups, eps=1e-15, fused=True)


def _visible(info: dict[str, Any], count: int) -> torch.Tensor:
    if info["gaussian_ids"] is None:
        return (info["radii"][0] > 0).all(-1)
    return torch.zeros(count, dtype=torch.bool, device="cuda").index_fill_(0, info["gaussian_ids"], True)


def _on_gpu(array: Any) -> torch.Tensor:
    return torch.from_numpy(np.array(array, order="C")).cuda()
