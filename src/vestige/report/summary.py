"""Puts a trial's findings, and what was run, into the results."""

import datetime
from dataclasses import replace

import torch

from vestige.cluster.engine import described
from vestige.core.compute import Compute
from vestige.core.keyed_hash import keyed_hash
from vestige.inputs.access import Exposed
from vestige.inputs.cautions import cautions_of, cautions_of_classes
from vestige.inputs.loading import CheckedModel, Inputs
from vestige.inversion.outcomes import Findings
from vestige.inversion.secrecy import NO_SECRET
from vestige.inversion.trial import Trial
from vestige.options import Options
from vestige.report.wording import MEMBERSHIP_FINDINGS, finding_of, joined_findings
from vestige.results import (
    Chance,
    Controls,
    DataFacts,
    Gate,
    Membership,
    ModelFacts,
    NoImages,
    Results,
    Run,
    VerifierFacts,
)
from vestige.targets.fingerprint import weights_digest
from vestige.targets.gallery import Gallery
from vestige.version import __version__


def results_of(
    target: Exposed,
    inputs: Inputs,
    options: Options,
    compute: Compute,
    queries: int,
    membership: Membership | None,
    not_tested: dict[str, str],
    gate: Gate,
) -> Results:
    """Without the class threat, which `with_classes` adds."""
    private, public = inputs.private_survey, inputs.public_survey
    run = Run(
        date=datetime.date.today().isoformat(),
        vestige=__version__,
        torch=str(torch.__version__),
        models=list(map(_model, target.models)),
        private=DataFacts(
            name=private.source.name,
            images=len(private),
            classes=len(inputs.classes.names),
            fingerprint=keyed_hash(inputs.private.fingerprint),
        ),
        public=DataFacts(name=public.source.name, images=len(public), fingerprint=inputs.public.fingerprint)
        if public
        else None,
        output_defence=vars(target.served) if target.served else None,
        prior=options.prior.path if options.prior else None,
        face_model=inputs.face.name if inputs.face else None,
        access=target.access,
        max_queries=options.max_queries,
        effort=options.effort,
        seed=options.seed,
        threads=torch.get_num_threads(),
        batch_halvings=compute.halvings,
        **compute.describe(),
        public_images_used=0,
        search_precision=[],
        other_queries=queries - (membership.queries if membership else 0),
    )
    return Results(
        finding=MEMBERSHIP_FINDINGS[membership.verdict] if membership else "",
        gate=gate,
        cautions=cautions_of(inputs, target, options),
        not_tested=not_tested,
        membership=membership,
        run=run,
    )


def with_classes(results: Results, trial: Trial, findings: Findings, are_public: bool) -> Results:
    classes = [
        replace(each, reason=NO_SECRET) if are_public and each.verdict == "inconclusive" else each
        for each in findings.classes
    ]
    cautions = cautions_of_classes(trial.panel, trial.target, trial.options) | results.cautions
    if are_public:  # More effort would not help.
        cautions = {"no_secret": NO_SECRET} | {
            key: text for key, text in cautions.items() if key not in ("quick", "no_recogniser", "no_composite")
        }
    scorer, attacks = trial.panel.scorer, {name: findings.attacks[name] for name in findings.outcomes}
    count, rate = scorer.judge.classes, scorer.verifier.false_accept_rate
    of_classes = [each for each in attacks.values() if each.threat == "class" and each.images] or attacks.values()
    searcher = (found := trial.panel.recognising).for_templates
    finding = finding_of(findings.classes, len(trial.target.models), findings.pooled, results.gate)
    run = replace(
        results.run,
        public_images_used=len(trial.panel.splits.for_attacks),
        search_precision=[
            "bf16" if x.dtype == torch.bfloat16 else "fp32" for x in trial.models_at(trial.target.access)
        ],
        other_queries=results.run.other_queries - sum(each.queries for each in attacks.values()),
    )
    return replace(
        results,
        run=run,
        finding=joined_findings(finding, results.membership),
        cautions=cautions,
        attacks=attacks,
        skipped=findings.skipped,
        controls=Controls(
            prior_only=max((each.prior_only for each in of_classes), key=lambda each: (each.verified, each.top1)),
            lookalikes=findings.controls["lookalikes"],
            held_out=findings.controls.get("held_out") or NoImages(),
        ),
        chance=Chance(top1=1 / count, top5=5 / count if count > 5 else None, verified=rate),
        verifier=VerifierFacts(
            false_accept_rate=rate, public_images=scorer.verifier.calibration_images, decoys=findings.decoys
        ),
        shift=scorer.shift(trial.panel.splits.for_attacks),
        judge=replace(
            scorer.judge.facts,
            key=keyed_hash(scorer.judge.facts.key),
            has_second=findings.classes[0].lookalikes.second_judge is not None,
        ),
        recogniser=replace(found.recogniser.facts, templates_by=searcher.name)
        if found.recogniser and searcher
        else None,
        crowd=len(trial.panel.splits.crowd),
        pooled=findings.pooled,
        classes=classes,
        workers=described(worker for outcome in findings.outcomes.values() for worker in outcome.workers),
    )


def _model(checked: CheckedModel) -> ModelFacts:
    metadata, predictions = checked.classifier.metadata, checked.predictions
    network = checked.classifier.network
    # A gallery's templates come from the private images, so their hash would be one of the data.
    network = network.network if isinstance(network, Gallery) else network
    in_memory = weights_digest(network) if isinstance(network, torch.nn.Module) else None
    return ModelFacts(
        name=checked.classifier.name,
        weights=metadata.weights.path if metadata.weights else None,
        weights_key=metadata.key or None,
        sha256=metadata.weights.sha256 if metadata.weights else in_memory,
        input=str(checked.classifier.geometry),
        mean=metadata.mean or (0.0,),
        std=metadata.std or (1.0,),
        outputs=checked.classifier.outputs,
        accuracy=predictions.accuracy() or 0.0,
        test_accuracy=predictions.accuracy(test_rows=True),
        recorded_test_accuracy=metadata.test_accuracy,
        defence=metadata.defence,
        images_checked=len(predictions.images),
        test_images_checked=int(predictions.images.is_test.sum()),
    )
