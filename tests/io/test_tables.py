"""The values of a table format travel with its tensors, once in each file."""

import base64
import hashlib
import io
import json
import pickle
import zipfile

import numpy as np
import pytest
import safetensors.numpy

import anyfloat as af
from anyfloat.io.files import open_tensors
from anyfloat.io.tables import tables_from_json, tables_to_json
from tests.io.support import EXTENSIONS, assert_refused, assert_same, load_one, npy_bytes, save_one
from tests.support import oracle
from tests.support.processes import run_python

VALUES = np.array([0, -0.0, np.nan, -np.inf, 5e-324, *np.sqrt(np.arange(2, 200))])
LONGEST = np.cbrt(np.arange(-(2**15), 2**15))


def name_of(values):
    digest = hashlib.sha256(values.astype("<f8").tobytes()).hexdigest()[:12]
    return f"table{(len(values) - 1).bit_length()}_{digest}"


NAME = name_of(VALUES)
CODES = np.uint8([[0, 1, 2], [3, 4, 77]])
DESCRIPTION = {"anyfloat": 2, "format": NAME, "shape": [2, 3], "tables": [NAME]}


def file_bytes(extension, table=VALUES, description=DESCRIPTION, name=NAME):
    """A file as the specification has it, written by NumPy or the safetensors package."""
    text = json.dumps(description, separators=(",", ":"))
    tables = {} if table is None else {f"anyfloat.{name}": table}
    if extension == ".safetensors":
        return safetensors.numpy.save({"x": CODES, **tables}, {"anyfloat:x": text})
    array = CODES.view([((text, "bits"), "u1")])
    if extension == ".npy":
        return b"".join(map(npy_bytes, [array, *tables.values()]))
    stream = io.BytesIO()
    np.savez_compressed(stream, **tables, x=array)
    return stream.getvalue()


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_a_file_that_another_program_wrote(tmp_path, extension):
    path = tmp_path / f"x{extension}"
    path.write_bytes(file_bytes(extension))
    assert len(open_tensors(path)) == 1
    assert load_one(path).dtype is af.TableFormat(VALUES)
    oracle.assert_same(load_one(path).tolist(), VALUES[CODES])


def test_other_programs_find_the_codes_and_the_values(tmp_path):
    x = af.asarray(CODES).view(af.TableFormat(VALUES))
    for extension in EXTENSIONS:
        save_one(tmp_path / f"x{extension}", x)
    assert (tmp_path / "x.npy").read_bytes() == file_bytes(".npy")
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy", mmap_mode="r")["bits"], CODES, strict=True)
    with np.load(tmp_path / "x.npz") as archive:
        from_numpy = dict(archive) | {"x": archive["x"]["bits"]}
    for arrays in (from_numpy, safetensors.numpy.load_file(tmp_path / "x.safetensors")):
        assert sorted(arrays) == [f"anyfloat.{NAME}", "x"]
        np.testing.assert_array_equal(arrays["x"], CODES, strict=True)
        assert arrays[f"anyfloat.{NAME}"].tobytes() == VALUES.tobytes()


@pytest.mark.parametrize("name", ["x.safetensors", "x.npz", "x.safetensors.index.json"])
def test_hundreds_of_tensors_share_the_longest_table(tmp_path, name):
    x = af.asarray(np.arange(0, 65400, 109, np.uint16).reshape(300, 2)).view(af.TableFormat(LONGEST))
    options = {"max_shard_bytes": 600} if name.endswith(".json") else {}
    af.save(tmp_path / name, {f"row {n}": x[n] for n in range(300)}, **options)
    assert max(each.stat().st_size for each in tmp_path.iterdir()) < 1.5 * LONGEST.nbytes
    af.save(tmp_path / "again.npz", open_tensors(tmp_path / name))
    for loaded in (af.load(tmp_path / name), af.load(tmp_path / "again.npz")):
        assert list(loaded) == [f"row {n}" for n in range(300)]
        for n in (0, 299):
            assert_same(loaded[f"row {n}"], x[n])


def test_a_process_that_has_never_made_the_tables(tmp_path):
    """Each way has a table of its own, so that none is helped by another."""
    names = ["x.safetensors", "x.npz", "x.safetensors.index.json", "x.npy", "x.pickle", "x.json"]
    tables = {name: LONGEST[::-1][: 2**16 if name == "x.npy" else 300] + n for n, name in enumerate(names)}
    x = {name: af.asarray(np.uint16([299, 5])).view(af.TableFormat(each)) for name, each in tables.items()}
    for name in names[:4]:
        save_one(tmp_path / name, x[name])
    (tmp_path / "x.pickle").write_bytes(pickle.dumps(x["x.pickle"]))
    format = af.BlockFormat(x["x.json"].dtype, 32, "float16")
    (tmp_path / "x.json").write_text(json.dumps([format.name, tables_to_json([format])]))
    program = f"""
        import json, os, pathlib, pickle
        from anyfloat.io.tables import tables_from_json

        os.chdir({str(tmp_path)!r})
        loaded = [af.load(name)["x"] for name in {names[:3]}]
        loaded += [af.load("x.npy", mmap=True), pickle.loads(pathlib.Path("x.pickle").read_bytes())]
        name, tables = json.loads(pathlib.Path("x.json").read_text())
        tables_from_json(tables, "load: x.json")
        print([x.tolist() for x in loaded] + [af.dtype(name).element.values[[299, 5]].tolist()])
    """
    assert json.loads(run_python(program)) == [each[[299, 5]].tolist() for each in tables.values()]


@pytest.mark.slow
def test_an_optimizer_resumes_from_state_in_a_table_or_a_posit(tmp_path):
    """Its state names no format: each tensor brings its own. The momentum is 1/2, and so is the rate."""
    weights = [af.ones(1, requires_grad=True) for _ in range(2)]
    formats = [af.TableFormat(np.arange(-50, 50) / 4), af.posit8]
    groups = [{"params": [w], "state_dtype": format} for w, format in zip(weights, formats, strict=True)]
    optimizer = af.optim.SGD(groups, lr=0.5, momentum=0.5)
    (3 * sum(weights)).sum().backward()
    optimizer.step()
    af.save(tmp_path / "run.safetensors", af.optim.flatten_state(optimizer.state_dict()))
    program = f"""
        saved = af.optim.unflatten_state(af.load({str(tmp_path / "run.safetensors")!r}))
        weights = [af.ones(1, requires_grad=True) for _ in range(2)]
        names = {[format.name for format in formats]}
        groups = [dict(params=[w], state_dtype=name) for w, name in zip(weights, names)]
        optimizer = af.optim.SGD(groups, lr=1)
        optimizer.load_state_dict(saved)
        sum(weights).sum().backward()
        optimizer.step()
        print([w.item() for w in weights], [optimizer.state[w]["momentum_buffer"].dtype for w in weights])
    """
    assert run_python(program) == f"{[1 - 2.5 / 2] * 2} {formats}"


def changed(position, value):
    return np.where(np.arange(len(VALUES)) == position, value, VALUES)


DAMAGED = {
    "last digit": (changed(9, np.nextafter(VALUES[9], 9)), "do not have the digest"),
    "sign of zero": (changed(1, 0.0), "do not have the digest"),
    "sign of NaN": (changed(2, np.copysign(np.nan, -1)), "do not have the digest"),
    "cut short": (VALUES[:-1], "do not have the digest"),
    "only NaN": (np.full(len(VALUES), np.nan), "has only NaN"),
    "empty": (VALUES[:0], "1 to 65,536 float64 values"),
    "too long": (np.zeros(2**16 + 1), "1 to 65,536 float64 values"),
    "float32": (VALUES.astype("f4"), "is float32 of shape (203,)"),
    "integers": (VALUES.view("i8"), "is int64 of shape (203,)"),
    "matrix": (VALUES[None], "is float64 of shape (1, 203)"),
}


@pytest.mark.parametrize("case", DAMAGED)
@pytest.mark.parametrize("extension", EXTENSIONS)
def test_a_damaged_table_is_refused_though_this_process_has_the_true_one(tmp_path, extension, case):
    af.TableFormat(VALUES)
    table, cause = DAMAGED[case]
    for words in (f"the table '{NAME}' is damaged", cause):
        assert_refused(tmp_path / f"x{extension}", file_bytes(extension, table), words)


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_a_missing_table_is_refused_though_this_process_has_it(tmp_path, extension):
    af.TableFormat(VALUES)
    path = tmp_path / f"x{extension}"
    first_version = {"anyfloat": 1, "format": NAME, "shape": [2, 3]}
    for description in (DESCRIPTION, DESCRIPTION | {"tables": []}, first_version):
        assert_refused(path, file_bytes(extension, None, description), f"the table '{NAME}' is missing")
    for name in ("table8_0123456789ab", "table[-1,0,2]"):
        content = file_bytes(extension, description=DESCRIPTION | {"format": name})
        assert_refused(path, content, f"the table '{name}' is missing")


def test_a_file_that_ends_within_its_table_or_goes_on(tmp_path):
    whole = file_bytes(".npy")
    for lost in (1, 8, VALUES.nbytes, VALUES.nbytes + 50):
        assert_refused(tmp_path / "x.npy", whole[:-lost], "is damaged: it is cut short")
    assert_refused(tmp_path / "x.npy", whole + b"\0", "goes on after its array")
    assert_refused(tmp_path / "x.safetensors", file_bytes(".safetensors")[:-9], "cut short")
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("x.npy", file_bytes(".npy", None))
        archive.writestr(f"anyfloat.{NAME}.npy", npy_bytes(VALUES)[:-8])
    assert_refused(tmp_path / "x.npz", stream.getvalue(), "is damaged: it is cut short")


@pytest.mark.parametrize("extension", [".safetensors", ".npz"])
def test_a_tensor_cannot_take_the_name_of_a_table_in_its_file(tmp_path, extension):
    path = tmp_path / f"x{extension}"
    tensors = {f"anyfloat.{NAME}": af.ones(2)}
    af.save(path, tensors)
    with pytest.raises(af.ArgumentError, match=r"^save: a table is stored under the name"):
        af.save(path, tensors | {"x": af.empty(0, af.TableFormat(VALUES))})
    assert list(af.load(path)) == list(tensors)


def in_base64(values):
    return base64.b64encode(values.tobytes()).decode()


def test_json_holds_only_the_tables_whose_names_do_not_say_their_values():
    table = af.TableFormat(VALUES)
    assert tables_to_json([af.nf4, af.q4_k, af.posit8, af.TableFormat([-1, 0, 1])]) == {}
    assert tables_to_json([table, af.BlockFormat("int4", 8, table)]) == {NAME: in_base64(VALUES)}


@pytest.mark.parametrize(
    "stored",
    [
        *(
            {NAME: in_base64(table)}
            for case, (table, _) in DAMAGED.items()
            if case not in ("integers", "matrix")
        ),
        *({NAME: text} for text in (None, [1.0], "é", "AAAA", in_base64(VALUES)[:-3])),
        [NAME],
    ],
)
def test_a_damaged_table_in_json(stored):
    with pytest.raises(af.FileFormatError, match=r"^load: the config: the table(s must|.* is damaged)"):
        tables_from_json(stored, "load: the config")
