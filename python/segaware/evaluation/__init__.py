"""Predicting labels, and scoring them against a database."""

from segaware.data.label_set import colourise
from segaware.evaluation.metrics import Scores
from segaware.evaluation.predictor import Predictor
from segaware.evaluation.scoring import evaluate, score_predictions

__all__ = ["Predictor", "Scores", "colourise", "evaluate", "score_predictions"]
