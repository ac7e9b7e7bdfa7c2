"""Puts the threats' findings, and what was run, into one record: the content of `results.json`."""

import datetime
from collections.abc import Mapping

import torch

from vestige.core.keyed_hash import keyed_hash
from vestige.inputs.cautions import cautions_of
from vestige.inputs.loading import CheckedModel
from vestige.results import DataFacts, ModelFacts, Results, Run, ThreatResult
from vestige.results.base import VERDICTS
from vestige.targets.fingerprint import weights_digest
from vestige.targets.gallery import Gallery
from vestige.threat import Audit, Findings
from vestige.version import __version__


def results_of(audit: Audit, findings: Mapping[str, Findings], not_tested: dict[str, str]) -> Results:
    """Returns all that the audit found. The gate is decided from it afterwards."""
    worst_first = sorted(findings.values(), key=lambda each: VERDICTS.index(each.verdict))
    prefaces = [each.preface for each in findings.values() if each.preface]
    cautions = {key: text for each in findings.values() for key, text in each.cautions.items()}
    return Results(
        finding=" ".join([*prefaces, *(each.finding for each in worst_first)]),
        threats={name: _answer(each) for name, each in findings.items()},
        cautions=cautions | cautions_of(audit.inputs, audit.target, audit.options),
        not_tested=not_tested,
        run=_run_facts(audit, findings),
        **{key: value for each in findings.values() for key, value in each.results.items()},
    )


def _answer(findings: Findings) -> ThreatResult:
    return ThreatResult(
        verdict=findings.verdict,
        finding=findings.finding,
        shown=findings.shown,
        harm=findings.harm,
        next_step=findings.next_step,
    )


def _run_facts(audit: Audit, findings: Mapping[str, Findings]) -> Run:
    options = audit.options
    inputs = audit.inputs
    private = DataFacts(
        name=inputs.private_survey.source.name,
        images=len(inputs.private_survey),
        classes=len(inputs.classes.names),
        fingerprint=keyed_hash(inputs.private.fingerprint),
    )
    public = None
    if inputs.public_survey is not None:
        name = inputs.public_survey.source.name
        public = DataFacts(name=name, images=len(inputs.public_survey), fingerprint=inputs.public.fingerprint)
    return Run(
        date=datetime.date.today().isoformat(),
        vestige=__version__,
        torch=str(torch.__version__),
        models=[_model_facts(model) for model in audit.target.models],
        private=private,
        public=public,
        output_defence=vars(audit.target.served) if audit.target.served else None,
        prior=options.prior.path if options.prior else None,
        access=audit.target.access,
        max_queries=options.max_queries,
        effort=options.effort,
        seed=options.seed,
        threads=torch.get_num_threads(),
        batch_halvings=audit.compute.halvings,
        other_queries=audit.store.ledger.queries - sum(each.queries for each in findings.values()),
        **audit.compute.describe(),
        **{key: value for each in findings.values() for key, value in each.run_facts.items()},
    )


def _model_facts(checked: CheckedModel) -> ModelFacts:
    classifier = checked.classifier
    metadata = classifier.metadata
    predictions = checked.predictions
    # A gallery's templates come from the private images, so their hash would be one of the data.
    network = classifier.network.network if isinstance(classifier.network, Gallery) else classifier.network
    in_memory = weights_digest(network) if isinstance(network, torch.nn.Module) else None
    return ModelFacts(
        name=classifier.name,
        weights=metadata.weights.path if metadata.weights else None,
        weights_key=metadata.key or None,
        sha256=metadata.weights.sha256 if metadata.weights else in_memory,
        input=str(classifier.geometry),
        mean=metadata.mean or (0.0,),
        std=metadata.std or (1.0,),
        outputs=classifier.outputs,
        accuracy=predictions.accuracy() or 0.0,
        test_accuracy=predictions.accuracy(test_rows=True),
        recorded_test_accuracy=metadata.test_accuracy,
        defence=metadata.defence,
        images_checked=len(predictions.images),
        test_images_checked=int(predictions.images.is_test.sum()),
    )
