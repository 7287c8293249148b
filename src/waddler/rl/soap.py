"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each layer's gradient covariance.

On networks this small the change of basis costs little compared with the backward pass.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from waddler.rl.mixed_precision import to_compute_dtype

BETAS = (0.9, 0.99)
COVARIANCE_INTERVAL = 2
"""Steps between updates of the gradient covariances."""
BASIS_INTERVAL = 20
"""Steps between updates of their eigenbases."""


class Soap(torch.optim.Optimizer):
    """Parameters that are not matrices get plain Adam."""

    def __init__(self, parameters: Iterable[nn.Parameter], lr: float, betas: tuple[float, float]) -> None:
        super().__init__(parameters, {"lr": lr, "betas": betas})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for parameter in self._get_parameters_with_gradients():
            bias_correction = self._advance_state(parameter)
            update = self._compute_update(parameter, bias_correction)
            parameter.add_(update, alpha=-self.param_groups[0]["lr"])

    def _get_parameters_with_gradients(self) -> list[Tensor]:
        return [parameter for parameter in self.param_groups[0]["params"] if parameter.grad is not None]

    def _advance_state(self, parameter: Tensor) -> float:
        """Count a step and update the preconditioner. Returns Adam's bias correction."""
        gradient, state = parameter.grad, self.state[parameter]
        beta1, beta2 = self.param_groups[0]["betas"]
        assert gradient is not None
        if not state:
            state.update(steps=0, exp_avg=torch.zeros_like(gradient), exp_avg_sq=torch.zeros_like(gradient))
        if gradient.ndim == 2 and state["steps"] % COVARIANCE_INTERVAL == 0:
            _update_preconditioner(state, gradient, beta2**COVARIANCE_INTERVAL)
        state["steps"] += 1
        return (1 - beta2 ** state["steps"]) ** 0.5 / (1 - beta1 ** state["steps"])

    def _compute_update(self, parameter: Tensor, scale: Tensor | float) -> Tensor:
        gradient, state = parameter.grad, self.state[parameter]
        beta1, beta2 = self.param_groups[0]["betas"]
        assert gradient is not None
        if is_matrix := gradient.ndim == 2:
            left, right = to_compute_dtype(state["left_basis"]), to_compute_dtype(state["right_basis"])
            gradient = (left.T @ to_compute_dtype(gradient) @ right).float()
        exp_avg = state["exp_avg"].lerp_(gradient, 1 - beta1)
        exp_avg_sq = state["exp_avg_sq"].lerp_(gradient.square(), 1 - beta2)
        update = (exp_avg / exp_avg_sq.sqrt().add_(1e-8)).mul_(scale)
        return (left @ to_compute_dtype(update) @ right.T).float() if is_matrix else update


def _update_preconditioner(state: dict, gradient: Tensor, beta: float) -> None:
    for axis, (side, rows) in enumerate((("left", gradient), ("right", gradient.T))):
        basis_key, covariance_key = f"{side}_basis", f"{side}_covariance"
        if state["steps"] == 0:
            state[covariance_key] = (1 - beta) * rows @ rows.T
            state[basis_key] = torch.linalg.eigh(state[covariance_key].double()).eigenvectors.flip(1).float()
            continue
        covariance = state[covariance_key].addmm_(rows, rows.T, beta=beta, alpha=1 - beta)
        if state["steps"] % BASIS_INTERVAL == 0:
            # One power iteration, sorted by descending eigenvalue. Both moments follow the new basis.
            old_basis = state[basis_key]
            product = covariance @ old_basis
            order = (old_basis * product).sum(0).argsort(descending=True)
            state["exp_avg_sq"] = state["exp_avg_sq"].index_select(axis, order)
            state[basis_key] = torch.linalg.qr(product[:, order]).Q
            rotation = old_basis.T @ state[basis_key]
            state["exp_avg"] = state["exp_avg"] @ rotation if axis else rotation.T @ state["exp_avg"]
