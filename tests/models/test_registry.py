"""Concurrent use of one model registry."""

from concurrent.futures import ThreadPoolExecutor

from kgbf2.models.registry import Card, ModelRegistry


def test_concurrent_replacements_never_expose_a_partial_model(tmp_path):
    registry = ModelRegistry(tmp_path)

    def replace_and_read_model(version):
        card = Card(model="bf2", key=f"v{version}", created="", sources=[], seed=0, settings={}, epochs=0)
        registry.save_model(card, "model", lambda directory: (directory / "key.txt").write_text(card.key))
        with registry.lock:
            current_card, directory = registry.find_model("model")
            assert (directory / "key.txt").read_text() == current_card.key

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(replace_and_read_model, range(24)))
    assert len(list((tmp_path / "model").glob("*/"))) == 1
