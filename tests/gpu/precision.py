"""Find the products that a GPU would round to fewer bits than float32 has."""

from hlo import Module, Op

_EXACT_ALGORITHMS = {"dot_f32_f32_f32", "dot_f64_f64_f64"}


def rounded_products(module: Module) -> list[Op]:
    ops = dict.fromkeys(op for top in module.entry.ops for op in top.inside())
    return [op for op in ops if _is_product(op) and _is_rounded(op)]


def _is_product(op: Op) -> bool:
    """Triton's kernels keep their `dot` inside a fusion; cuBLAS's are custom calls."""
    is_library_call = op.find(r'custom_call_target="__cublas\$(gemm|lt\$matmul)')
    return op.code in ("dot", "convolution") or bool(is_library_call)


def _is_rounded(product: Op) -> bool:
    dtypes = {operand.arrays[0][0] for operand in product.operands[:2]}
    if dtypes & {"bf16", "f16"}:
        return True
    if "f32" not in dtypes:
        return False
    if algorithm := product.find(r'(?i)algorithm(?:=|":"ALG_)(dot_\w+)'):
        return algorithm.lower() not in _EXACT_ALGORITHMS
    # "high" means TF32 too.
    precisions = product.find(r'operand_precision(?:=\{|":\[)([^]}]*)') or ""
    return precisions.lower().count("highest") < 2
