"""Stands in for the kernels that call cuFFT or cuSOLVER, which the simulated GPU lacks."""

from __future__ import annotations

from typing import Any

KERNELS = frozenset(
    """_cholesky_solve_helper _fft_c2c _fft_c2r _fft_r2c _linalg_det _linalg_eigh _linalg_eigvals
    _linalg_slogdet _linalg_solve_ex _linalg_svd cholesky cholesky_inverse geqrf linalg_cholesky_ex
    linalg_eig linalg_householder_product linalg_inv_ex linalg_lu linalg_lu_factor_ex
    linalg_lu_solve linalg_qr ormqr""".split()  # noqa: SIM905
)


def allocate_results(
    torch: Any, operator: Any, args: Any, outs: dict[str, Any], options: Any
) -> Any:
    """torch's meta kernel gives the shapes. The workspace is taken to be a copy of the input."""

    def as_meta(value: Any) -> Any:
        return torch.empty_like(value, device="meta") if isinstance(value, torch.Tensor) else value

    shaped = operator(*map(as_meta, args), **{key: as_meta(one) for key, one in options.items()})
    metas = shaped if isinstance(shaped, tuple) else (shaped,)
    workspace = torch.empty_like(args[0])
    if outs:
        results = [out.resize_(meta.shape) for out, meta in zip(outs.values(), metas)]
    else:
        results = [torch.empty_like(meta, device=workspace.device) for meta in metas]
    return tuple(results) if isinstance(shaped, tuple) else results[0]
