import pickle
import weakref

import numpy as np
import pytest
from small_model import NORM, assert_as_new, random_batch

import weft
from weft import _abi, _convert

IDS = [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"input_ids": [1, 2, 3]}, r"input_ids has the shape \(3,\)"),
        ({"input_ids": [[1, 2], [3]]}, "input_ids is not a rectangular"),
        ({"input_ids": [[1.0, 2.5]]}, "input_ids must hold integers, not float64"),
        ({"input_ids": [[True, False]]}, "input_ids must hold integers"),
        ({"input_ids": [[1, 2**32 + 1]]}, "4294967297, which does not fit in int32"),
        ({"input_ids": np.ma.masked_equal(IDS, 2)}, "masked elements"),
        ({"targets": [[1, 2], [3, 4], [5, 6]]}, r"targets has the shape \(3, 2\).*\(2, 3\)"),
        ({"segment_ids": [[1, 1, 1]]}, "segment_ids has the shape"),
        ({"mask": np.full((2, 3), 0.5)}, "only 0 and 1"),
        ({"mask": np.full((2, 3), 256)}, "only 0 and 1"),
        ({"arrays": {"w": [1.0, 1.0, 1.0]}}, r"arrays\['w'\] has the shape"),
        ({"arrays": {"w": np.full((2, 3), 1e39)}}, "too large for float32"),
        ({"arrays": {"w": np.full((2, 3), 2**24 + 1)}}, "too large for float32"),
        ({"arrays": {"w": np.full((2, 3), 1j)}}, "must hold real numbers"),
    ],
)
def test_what_would_change_a_value_is_refused(fields, message):
    with pytest.raises(weft.ArgumentError, match=message):
        weft.Batch(**{"input_ids": IDS, **fields})


def test_any_layout_in_memory_reads_the_same(engine):
    ids = random_batch().input_ids
    expected = engine.score(weft.Batch(ids)).logprobs
    for variant in (np.asfortranarray(ids), ids.astype(">u2"), np.repeat(ids, 2, axis=1)[:, ::2]):
        np.testing.assert_array_equal(engine.score(weft.Batch(variant)).logprobs, expected)


def test_a_batch_slices_and_pickles_with_every_array():
    batch = weft.Batch(IDS, mask=[[0, 1, 1], [0, 0, 1]], segment_ids=IDS, arrays={"w": IDS})
    last = pickle.loads(pickle.dumps(batch[1:]))
    assert last.shape == (1, 3)
    assert last.mask.tolist() == [[False, False, True]]
    assert last.input_ids.tolist() == last.segment_ids.tolist() == [[4, 5, 6]]
    assert last.arrays["w"].tolist() == [[4, 5, 6]]


def test_a_batch_that_was_changed_is_checked_again(engine):
    batch = random_batch()
    batch.targets = np.zeros((4, 2), np.int32)
    with pytest.raises(weft.ArgumentError, match="targets has the shape"):
        engine.fwd_bwd(batch)


def test_the_caller_may_reuse_its_arrays_at_once(engine, gate):
    reused = random_batch(1)
    engine.fwd_bwd(random_batch(0))
    engine.fwd_bwd(reused)
    reused.input_ids[:] = 7
    gate.open()
    gradient = engine.read_gradient(NORM)
    engine.discard()
    engine.fwd_bwd(random_batch(0))
    engine.fwd_bwd(random_batch(1))
    np.testing.assert_array_equal(gradient, engine.read_gradient(NORM))


def test_a_mask_marks_the_predicted_tokens(engine):
    masked = weft.Batch(IDS, mask=[[1, 0, 1], [0, 1, 0]])
    spelled = weft.Batch(IDS, targets=[[-100, 3, -100], [5, -100, -100]])
    logprobs = engine.score(masked).logprobs
    assert (logprobs < 0).tolist() == [[False, True, False], [True, False, False]]
    np.testing.assert_array_equal(logprobs, engine.score(spelled).logprobs)


@pytest.mark.parametrize(
    "batch",
    [
        random_batch(rows=5),
        random_batch(rows=1, length=13),
        weft.Batch([[1, 300]]),
        weft.Batch([[1, -1]]),
        weft.Batch([[1, 2]], targets=[[2, 300]]),
        weft.Batch([[1, 2]], targets=[[2, 3]], mask=[[1, 1]]),
    ],
    ids=["rows", "length", "large id", "negative id", "large target", "targets and mask"],
)
def test_a_refused_batch_leaves_the_engine_usable(engine, settings, batch):
    for call in (engine.fwd_bwd, engine.eval_step):
        with pytest.raises(weft.ArgumentError):
            call(batch)
    assert engine.progress.micro_step == 0
    assert_as_new(engine, settings)


def test_a_struct_keeps_the_arrays_that_it_points_to():
    """An interrupted call goes on using them after its caller has let go."""
    array = np.arange(3, dtype=np.float32)
    alive = weakref.ref(array)
    scores = _abi.weft_scores(logprobs=_convert.pointer(array, _abi.floats_p))
    del array
    assert alive() is not None
    assert scores.logprobs[:3] == [0, 1, 2]
    del scores
    assert alive() is None
