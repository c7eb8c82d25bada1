import pytest

from nesy.data.embedding.backbones import Backbone


@pytest.mark.parametrize(("name", "revision"), [("a/b", "main"), ("../b", "0" * 40)])
def test_a_saved_backbone_must_be_pinned(name, revision):
    pinned = Backbone("a/b", "0" * 40, False)
    assert Backbone.from_json(pinned.to_json()) == pinned
    with pytest.raises(ValueError, match="no pinned backbone"):
        Backbone.from_json(Backbone(name, revision, False).to_json())
