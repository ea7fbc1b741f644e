"""The grid of each experiment. Every run is kept in a file, so an interrupted command goes on."""

import json
import sys
import time
from itertools import chain, product

import polars as pl

import models
from kgbf2.utils.files import write_atomically

LABELLED = (10_000, 30_000, 60_000)
SCARCE_FACTS, SCARCE_TEXT, KAPPAS = (1_000, 3_000, 10_000), 10_000, (0.0, 0.1, 0.5, 1.0)
TEXT_SIZES, FACT_SIZES, EMBEDDING_EPOCHS = (10_000, 50_000), (0, 10_000, 50_000), 12
LATENT, LATENT_TEXT, LATENT_EPOCHS = (1, 3, 5, 7, 11), 1_000_000, 3
LEFT_OUT = (
    ("_has_instance", "_has_part", "_domain_region"),
    ("_type_of", "_member_holonym", "_synset_domain_topic"),
    ("_part_of", "_member_meronym", "_subordinate_instance_of"),
)
"""The paper's nine relations. It leaves out one at a time, and three at a time takes a third as long."""
RELATIONS = sorted(chain(*LEFT_OUT))
REPEATS = 3
"""Cross-validations to average over."""


class Experiments:
    """Each public method gives one table, with a row for each setting and seed."""

    def __init__(self, data, seeds, *, finished_only=False):
        self.data, self.seeds, self.finished_only = data, range(seeds), finished_only

    def run_link_prediction(self):
        return self._run_grid(self._train_on_all_facts, name=("wn11", "fb13"))

    def run_semi_supervised(self):
        return self._run_grid(self._train_partly_labelled, labelled=LABELLED, semi=(False, True))

    def run_text_for_relations(self):
        return self._run_grid(self._train_on_few_facts, facts=SCARCE_FACTS, kappa=KAPPAS)

    def run_relations_for_embeddings(self):
        alone = _unpivot_relations(self._run_grid(self._train_on_text, text=TEXT_SIZES)).with_columns(facts=0)
        mixed = self._run_grid(
            self._train_without_relations, text=TEXT_SIZES, facts=FACT_SIZES[1:], third=range(len(LEFT_OUT))
        )
        return pl.concat([alone, _unpivot_relations(mixed.drop("third"))], how="diagonal_relaxed")

    def run_latent_relations(self):
        return _unpivot_relations(self._run_grid(self._train_latent_relations, count=LATENT))

    def run_baselines(self):
        untrained = self._run_grid(self._evaluate_baseline, vectors=["untrained"])
        word2vec = self._run_grid(
            self._evaluate_baseline, seed=[0], vectors=["word2vec"]
        )  # Once, as in the paper.
        return _unpivot_relations(pl.concat([untrained, word2vec]))

    def _train_on_all_facts(self, seed, name):
        task = self.data.load_task(name)
        return models.evaluate_classification(models.build_graph(task.train), task, seed)

    def _train_partly_labelled(self, seed, labelled, semi):
        task = self.data.load_task("wn11")
        facts = task.train.sample(fraction=1, shuffle=True, seed=seed)
        masked = facts.with_columns(relation=pl.when(pl.int_range(pl.len()) < labelled).then("relation"))
        return models.evaluate_classification(
            models.build_graph(masked if semi else facts[:labelled]), task, seed
        )

    def _train_on_few_facts(self, seed, facts, kappa):
        task = self.data.load_task("stripped")
        graph = models.build_graph(
            task.train.sample(facts, seed=seed), self.data.sample_pairs(SCARCE_TEXT, seed)
        )
        return models.evaluate_classification(graph, task, seed, **models.WITH_TEXT, text_weight=kappa)

    def _train_on_text(self, seed, text):
        return self._compute_f1(self._train_embeddings(None, text, seed), seed)

    def _train_without_relations(self, seed, text, facts, third):
        others = self.data.load_task("stripped").train.filter(~pl.col("relation").is_in(LEFT_OUT[third]))
        f1 = self._compute_f1(
            self._train_embeddings(others.sample(facts, seed=seed), text, seed), seed, repeats=1
        )
        return {relation: f1[relation] for relation in LEFT_OUT[third]}

    def _train_latent_relations(self, seed, count):
        graph = models.build_graph(pairs=self.data.sample_pairs(LATENT_TEXT, seed))
        # Co-occurrence, whose operator is the identity, is the first of the paper's `count` relations.
        settings = models.WITH_TEXT | {"latent_relations": count - 1, "epochs": LATENT_EPOCHS}
        model = models.train_paper_preset(graph, seed, **settings).model
        return self._compute_f1(models.get_bf2_vectors(model, self.data.words, seed), seed)

    def _evaluate_baseline(self, seed, vectors):
        if vectors == "untrained":
            return self._compute_f1(models.sample_untrained_vectors(self.data.words, seed), seed)
        return self._compute_f1(
            models.train_word2vec_vectors(self.data.sentences, self.data.words, seed), seed
        )

    def _train_embeddings(self, facts, text, seed):
        graph = models.build_graph(facts, self.data.sample_pairs(text, seed))
        model = models.train_without_validation(
            graph, seed, **models.WITH_TEXT, text_weight=1.0, epochs=EMBEDDING_EPOCHS
        )
        return models.get_bf2_vectors(model, self.data.words, seed)

    def _compute_f1(self, vectors, seed, repeats=REPEATS):
        return models.compute_forest_f1(vectors, self.data.words, self.data.true_validation, seed, repeats)

    def _run_grid(self, run, **axes):
        axes = {"seed": self.seeds, **axes}
        settings = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
        return pl.DataFrame(
            [setting | result for setting in settings if (result := self._load_or_run(run, setting))]
        )

    def _load_or_run(self, run, setting):
        name = ",".join([run.__name__.strip("_"), *(f"{key}={value}" for key, value in setting.items())])
        if not (path := self.data.runs / f"{name}.json").exists():
            if self.finished_only:
                return None
            start_time = time.process_time()
            metrics = run(**setting) | {"seconds": time.process_time() - start_time}
            with write_atomically(path) as temporary_path:
                temporary_path.write_text(json.dumps(metrics))
            print(f"{name}: {metrics['seconds']:.0f} s", file=sys.stderr, flush=True)
        return json.loads(path.read_text())


def _unpivot_relations(rows):
    setting = [name for name in rows.columns if not name.startswith("_") and name != "seconds"]
    return rows.unpivot(RELATIONS, index=setting, variable_name="relation", value_name="f1").drop_nulls()
