"""`abele-octconv`."""

import json
import random
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import conv_oracle

from abele.runtime.program import LoadedProgram
from abele.tools.octconv.layer import PASSES, Layer
from abele.tools.octconv.reference import Tolerance, draw_data, expected_results

pytestmark = pytest.mark.usefixtures("in_tmp_path")

WINDOW = "--kernel-size={2,3} --conv-groups=2 --batch-size=3 --padding-lower={1,2}"
MIXED = f"--input-channels=2 --output-channels=4 --field={{26,78}} {WINDOW} --alpha=0.5"
SINGLE = f"--input-channels=2 --output-channels=2 --field={{40,100}} {WINDOW} --tiles-per-ipu=16"
TINY = "--input-channels=1 --output-channels=1 --field=4"
SERIAL = '--options={"planType":"serial"}'


def numbers(label, text):
    return [int(number) for number in re.findall(rf"{label}: (\d+)", text)]


@pytest.mark.parametrize("plan", ["parallel", "serial"])
@pytest.mark.parametrize(
    ("layer", "reserved"),
    [
        (f"{MIXED} --tiles-per-ipu=32", {"perConvReservedTiles": 4}),
        (f"{MIXED} --tiles-per-ipu=32", {}),
        *(
            (f"{SINGLE} --alpha-in={a} --alpha-out={b}", {"perConvReservedTiles": 4})
            for a in (0.0, 1.0)
            for b in (0.0, 1.0)
        ),
    ],
)
def test_every_kind_of_layer_validates_under_both_plans(layer, reserved, plan, octconv):
    options = json.dumps({"planType": plan, **reserved}, separators=",:")
    outcome = octconv(f"{layer} --options={options}").check()
    assert outcome.out == ""
    assert ("reserving 8 for each" in outcome.err) == (plan == "parallel" and not reserved)


@pytest.mark.parametrize("result", ["y_lo", "y_hi", "dx_hl", "w_lh"])
def test_validation_fails_on_one_wrong_element(result, octconv, monkeypatch):
    def spoiled(program, *arguments):
        outputs = run(program, *arguments)
        (outputs.get(result, program._machine.state.get(result))).flat[3] *= 1.25
        return outputs

    run = LoadedProgram.run
    monkeypatch.setattr(LoadedProgram, "run", spoiled)
    octconv(MIXED).refused(1, f"mismatch in {result}", "Validation failed: 1 of")
    octconv(f"{MIXED} --tolerance=0.3").check()


def test_at_most_twenty_mismatches_are_listed(octconv):
    outcome = octconv(f"{MIXED} --tolerance=0 --absolute-tolerance=0")
    assert (outcome.code, outcome.err.count("mismatch in")) == (1, 20)


def test_the_rule_of_closeness():
    actual = np.array([100, 100, 0.09, 0.09, 3, np.nan, np.inf])
    expected = np.array([109, 111, -0.09, -0.2, 3.5, np.nan, 1e9])
    assert Tolerance(0.1, 0).mismatches(actual, expected).ravel().tolist() == [1, 3, 4, 5, 6]
    assert Tolerance(0.1, 0.5).mismatches(actual, expected).ravel().tolist() == [1, 5, 6]


@pytest.mark.parametrize("seed", range(60))
def test_the_model_and_the_flops_match_the_oracle(seed):
    rng = random.Random(seed)
    field, kernel = zip(
        *((rng.randint(1, 6), rng.randint(1, 4)) for _ in range(1 + seed % 3)), strict=True
    )
    windows = tuple(
        conv_oracle.random_window(rng, *axis) for axis in zip(field, kernel, strict=True)
    )
    layer = Layer(field, kernel, windows, 2, 3, 0, 0, 2, 2, *[np.dtype(np.float64)] * 2)
    data = draw_data(layer, PASSES, np.float64)
    x, w, dz, results = (
        data["x_hi"],
        data["w_hh"],
        data["dz_hh"],
        expected_results(layer, PASSES, data),
    )
    np.testing.assert_allclose(results["y_hi"], conv_oracle.conv(x, w, windows, 2), atol=1e-9)
    dw = (w - results["w_hh_updated"]) / 0.05
    sums = [np.vdot(x, results["dx_hh"]), np.vdot(w, dw)]
    np.testing.assert_allclose(sums, np.vdot(dz, results["y_hi"]), atol=1e-6)
    products = conv_oracle.conv(np.ones_like(x), np.ones_like(w), windows, 2).sum()
    assert layer.paths[0].flops == 2 * products


def test_each_transform_flag_reaches_its_own_setting_and_the_dump_holds_it_all(octconv):
    flags = """--input-channels=2 --output-channels=2 --field=20 --kernel-size=6 --alpha-in=0.5
        --alpha-out=1 --truncation-lower=1 --in-dilation=2 --padding-upper=3 --flip-input=1
        --kernel-truncation-upper=2 --kernel-dilation=2 --kernel-padding-lower=1
        --output-truncation-lower=2 --stride=3 --output-padding-upper=1 --device-type=Cpu
        --input-type=half --output-type=float --single-phase=fwd --dump=d.npz --print=1"""
    printed = octconv(flags).check().out
    dump = np.load("d.npz")
    assert set(dump) == set(re.findall(r"^(\w+) \[", printed, re.MULTILINE))
    assert set(dump) == {"x_lo", "x_hi", "w_ll", "w_hl", "y_lo"}
    assert {array.dtype for array in dump.values()} == {np.dtype(np.float64)}
    window = conv_oracle.Window(
        (1, 0), 2, (0, 3), True, (0, 2), 2, (1, 0), False, (2, 0), 3, (0, 1)
    )
    pooled = (dump["x_hi"][..., ::2] + dump["x_hi"][..., 1::2]) / 2
    pairs = (dump["x_lo"], dump["w_ll"]), (pooled, dump["w_hl"])
    expected = sum(conv_oracle.conv(x, w, [window], 1) for x, w in pairs)
    np.testing.assert_allclose(dump["y_lo"], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("flags", "made"),
    [
        ("--single-phase=bwd --input-type=half --output-type=float", {"dz_ll", "dx_ll"}),
        ("--single-phase=wu", {"dz_ll", "w_ll_updated"}),
        ("--inference-only --input-type=quarter --output-type=half", {"y_lo"}),
    ],
)
def test_single_passes(flags, made, octconv):
    octconv(f"{TINY} {flags} --dump=d.npz").check()
    assert set(np.load("d.npz")) == {"x_lo", "w_ll", *made}


def test_flops_leave_out_the_zeros_of_padding(octconv):
    report = octconv(f"{MIXED} --plan-only").check().out
    for title in ("Forward", "Backward", "WU"):
        assert numbers(f"{title} FLOPs", report) == [68_400, 68_400, 68_400, 282_744]


@pytest.mark.parametrize(
    ("alpha", "percent"),
    [(0, 100), (0.125, 82), (0.25, 67), (0.5, 44), (0.75, 30), (0.875, 26), (1, 25)],
)
def test_flops_fall_with_alpha(alpha, percent, octconv):
    layer = f"--input-channels=8 --output-channels=8 --field={{4,4}} --alpha={alpha}"
    flops = numbers("FLOPs", octconv(f"{layer} --inference-only --plan-only").check().out)
    assert round(100 * sum(flops) / (2 * 8 * 8 * 16)) == percent


def test_flops_of_a_long_field_are_not_counted_one_by_one(octconv):
    layer = "--input-channels=1 --output-channels=1 --alpha=0 --inference-only --plan-only"
    report = octconv(f"{layer} --field=2000000000 --kernel-size=3 --stride=2 --padding=1").check()
    assert numbers("Forward FLOPs", report.out) == [2 * (3 * 10**9 - 1)]


@pytest.mark.parametrize(
    ("channels", "rewrites", "loops"),
    [
        (2, "a kernel axis expanded into input channels", "6, kernel[0] 3, kernel[1] 1"),
        (32, "none", "32, kernel[0] 3, kernel[1] 3"),
    ],
)
def test_a_plan_names_the_rewrite_that_changes_its_loops(channels, rewrites, loops, octconv):
    layer = f"--input-channels={channels} --output-channels=2 --field={{8,8}} --kernel-size=3"
    report = octconv(f"{layer} --inference-only --plan-only").check().out
    assert f"Rewrites: {rewrites}\n" in report
    assert f"input channels {loops}\n" in report


def test_alpha_is_read_exactly_and_only_low_channels_need_an_even_field(octconv):
    layer = "--input-channels=100 --output-channels=1 --plan-only --inference-only"
    assert "Input: 29x{2}" in octconv(f"{layer} --field=4 --alpha=0.29").check().out
    assert "Input: 100x{5}" in octconv(f"{layer} --field=5 --alpha=0").check().out


def tiles_of_paths(octconv, flags):
    outcome = octconv(f"{MIXED} --inference-only --plan-only {flags}").check()
    starts, counts = (numbers(label, outcome.out) for label in ("First tile", "Tile count"))
    return [range(s, s + n) for s, n in zip(starts, counts, strict=True)], outcome.err


def test_the_options_steer_the_tiles_of_each_path(octconv):
    def plan(reserved, back_off):
        options = f'{{"perConvReservedTiles":{reserved},"cycleBackOff":"{back_off}"}}'
        tiles, warnings = tiles_of_paths(octconv, f"--tiles-per-ipu=64 --options={options}")
        used = [number for path in tiles for number in path]
        assert (len(set(used)), max(used) < 64, warnings) == (len(used), True, "")
        return len(tiles[-1])

    assert plan(2, 0) > plan(2, 0.5)
    assert plan(2, 0) > 64 - 3 * 16 >= plan(16, 0)


@pytest.mark.parametrize(
    ("flags", "warning"),
    [(SERIAL, ""), ("--ipus=2", "several IPUs"), ("--tiles-per-ipu=3", "no parallel plan fits")],
)
def test_serial_paths_all_start_at_the_first_tile(flags, warning, octconv):
    tiles, warnings = tiles_of_paths(octconv, flags)
    assert [path.start for path in tiles] == [0] * 4
    assert warning in warnings if warning else not warnings


def test_parallel_paths_share_a_compute_set_in_a_labelled_profile(octconv):
    parallel, serial = (
        octconv(f"{MIXED} --compile-only --profile --report-var-storage=1 {flags}").check().out
        for flags in ("", SERIAL)
    )
    for phase in PASSES:
        assert re.search(rf"{phase} \(\w+, \w+, \w+, \w+\)", parallel)
        assert f" {phase} (" not in serial
    for phrase in ("estimates from published rates", "The fullest is tile", "Variable storage"):
        assert phrase in parallel
    assert re.search(r"always +w_hh", parallel)


@pytest.mark.parametrize("flag", ["--remap-output-tensor", "--pool-optimize-for-speed"])
def test_the_mapping_switches_buy_cycles(flag, octconv):
    def cycles(value):
        layer = f"{MIXED} --tiles-per-ipu=4 --inference-only --compile-only"
        assert octconv(f"{layer} {flag}={value} --profile-dir=a/b").check().out == ""
        estimate = json.loads(Path("a/b/profile.json").read_text())["estimate"]
        return estimate["compute"] + estimate["exchange"] + estimate["sync"]

    assert cycles(1) < cycles(0)


def test_the_host_has_a_measured_profile(octconv):
    flags = f"{TINY} --device-type=Cpu --ignore-data --report-plan=1 --profile"
    assert re.search(r"measured time.*\d\.\d{3} +fwd/LL", octconv(flags).check().out, re.DOTALL)


@pytest.mark.parametrize("channels", [64, 100_000])
def test_a_layer_too_large_for_its_tiles_exits_77(channels, octconv):
    layer = f"--input-channels={channels} --output-channels={channels} --field={{256,256}}"
    flags = f"{layer} --alpha=0 --tiles-per-ipu=4 {SERIAL}"
    octconv(flags).refused(77, "tile 0 needs", "638976 are available")
    assert "would fail" in octconv(f"{flags} --plan-only").check().err


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--alpha=nan", "from 0 to 1"),
        ("--alpha-in=1.01", "from 0 to 1"),
        ("--alpha=1.0 --alpha-out=0.5", "--alpha as well as --alpha-out"),
        ("--padding=0 --padding-lower=0", "--padding as well as --padding-lower"),
        ("--field={4,5}", "must be even"),
        ("--kernel-size=3", "the kernel must span"),
        ("--truncation=2", "can be truncated"),
        ("--stride={1,2}", "--stride has 2 axes"),
        ("--field=4 --field=6", "quote any braces"),
        ("--stride=0", "from 1"),
        ("--flip-input=2", "expected 1 or 0"),
        ("--input-channels=2 --alpha-in=0.5 --alpha-out=0 --kernel-size=2", "on path LH"),
        ("--data-type=half --input-type=half --output-type=half", "as well as"),
        ("--input-type=half", "give both"),
        ("--input-type=half --output-type=float", "equal input and output types"),
        ("--data-type=quarter", "--output-type=half"),
        ("--inference-only --single-phase=wu", "drops the pass"),
        ("--device-type=Hw", "hardware"),
        ("--ipus=3", "even number"),
        ("--tiles-per-ipu=1473", "1 to 1472"),
        ("--options={planType:serial}", "not JSON"),
        ("--options=[]", "must be an object"),
        ('--options={"plantype":"serial"}', "did you mean 'planType'"),
        ('--options={"planType":[]}', "parallel"),
        ('--options={"cycleBackOff":-1}', "from 0"),
        ('--options={"perConvReservedTiles":1.5}', "whole"),
        ("--ignore-data --dump=d.npz", "nothing for --dump"),
        ("--tolerance=nan", "finite"),
    ],
)
def test_bad_flags_get_one_message(flags, phrase, octconv):
    rest = [flag for flag in TINY.split() if flag.partition("=")[0] not in flags]
    octconv(" ".join([*rest, flags])).refused(2, phrase)


def test_help_succeeds(octconv, capsys):
    with pytest.raises(SystemExit, match="0"):
        octconv("--help")
    text = " ".join(capsys.readouterr().out.split())
    assert "--kernel-padding-lower SHAPE zeros to add to the kernel at the start" in text
