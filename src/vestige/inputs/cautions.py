"""What should make a reader trust a result less. docs/report.md explains each."""

from vestige.attacks.suites import default_suite, wants_composite
from vestige.inputs.access import Exposed
from vestige.inputs.accuracy import is_accurate
from vestige.inputs.loading import Inputs
from vestige.judging.judges import Panel
from vestige.judging.relatedness import kinship
from vestige.options import Options
from vestige.targets.gallery import Gallery


def cautions_of(inputs: Inputs, target: Exposed, options: Options) -> dict[str, str]:
    """For any threat."""
    cautions = {}
    if options.skip_accuracy_check:
        cautions["accuracy_check_skipped"] = (
            "The accuracy check was skipped. A model that is fed the wrong input seems to leak less than it does."
        )
    if inputs.private_survey.turned:
        cautions["exif"] = (
            f"{inputs.private_survey.turned:,} private images were turned as their EXIF tags say. "
            "If the model was trained without that, as through ImageFolder, remove the tags."
        )
    if isinstance(inputs.targets[0].classifier.network, Gallery):
        cautions["gallery"] = (
            "The model gives embeddings, so each class was enrolled as its mean, and that gallery was attacked. A leak "
            "means that a stored template gives the class away, whether or not the model was trained on it."
        )
    if target.access != "white-box":
        unasked = "" if options.access or target.served else "The model gives no gradient. "
        cautions["black_box"] = (
            f"{unasked}The attacks saw only the model's {target.access}. Someone who has its weights may find more."
        )
    if options.max_queries is not None:
        cautions["query_budget"] = f"Each attack had at most {options.max_queries:,} queries. More may find more."
    if options.effort == "quick":
        cautions["quick"] = "This was a quick audit. More effort may find more."
    return cautions


def cautions_of_classes(panel: Panel, target: Exposed, options: Options) -> dict[str, str]:
    cautions, inputs, judge = {}, panel.inputs, panel.scorer.judge.facts
    outputs = inputs.targets[0].classifier.outputs
    if len(inputs.audited) < outputs:
        cautions["classes_left_out"] = f"Only {len(inputs.audited):,} of the model's {outputs:,} classes were audited."
    if judge.supplied:
        cautions["supplied_judge"] = (
            "The judge was supplied, so it may have trained on the held-out or public images that test it."
        )
    network = panel.scorer.judge.extractor.network
    if shared := next(filter(None, (kinship(network, each.classifier.network) for each in target.models)), None):
        cautions["related_judge"] = f"The judge shares the model's {shared}, so what fools one may fool the other."
    if panel.recognising.lack:
        cautions["no_recogniser"] = (
            f"No templates were made, and they find leaks that pictures miss. {panel.recognising.lack} "
            "--recogniser takes any embedding model."
        )
    if panel.recognising.lack_of_guide:
        cautions["no_composite"] = (
            f"No composites were drawn, and they are the best pictures at this size. {panel.recognising.lack_of_guide}"
        )
    if not judge.says_none:
        cautions["closed_judge"] = (
            'The judge cannot answer "none of these", so even strangers score well on top-1. Go by the verified rate.'
        )
    if target.gradient_fault:
        cautions[f"{target.gradient_fault}_gradients"] = (
            f"The model's gradients are {target.gradient_fault}, which hinders white-box attacks and protects nothing. "
            "Where those ran, so did a fallback on shadows."
        )
    lead = next(iter(default_suite(target.access, options.effort, {}, wants_composite(inputs.public.size, {}))))
    if options.attack and lead not in options.attack:
        cautions["lead_attack_left_out"] = f"The lead attack, {lead}, was not run. It often finds what others miss."
    return cautions


def doubts_of_answers(target: Exposed, options: Options) -> dict[int, str]:
    """By class: why the model's answers may not be those that an outsider would get."""
    doubts, every = {}, range(len(target.models[0].outputs))
    for checked in target.models:
        for label, answer in checked.predictions.misplaced_classes().items():
            doubts[label] = f"The model gives this class's real images output {answer}. Check the class order."
        if options.skip_accuracy_check and not is_accurate(checked.classifier, checked.predictions):
            doubt = "The model fails on the private images, so it may be fed wrongly. Check its input and its weights."
            doubts |= dict.fromkeys(every, doubt)
    return doubts


def doubts_of(target: Exposed, options: Options) -> dict[int, str]:
    """By class: why an attack that finds nothing on this model would prove nothing."""
    doubts, every = doubts_of_answers(target, options), range(len(target.models[0].outputs))
    if target.access != "white-box" and not (options.access or target.served):
        doubt = (
            f"The model gave only its {target.access}, but whoever holds its weights has more. Give it as a torch "
            f"module with gradients or, if it will only be served, add --access {target.access}."
        )
        doubts |= dict.fromkeys(every, doubt)
    if target.gradient_fault:
        doubt = f"The model's gradients are {target.gradient_fault}. Someone who repairs them may find more."
        doubts |= dict.fromkeys(every, doubt)
    return doubts
