"""The real DINOv2, where an audit has already downloaded it."""

import pytest
from huggingface_hub import try_to_load_from_cache

import vestige
from vestige.data.digits import read_digits
from vestige.extractors import dinov2
from vestige.extractors.loading import EXTRACTORS

IS_AT_HAND = isinstance(try_to_load_from_cache(f"timm/{dinov2.NAME}", "model.safetensors", revision=dinov2.COMMIT), str)


@pytest.mark.slow
@pytest.mark.skipif(not IS_AT_HAND, reason="the default recogniser has not been downloaded")
def test_it_tells_digits_apart_and_ranks_real_ones_ahead_of_others(digits, monkeypatch):
    monkeypatch.setitem(EXTRACTORS, "dinov2", dinov2.load_dinov2)
    images, labels = read_digits()
    options = {"attack": "template", "threat": "class", "settings": {"template.public_images": 100}}
    results = vestige.audit(
        digits.model, private=digits.few_private, public=images[labels >= 5][::2][:1050], **options
    ).results
    assert results["recogniser"]["name"] == "dinov2" and results["recogniser"]["accuracy"] > 0.5  # Chance is 0.2.
    assert results["controls"]["held_out"]["exposure"] > 3 * results["attacks"]["template"]["prior_only"]["exposure"]
