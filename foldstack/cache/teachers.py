"""A student's extra rows and its teachers' scores, as a job receives them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from foldstack.cache.arrays import read_scores
from foldstack.cache.tables import StoredTable
from foldstack.models.pseudo_labels import PseudoLabeledRows, TeacherScores


@dataclass(frozen=True)
class StoredTeacher:
    scores: list[Path]
    folds: list[int] | None = None
    scores_source_rows: bool = False


@dataclass(frozen=True)
class StoredPseudoLabels:
    table: StoredTable
    teachers: list[StoredTeacher]
    training: Literal["joint", "pretrain"]
    weight: float
    original_label: float

    def read_rows(self) -> PseudoLabeledRows:
        teachers = [
            TeacherScores(list(map(read_scores, teacher.scores)), teacher.folds, teacher.scores_source_rows)
            for teacher in self.teachers
        ]
        rows, source_indices = self.table.read_rows(), self.table.read_source_indices()
        return PseudoLabeledRows(rows, source_indices, teachers, self.training, self.weight, self.original_label)
