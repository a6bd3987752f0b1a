"""The GRU's scan for NVIDIA GPUs: one launch for all tokens. XLA makes the sums over tokens after it."""

from typing import Any

import jax
import jax.numpy as jnp

from agr_jax.core.arrays import Array
from agr_jax.encoders.kernel import calls, cuda


def both_directions(
    recurrent: Array, bias: Array, projected: Array, mask: Array, valid: Array
) -> list[Array]:
    """Each direction's [T, B, H] states, from [T, B, 2, 3, H] projections and a [T, B] mask and valid."""
    mask, valid = (jnp.broadcast_to(x, projected.shape[:2]) for x in (mask, valid))
    arrays = [jnp.float32(x) for x in (recurrent, bias, projected, mask, valid)]
    return list(_scan(*calls.varying_as(arrays, arrays)))


@jax.custom_vjp
def _scan(recurrent: Array, bias: Array, projected: Array, mask: Array, valid: Array) -> Array:
    units = recurrent.shape[-1]
    shapes = [(2, *valid.shape, units)]
    return cuda.launch("forward", units, shapes, recurrent, bias, projected, mask, valid)[0]


def _forward(recurrent: Array, bias: Array, projected: Array, mask: Array, valid: Array) -> tuple[Array, Any]:
    units = recurrent.shape[-1]
    shapes = (2, *valid.shape, units), (2, *valid.shape, 4, units)
    states, gates = cuda.launch("forward_saving", units, shapes, recurrent, bias, projected, mask, valid)
    return states, (recurrent, projected, mask, valid, states, gates)


def _backward(residuals: Any, d_states: Array) -> tuple[Any, ...]:
    recurrent, projected, mask, valid, states, gates = residuals
    (d_gates,) = cuda.launch(
        "backward", recurrent.shape[-1], [gates.shape], recurrent, states, gates, d_states, valid
    )
    none = jnp.zeros_like(states[0, :1])
    previous = jnp.stack([jnp.concatenate([none, states[0, :-1]]), jnp.concatenate([states[1, 1:], none])])
    # For all four, since leaving out the candidate's would copy the rest.
    products = jnp.einsum("stbh,stbgk->sghk", previous, d_gates)
    d_drive = jnp.moveaxis(d_gates[..., :3, :], 0, 2)
    return (
        jnp.concatenate([products[:, :2], products[:, 3:]], axis=1),
        d_gates.sum(axis=1).swapaxes(1, 2),
        mask[..., None, None, None] * d_drive,
        jnp.sum(d_drive * projected, axis=(2, 3, 4)),
        None,
    )


_scan.defvjp(_forward, _backward)
