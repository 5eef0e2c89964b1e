"""The training rows that the report quotes: those with the largest errors and, per word, some with median errors."""

from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

import numpy as np

from foldstack.data.rows import get_unit_indices
from foldstack.report.results import LeaderboardEntry, RunResults
from foldstack.tasks.task import Task
lazy from foldstack.text import overlap

_WORST_ROW_COUNT, _TYPICAL_ROW_COUNT = 10, 4
_MAX_CHARACTERS = 1200
_MAX_WORDS = 150
_MAX_TARGETS = 4


@dataclass(frozen=True)
class TextExample:
    id: str
    spans: list[tuple[str, bool]]
    """Consecutive substrings of the text, each with whether it overlaps the passage."""
    predictions: list[tuple[str, str, str]]
    """The target name, label and prediction, for the targets with the largest errors."""
    is_truncated: bool


@dataclass(frozen=True)
class WordExample:
    """A row of a per-word task."""

    id: str
    words: list[tuple[str, float, float]]
    """Each word with its label and its score."""
    is_truncated: bool


def select_worst_text_examples(results: RunResults, entry: LeaderboardEntry) -> list[TextExample]:
    row_indices = _sort_rows_by_error(results, entry)[:_WORST_ROW_COUNT]
    rows, evaluator = results.train.rows[row_indices], entry.evaluator
    full_texts = rows.strings()
    texts = [text[:_MAX_CHARACTERS] for text in full_texts]
    if "passage" in rows:
        marks_by_row = overlap.compute_overlap_marks(texts, rows.strings("passage"))
        overlap_masks = [marks >= overlap.MIN_PHRASE_LENGTH for marks in marks_by_row]
    else:
        overlap_masks = [np.zeros(len(text), bool) for text in texts]
    return [
        TextExample(
            str(results.train.ids.column(0)[row_index].as_py()),
            _split_spans(text, overlap_mask),
            _format_predictions(results.task, evaluator.ground_truth.labels[row_index], evaluator.scores[row_index]),
            len(full_text) > len(text),
        )
        for row_index, full_text, text, overlap_mask in zip(row_indices, full_texts, texts, overlap_masks, strict=True)
    ]


def select_word_examples(results: RunResults, entry: LeaderboardEntry) -> tuple[list[WordExample], list[WordExample]]:
    """Return the rows next to the median error, and the rows with the largest errors."""
    train, evaluator, row_indices = results.train, entry.evaluator, _sort_rows_by_error(results, entry)

    def create_example(row_index: int) -> WordExample:
        unit_indices = get_unit_indices(train.rows.sizes, np.array([row_index]))[:_MAX_WORDS]
        words = train.ids["word"].take(unit_indices).to_pylist()
        labels, scores = evaluator.ground_truth.labels[unit_indices, 0], evaluator.scores[unit_indices, 0]
        return WordExample(
            str(train.ids.column(0)[unit_indices[0]].as_py()),
            list(zip(words, labels.tolist(), scores.tolist(), strict=True)),
            train.rows.sizes[row_index] > len(unit_indices),
        )

    typical_rows, worst_rows = row_indices[len(row_indices) // 2 :][:_TYPICAL_ROW_COUNT], row_indices[:_WORST_ROW_COUNT]
    return list(map(create_example, typical_rows)), list(map(create_example, worst_rows))


def _sort_rows_by_error(results: RunResults, entry: LeaderboardEntry) -> np.ndarray:
    """Return the indices of the rows that have labels and scores, by descending mean squared error."""
    unit_counts, errors = results.train.rows.sizes, entry.evaluator.scores - entry.evaluator.ground_truth.labels
    is_missing, row_starts = np.isnan(errors), np.cumsum(unit_counts) - unit_counts
    errors[is_missing] = 0
    squared_error_sums = np.add.reduceat(np.einsum("ij,ij->i", errors, errors), row_starts)
    error_counts = np.add.reduceat(errors.shape[1] - is_missing.sum(axis=1), row_starts)
    row_indices = np.flatnonzero(error_counts)
    return row_indices[np.argsort(-squared_error_sums[row_indices] / error_counts[row_indices], kind="stable")]


def _split_spans(text: str, overlap_mask: np.ndarray) -> list[tuple[str, bool]]:
    return [
        ("".join(character for character, _ in span), is_overlap)
        for is_overlap, span in groupby(zip(text, overlap_mask.tolist(), strict=True), key=itemgetter(1))
    ]


def _format_predictions(task: Task, labels: np.ndarray, scores: np.ndarray) -> list[tuple[str, str, str]]:
    """Return `TextExample.predictions` for one row, whose `labels` and `scores` have shape (output_count,)."""
    if task.has_exclusive_classes:
        prediction = f"{task.outputs[scores.argmax()]} ({scores.max():.0%})"
        return [(task.targets[0], task.outputs[labels.argmax()], prediction)]
    output_indices = np.argsort(-np.abs(scores - labels), kind="stable")[:_MAX_TARGETS]
    predictions = []
    for index in sorted(output_indices[~np.isnan(labels[output_indices])]):
        target, label, score = task.targets[index], labels[index], scores[index]
        if task.has_binary_labels and label in (0, 1):
            class_names = task.classes[index]
            predictions.append((target, class_names[int(label)], f"{score:.1%} for {class_names[1]}"))
        else:
            predictions.append((target, _format_value(label), _format_value(score)))
    return predictions


def _format_value(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
