"""The verdicts of the ambiguity check on programs that users write."""

import re
from math import erf, sqrt

import numpy as np
import pytest

import abele
from abele import ops

A, B = np.random.default_rng(0).normal(0, 0.1, (2, 6, 8)).astype(np.float32)
RELU = np.maximum(A, 0)


@pytest.fixture
def b():
    return abele.Builder()


def assert_refused(builder, first, second, tensor):
    with pytest.raises(abele.AmbiguityError) as error:
        abele.InferenceSession(builder)
    message, at = str(error.value), rf" \({re.escape(__file__)}:\d+\)"
    pattern = f"Inplacing ambiguity detected. {first}{at} writes {tensor}, which {second}{at} "
    assert re.match(pattern, message), message
    for remedy in ("in_sequence()", "out-of-place", "check_ambiguity=False"):
        assert remedy in message


def relu_and_add(w0, w1):
    m = ops.relu_(w0)
    w0 += w1
    return m, w0


def test_two_unordered_writes(b):
    m, _ = relu_and_add(b.variable("w0", A), b.variable("w1", B))
    b.output("m", m)
    assert_refused(b, "relu_", "add_", "variable 'w0'")


def test_two_unordered_writes_in_a_callee(b):
    _, m = ops.call(relu_and_add, b.variable("w0", A), b.variable("w1", B))
    b.output("m", m)
    assert_refused(b, "relu_", "add_", "argument 'w0' of @fn.relu_and_add")


@pytest.mark.parametrize("is_input", [False, True])
def test_two_unordered_writes_in_a_callee_that_captures_a_weight(b, is_input):
    first, w1 = b.input("x0", A.shape) if is_input else b.variable("w0", A), b.variable("w1", B)
    _, m = ops.call(lambda x: relu_and_add(x, w1), first)
    b.output("m", m)
    assert_refused(b, "relu_", "add_", "argument 'x' of @fn.lambda")


def test_even_a_dead_reader_counts(b):
    a = b.variable("a", A)
    _ = a + 5
    e = ops.copy_(a, b.variable("b", B)) + 5
    b.output("e", e)
    b.output("e again", e)
    assert_refused(b, "copy_", "add", "variable 'a'")


@pytest.mark.parametrize("second", [ops.relu_, ops.gelu_])
def test_two_activations_in_place(b, second):
    a = b.variable("a", A)
    first, other = ops.relu_(a), second(a)
    b.output("b", first)
    b.output("c", other)
    assert_refused(b, "relu_", second.__name__, "variable 'a'")


def test_two_activations_in_sequence(b):
    with b.in_sequence():
        a = b.variable("a", A)
        first, second = ops.relu_(a), ops.gelu_(a)
        b.output("b", first)
        b.output("c", second)
    expected = RELU / 2 * (1 + np.vectorize(erf)(RELU / sqrt(2)))
    with abele.InferenceSession(b) as session:
        for array in (*session.run(None, {}), session.weight("a")):
            np.testing.assert_allclose(array, expected, atol=1e-7)


def test_a_diamond_with_one_side_in_place(b):
    a = b.variable("a", A)
    b.output("d", ops.add_(ops.relu(a), ops.relu_(a)))
    assert_refused(b, "relu_", "relu", "variable 'a'")


def test_a_diamond_out_of_place(b):
    a = b.variable("a", A)
    b.output("d", ops.add_(ops.relu(a), ops.relu(a)))
    with abele.InferenceSession(b) as session:
        np.testing.assert_array_equal(session.run(None, {})[0], 2 * RELU)
        np.testing.assert_array_equal(session.weight("a"), A)


def test_separate_sequences_are_unordered(b):
    a = b.variable("a", A)
    with b.in_sequence():
        ops.relu_(a)
    with b.in_sequence():
        b.output("y", a)
    assert_refused(b, "relu_", "output 'y'", "variable 'a'")


def test_a_call_that_writes_what_it_does_not_return(b):
    def clear(x):
        ops.copy_(x[0], 0)

    a = b.variable("a", A)
    ops.call(clear, a.T)
    b.output("elsewhere", a[:, 1:])
    abele.InferenceSession(b).close()
    b.output("y", a[5])
    assert_refused(b, "the call of @fn.clear", "output 'y'", "variable 'a'")


def test_a_call_that_reads_what_it_also_returns(b):
    a = b.variable("a", A)
    ops.call(lambda x: (x, x + 1), a)
    ops.relu_(a)
    assert_refused(b, "relu_", "the call of @fn.lambda", "variable 'a'")


def test_two_parameters_on_one_buffer(b):
    def both(x, y):
        return ops.relu_(x), y + 1

    ops.call(both, b.variable("p", A), b.variable("q", B))
    abele.InferenceSession(b).close()
    x = b.input("x", A.shape)
    ops.call(both, x, x[::-1])
    assert_refused(b, "relu_", "add", "input 'x'")


def test_without_the_check_ops_act_as_written(b):
    m, _ = relu_and_add(b.variable("w0", A), b.variable("w1", B))
    b.output("m", m)
    with abele.InferenceSession(b, abele.Options(check_ambiguity=False)) as session:
        np.testing.assert_array_equal(session.run(None, {})[0], RELU + B)


def test_ops_set_free_within_a_sequence_form_one_step(b):
    a = b.variable("a", A)
    with b.in_sequence():
        ops.relu_(a)
        with b.in_sequence(False):
            b.output("y", a)
        with b.in_sequence(False):
            ops.add_(a, 1)
        b.output("z", a)
    with abele.InferenceSession(b) as session:
        np.testing.assert_array_equal(session.run(None, {}), [RELU, RELU + 1])


@pytest.mark.parametrize("call", [ops.call, lambda body, x: body(x)])
def test_ops_set_free_are_unordered_among_themselves(b, call):
    with b.in_sequence(), b.in_sequence(False):
        call(lambda x: (ops.relu_(x), ops.gelu_(x)), b.variable("a", A))
    with pytest.raises(abele.AmbiguityError, match=r"relu_ .* gelu_"):
        abele.InferenceSession(b)


def test_in_sequence_takes_only_a_switch(b):
    with pytest.raises(abele.ModelError, match="in_sequence: the argument must be True or False"):
        b.in_sequence(None)


def test_a_copy_is_a_snapshot_that_may_be_written(b):
    a = b.variable("a", A)
    with b.in_sequence():
        before = ops.copy(a)
        ops.relu_(a)
        b.output("y", ops.neg_(before))
    with abele.InferenceSession(b) as session:
        np.testing.assert_array_equal(session.run(None, {})[0], -A)
        np.testing.assert_array_equal(session.weight("a"), RELU)
