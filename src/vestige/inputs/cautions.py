"""What should make a reader trust a result less. docs/report.md explains each."""

from vestige.inputs.access import Deployment
from vestige.inputs.accuracy import is_accurate
from vestige.inputs.loading import Inputs
from vestige.options import Options
from vestige.targets.gallery import Gallery


def cautions_of(inputs: Inputs, target: Deployment, options: Options) -> dict[str, str]:
    """Returns the cautions that hold for every threat, by their keys in `results.json`."""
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


def doubts_of_answers(target: Deployment, options: Options) -> dict[int, str]:
    """Returns, by class, why the model's answers may not be those that an outsider would get."""
    doubts = {}
    every = range(len(target.models[0].outputs))
    for checked in target.models:
        for label, answer in checked.predictions.misplaced_classes().items():
            doubts[label] = f"The model gives this class's real images output {answer}. Check the class order."
        if options.skip_accuracy_check and not is_accurate(checked.classifier, checked.predictions):
            doubt = "The model fails on the private images, so it may be fed wrongly. Check its input and its weights."
            doubts |= dict.fromkeys(every, doubt)
    return doubts
