"""Published values. These read the public models from beside the checkout."""

import contextlib
import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import lifted_jax as lj

UAI = Path(__file__).parent.parent.parent / "shared/data/uai"
REFERENCE = json.loads((UAI / "reference.json").read_text()) if UAI.is_dir() else {}

MLN = UAI.parent / "mln"
ANSWERS = [
    (path.parent, case)
    for path in sorted(MLN.glob("*/reference.json"))
    for case in json.loads(path.read_text())
]

FILES = UAI.parent / "files"
COUNTED = json.loads((FILES / "reference.json").read_text()) if FILES.is_dir() else {}


def read(name):
    evidence = REFERENCE[name]["evidence"]
    # This network's tables have its evidence multiplied in.
    is_unnormalised = name == "pedigree1.uai"
    with pytest.warns(UserWarning, match="neither") if is_unnormalised else contextlib.nullcontext():
        return lj.read(UAI / name, evidence and UAI / evidence)


@pytest.mark.parametrize("name", REFERENCE)
@pytest.mark.slow
def test_gdd_holds_the_published_ln_z(name):
    *_, result = itertools.islice(lj.anytime(read(name), lj.GDD()), 4)
    known = REFERENCE[name]
    assert known["map_ln_value"] <= result.upper < np.inf
    assert known["ln_z"] is None or result.lower - 1e-5 <= known["ln_z"] <= result.upper + 1e-5
    assert not np.isnan(np.concatenate(list(result.marginals.values()))).any()


@pytest.mark.parametrize(
    "name", [name for name in REFERENCE if name.startswith(("Ped", "ped", "Seg", "CSP", "Alch", "rel"))]
)
def test_exact_matches_the_published_values(name):
    known, model = REFERENCE[name], read(name)
    result, best = lj.infer(model, lj.Exact()), lj.infer(model, lj.Exact(), task="map")
    assert (result.upper, best.upper) == pytest.approx((known["ln_z"], known["map_ln_value"]), abs=1e-5)
    assert float(lj.score(model, best.assignment)) == pytest.approx(best.lower, rel=1e-5)
    if known["marginals"]:
        numbers = iter((UAI / known["marginals"]).read_text().split()[2:])
        for variable, size in enumerate(numbers):
            np.testing.assert_allclose(
                result.marginals[variable], [float(next(numbers)) for _ in range(int(size))], atol=1e-4
            )


@pytest.mark.parametrize(
    "name", [name for name in REFERENCE if REFERENCE[name]["n_zero_entries"] and REFERENCE[name]["ln_z"]]
)
@pytest.mark.parametrize("task", ["sum", "map"])
def test_models_with_zeros_get_a_finite_interval(name, task):
    *_, result = itertools.islice(lj.anytime(read(name), lj.WMB(1), task=task), 3)
    assert (
        -np.inf
        < result.lower - 1e-5
        <= REFERENCE[name]["ln_z" if task == "sum" else "map_ln_value"]
        <= result.upper + 1e-5
        < np.inf
    )


@pytest.mark.parametrize(
    ("folder", "case"), ANSWERS, ids=[f"{c['model']}-{c.get('evidence')}" for _, c in ANSWERS]
)
def test_published_mln_answers_from_the_command_line(cli, tmp_path, folder, case):
    options = ["-e", folder / case["evidence"]] if case.get("evidence") else []
    options += ["--closed", ",".join(case.get("closed_world", [])), "--json", tmp_path / "j"]
    marginals = case.get("marginals") or {}
    if folder.name == "smokers_synthetic":  # its atom is "any unobserved person"
        marginals = {"Smokes": next(iter(marginals.values()))}
    if marginals:
        predicates = set(lj.read(folder / case["model"])._theory.predicates)
        options += [
            "-q",
            ",".join(marginals),
            "--open",
            ",".join(set(predicates) - set(case.get("closed_world", []))),
        ]
    cli("infer", folder / case["model"], *options)
    result = json.loads((tmp_path / "j").read_text())
    assert result["exact"] and result["upper"] == pytest.approx(case["ln_Z"], abs=1e-6, rel=1e-9)
    if "Smokes" in marginals:
        marginals = dict.fromkeys(result["marginals"], marginals["Smokes"])
    for atom, p in marginals.items():
        assert result["marginals"].get(atom, round(p)) == pytest.approx(p, abs=1e-6)


@pytest.mark.parametrize(
    "path",
    sorted({*MLN.glob("*/*.mln"), *MLN.glob("**/rules")} - {*MLN.glob("univ/univ-t*")}),
    ids=lambda path: str(path.relative_to(MLN)),
)
def test_every_public_mln_is_read(path):
    assert lj.read([path.with_name("predicates"), path] if path.name == "rules" else path).domains


@pytest.mark.parametrize("name", [name for name in COUNTED if name.startswith("wfomc/")])
def test_wfomc_models_have_its_counts(name):
    known = COUNTED[name]
    results = lj.anytime(lj.read(FILES / name / known["args"][0]), lj.Exact())
    result = next(result for result in results if result.exact)  # the marginals would need compiling
    assert (result.lower, result.upper) == pytest.approx((known["ln_z"],) * 2, rel=1e-9)
