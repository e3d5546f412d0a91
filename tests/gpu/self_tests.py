"""Each limit can be broken. The file's name keeps it from `make test`, which has no plugin."""

import functools

import check
import h100
import jax
import jax.numpy as jnp
import pytest
from jax import lax
from programs import Program, array

N, D = 2**20, 128
exact = functools.partial(jnp.matmul, precision="highest")


def examine(function, **limits):
    program = Program("made up", function, (N, D), (array(D, 16),), **limits)
    return check.examine(program, h100.compile_for_h100(function, *program.args))


def slope(X, w, product=exact):
    return product(X.T, jnp.tanh(product(X, w)))


def descent(slope):
    def run(X, w):
        return lax.while_loop(lambda w: w.sum() > 1, lambda w: w - slope(X, w), w)

    return run


def in_blocks(count):
    def blocked(X, w):
        def add(index, total):
            return total + slope(lax.dynamic_slice_in_dim(X, index * (N // count), N // count), w)

        return lax.fori_loop(0, count, add, jnp.zeros_like(w))

    return blocked


def test_a_sound_step_passes():
    report = examine(descent(slope))
    assert (report.reads, report.writes, report.faults) == (2, 0, {})


def test_a_third_read_fails():
    report = examine(descent(lambda X, w: w * exact(X, slope(X, w)).max()))
    assert (report.reads, set(report.faults)) == (3, {"reads"})


def test_a_read_in_a_branch_counts():
    def sometimes(X, w):
        return lax.cond(w[0, 0] > 0, lambda: slope(X, slope(X, w)), lambda: w)

    assert examine(descent(sometimes)).reads == 4


def test_a_copy_in_each_step_fails_and_is_traced_to_its_line():
    report = examine(descent(lambda X, w: slope(lax.optimization_barrier(X - w[:, 0]), w)))
    assert (report.writes, set(report.faults)) == (1, {"reads", "writes", "memory"})
    assert "tests/gpu/self_tests.py:" in report.faults["writes"]


def test_a_copy_before_the_loop_fails_on_memory_alone():
    report = examine(lambda X, w: descent(slope)(lax.optimization_barrier(X - w[:, 0]), w))
    assert set(report.faults) == {"memory"}
    assert 1 <= report.temporaries < 1.3


def test_a_branch_for_columns_far_from_zero_has_its_own_limit():
    def either(X, w):
        far = jax.named_scope("far_from_zero")(lambda: slope(X, in_blocks(2)(X, w)))
        return lax.cond(w[0, 0] > 0, lambda: slope(X, w), far)

    report = examine(descent(either))
    assert (report.reads, report.writes) == (2, 0)
    assert report.far_reads >= 4 and "far_reads" in report.faults["reads"]


def test_blocks_add_up_to_passes():
    few, many = (examine(descent(in_blocks(count))) for count in (2, 1024))
    assert few.reads >= 2 and "blocks" not in few.faults
    assert many.reads >= 2 and "blocks" in many.faults


def test_a_program_whose_loop_is_not_found_fails():
    assert set(examine(slope).faults) == {"step"}


@pytest.mark.parametrize("library", ["triton", "cublas"])
@pytest.mark.parametrize(
    ("precision", "sound"),
    [
        (None, False),
        ("high", False),
        ("TF32_TF32_F32", False),
        ("BF16_BF16_F32", False),
        ("highest", True),
        ("F32_F32_F32", True),
    ],
)
def test_rounded_products_fail(monkeypatch, library, precision, sound):
    monkeypatch.setitem(h100.OPTIONS, "xla_gpu_enable_triton_gemm", library == "triton")
    program = Program("made up", functools.partial(jnp.matmul, precision=precision), (N, D), ())
    compiled = h100.compile_for_h100(program.function, array(N, D), array(D, 16))
    assert f"__{library}" in compiled.hlo
    assert ("precision" not in check.examine(program, compiled).faults) == sound


def test_the_command_fails_with_its_program_and_reads_its_dump(monkeypatch, tmp_path, capsys):
    rows = [Program(f"most-{n}", slope, (N, D), (array(D, 16),), False, reads=n) for n in (1, 2)]
    monkeypatch.setattr(check, "PROGRAMS", rows)
    assert check.main(["--dump", str(tmp_path)]) == 1
    capsys.readouterr()
    assert check.main(["most-2", "--load", str(tmp_path)]) == 0
    assert "| most-2 | 1,048,576 x 128 | the call | 2 | 0 |" in capsys.readouterr().out
