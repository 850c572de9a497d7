"""What a caller asks of the detector: the likely boxes, or a ranked list."""

import dataclasses

from bsn_jax.errors import InputError

RANKED_ROWS = 20


@dataclasses.dataclass(frozen=True)
class Query:
    """The options of `find_objects`, checked and resolved."""

    rows: int | None = None
    """The length of a frame's ranked list. With None, the answer is the likely boxes."""
    labelled: bool = True
    min_score: float | None = None

    @classmethod
    def of(
        cls, max_boxes: int | None, labelled: bool, ranked: bool, min_score: float | None
    ) -> "Query":
        if max_boxes is not None and max_boxes < 1:
            raise InputError(f"`max_boxes=` must be at least 1, not {max_boxes}.")
        rows = max_boxes or (RANKED_ROWS if ranked or not labelled else None)
        return cls(rows, labelled, min_score)

    def cut(self, calibrated_cut: float) -> float:
        """Returns the chance from which a box counts as likely."""
        return calibrated_cut if self.min_score is None else self.min_score
