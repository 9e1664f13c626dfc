"""Padded batches, the repetition penalty and min-p, with transformers as the oracle."""

import numpy as np
import pytest

import anyfloat as af
from anyfloat.models.architectures.sampling import Sampler
from tests.ecosystem.models.support import LLAMA, SIZES, randomised

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

ROWS = [[5, 9, 33, 2, 60, 7, 7], [41], [8, 20, 3]]
IDS = torch.tensor([[0] * (7 - len(row)) + row for row in ROWS])
MASK = (IDS != 0).long()


@pytest.fixture(params=["llama", "qwen3", "gpt2"])
def both(request, tmp_path):
    sizes = SIZES if request.param == "gpt2" else LLAMA
    config = transformers.AutoConfig.for_model(request.param, **sizes, bos_token_id=None, eos_token_id=None)
    theirs = randomised(transformers.AutoModelForCausalLM, config, tmp_path)
    return af.models.load(tmp_path), theirs


def test_a_padded_batch(both):
    ours, theirs = both
    expected = theirs.generate(IDS, attention_mask=MASK, max_new_tokens=12, pad_token_id=0)
    assert ours.generate(IDS, 12, attention_mask=MASK).tolist() == expected.tolist()
    logits = theirs(IDS, attention_mask=MASK, position_ids=(MASK.cumsum(-1) - 1).clamp(0)).logits
    found = ours(IDS, attention_mask=MASK).numpy()
    np.testing.assert_allclose(found, (logits * MASK[..., None]).detach().numpy(), atol=1e-4)


@pytest.mark.parametrize("penalty", [0.5, 1.3])
def test_a_repetition_penalty_counts_a_rows_own_tokens(both, penalty):
    ours, theirs = both
    options = {"max_new_tokens": 20, "repetition_penalty": penalty}
    expected = [theirs.generate(torch.tensor([row]), **options)[0].tolist() for row in ROWS]
    assert [each.tolist() for each in ours.generate(ROWS, **options)] == expected
    assert [each.tolist() for each in ours.generate(ROWS, 20)] != expected
    found = ours.generate(IDS, attention_mask=MASK, **options)
    assert found[:, 7:].tolist() == [each[-20:] for each in expected]


@pytest.mark.parametrize(
    "options",
    [
        {"min_p": 0.2},
        {"min_p": 1.0},
        {"min_p": 0.2, "temperature": 2.0},
        {"min_p": 0.3, "top_p": 0.8},
        {"repetition_penalty": 3.0},
        {"min_p": 0.25, "top_p": 0.9, "top_k": 9, "temperature": 0.7, "repetition_penalty": 1.6},
    ],
)
def test_samples_follow_the_scores_that_its_processors_leave(both, options):
    ours, theirs = both
    count, prompt = 4000, list(range(0, 64, 2))
    options = {"temperature": 1.0, "top_k": None, "top_p": 1.0} | options
    wanted = {"output_scores": True, "output_logits": True, "return_dict_in_generate": True}
    step = theirs.generate(torch.tensor([prompt]), do_sample=True, max_new_tokens=1, **wanted, **options)
    probabilities = step.scores[0][0].double().softmax(0).numpy()
    logits = af.asarray(step.logits[0].expand(count, -1).contiguous())
    tokens = Sampler(seed=0, prompts=[prompt] * count, **options)(logits).numpy()
    counts = np.bincount(tokens.ravel(), minlength=64)
    spread = np.sqrt(count * probabilities * (1 - probabilities))
    assert (abs(counts - count * probabilities) <= 4 * spread + 2 * (probabilities > 0)).all()
    assert probabilities[ours.generate([prompt] * 50, 1, seed=1, **options)[:, -1].numpy()].all()
